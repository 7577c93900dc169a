"""Keep exports for a whole run, but only the latest in memory. Also count the time that making them takes."""

import contextlib
import tempfile
import time
import weakref
from collections.abc import Iterator
from typing import IO

from ...caches import cached
from ...log import logger
from ..onnx_model import OnnxModel
from .runners import Export

_WORTH_A_FILE = 2**22
_seconds: list[float] = []


@cached()
def _latest() -> list[Export]:
    return []


class Shelved:
    """A large export stays in memory, with its sessions, while it is the latest or a side is using it."""

    def __init__(self, export: Export) -> None:
        self._restore, self._traced_on, self._alive = export.restore, export.traced_on, weakref.ref(export)
        self._on_disk = export.model if export.model.path else None
        self._file = self._stored(export.model.data) if len(export.model.data) >= _WORTH_A_FILE else None
        self._kept = None if self._file or self._on_disk else export
        if not self._kept:
            _latest()[:] = [export]

    def _stored(self, data: bytes) -> IO[bytes] | None:
        try:
            file = tempfile.TemporaryFile(prefix="perfguard-export-")  # noqa: SIM115 (it lasts as long as this does)
            weakref.finalize(self, file.close)
            file.write(data)
            file.flush()
        except OSError:
            logger.debug("an export stays in memory", exc_info=True)
            return None
        return file

    def _read(self) -> OnnxModel:
        assert self._file
        self._file.seek(0)
        return OnnxModel(self._file.read())

    def get(self) -> Export:
        if self._kept:
            return self._kept
        if (export := self._alive()) is None:
            export = Export(self._on_disk or self._read(), self._restore, self._traced_on)
            self._alive = weakref.ref(export)
        _latest()[:] = [export]
        return export


@contextlib.contextmanager
def making_an_export() -> Iterator[None]:
    _latest().clear()  # the exporter needs the room
    start = time.perf_counter()
    try:
        yield
    finally:
        _seconds.append(time.perf_counter() - start)


def take_export_seconds() -> list[float]:
    """Of each export since this was last asked."""
    taken, _seconds[:] = _seconds[:], []
    return taken
