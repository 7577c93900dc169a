"""Tell whether a file still holds what it held, without keeping a copy of it."""

import time
import zlib
from pathlib import Path
from typing import NamedTuple

# File systems keep coarse times, so a file that is written again this soon may look untouched.
_SETTLING_SECONDS = 2.0


class _Status(NamedTuple):
    inode: int
    size: int
    written_ns: int
    changed_ns: int


def _status(path: Path) -> _Status | None:
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return _Status(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns) if path.is_file() else None


def _checksum(path: Path) -> int:
    total = 0
    with path.open("rb") as file:
        while block := file.read(2**22):
            total = zlib.crc32(block, total)
    return total


def _is_settled(status: _Status) -> bool:
    return max(status.written_ns, status.changed_ns) / 1e9 < time.time() - _SETTLING_SECONDS


class WatchedFile:
    def __init__(self, path: Path) -> None:
        self.path, self._first = path, _status(path)
        # While the file has this status, it need not be read again.
        self._trusted = self._first if self._first and _is_settled(self._first) else None
        self._checksum = _checksum(path) if self._first else None

    def has_changed(self) -> bool:
        """A file that was saved again with the same bytes has not."""
        status = _status(self.path)
        if status is None or self._first is None:
            return status != self._first
        if status == self._trusted:
            return False
        is_settled = _is_settled(status)
        if status.size != self._first.size or _checksum(self.path) != self._checksum:
            return True
        self._trusted = status if is_settled else None
        return False

    def was_written_over(self) -> bool:
        """Unlike a file that was removed or replaced, this also changes what a process has mapped of it."""
        status = _status(self.path)
        return bool(status and self._first and status.inode == self._first.inode) and self.has_changed()
