"""How much memory this process touches, by the bits that Linux keeps for each page."""

import contextlib
import re
from pathlib import Path


def forget_touched() -> None:
    with contextlib.suppress(OSError):
        Path("/proc/self/clear_refs").write_text("1")


def touched_bytes() -> int | None:
    """Since ``forget_touched``. ``None`` where the system does not tell."""
    try:
        found = re.search(r"^Referenced: +(\d+) kB", Path("/proc/self/smaps_rollup").read_text(), re.MULTILINE)
    except OSError:
        return None
    return 1024 * int(found[1]) if found else None
