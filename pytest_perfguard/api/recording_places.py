"""Where recordings lie. The plugin loads this, so it imports no numpy."""

import hashlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ..bundle.file_names import LONGEST_NAME, is_reserved_on_windows, slug_of
from ..redaction import without_secrets

RECORDINGS, SUFFIX = "__recordings__", ".recording"
SWITCH = "PERFGUARD_RECORD"  # Outside pytest, this variable does the job of --perfguard-record.


class RecordingPlace(NamedTuple):
    file: Path
    seen_from: Path
    renews: bool
    remedy: str  # This sentence says how to record.
    tell: Callable[[str], None]  # This gets a line about what was recorded.
    is_taken: bool = False  # True if another check of this run has recorded it, with which this one has to agree.


def recordings_of(test_file: Path) -> Path:
    return test_file.parent / RECORDINGS / test_file.stem


def folder_of(test_file: Path, test: str) -> Path:
    """``test`` is its name in that file. No two names share a folder, even where case is ignored."""
    test = without_secrets(test)
    is_plain = re.fullmatch(rf"[a-z0-9_]{{1,{LONGEST_NAME}}}", test) and not is_reserved_on_windows(test)
    digest = hashlib.sha256(test.encode(errors="backslashreplace")).hexdigest()[:8]
    return recordings_of(test_file) / (test if is_plain else f"{slug_of(test)}-{digest}")


def file_in(folder: Path, number: int = 1) -> Path:
    """A test's checks with a recording are counted from 1."""
    return folder / f"{number}{SUFFIX}"


def shown(path: Path, seen_from: Path) -> str:
    return without_secrets(str(path.relative_to(seen_from) if path.is_relative_to(seen_from) else path))
