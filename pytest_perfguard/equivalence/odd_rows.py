"""Whether a mismatch is confined to some rows."""

from collections.abc import Iterator

import numpy as np

from ..arrays.libraries import Array
from ..wording import count, round_up, some
from .chunks import CHUNK
from .scan import Scan, scan_arrays
from .tolerance import Tolerance

_APART = 10  # times the largest difference in the other rows


def _scans(reference: Array, candidate: Array, rows: Array, are_bad: bool, tolerance: Tolerance) -> Iterator[Scan]:
    """Of the bad rows or of the others, a few at a time."""
    step = max(1, CHUNK * len(reference) // reference.size)
    for start in range(0, len(reference), step):
        block = slice(start, start + step)
        wanted = rows[block] == are_bad
        if wanted.any():
            picked = slice(None) if wanted.all() else wanted  # a slice copies nothing
            yield scan_arrays(reference[block][picked], candidate[block][picked], tolerance)


def _noise_elsewhere(reference: Array, candidate: Array, tolerance: Tolerance, rows: Array) -> float | None:
    """The largest difference in the other rows, if every bad row stands clear of it."""
    if not tolerance.rtol and not np.any(tolerance.atol):
        return 0.0
    noise = max(scan.max_abs for scan in _scans(reference, candidate, rows, False, tolerance))
    clear = _scans(reference, candidate, rows, True, Tolerance(0.0, _APART * noise, ""))
    return noise if not noise or all(scan.bad_rows is not None and scan.bad_rows.all() for scan in clear) else None


def rows_hint(reference: Array, candidate: Array, tolerance: Tolerance, scan: Scan) -> str | None:
    rows = scan.bad_rows
    if rows is None or not 0 < (number := int(np.count_nonzero(rows))) <= len(rows) / 2:
        return None
    if (noise := _noise_elsewhere(reference, candidate, tolerance, rows)) is None:
        return None
    first = np.flatnonzero(rows[: 2**20] if number > 2**16 else rows)[:6].tolist() or [int(rows.argmax())]
    verb = ("differs" if number == 1 else "differ") + (f" by more than {round_up(noise):.1e}" if noise else "")
    return f"only {count(number, 'row')} of {len(rows):,} {verb}: {some(first)}{', ...' if number > len(first) else ''}"
