"""Keep exports for a whole run, with only the latest in memory, and count the time that making them takes."""

import contextlib
import tempfile
import time
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import IO, Any

from ...arrays.cases import Case
from ...arrays.nested import Outputs
from ...caches import cached
from ...log import logger
from ..onnx_model import OnnxModel
from ..runners import unchanged
from .executor import Executor, Launcher

_WORTH_A_FILE = 2**22  # Smaller exports all stay in memory, since a file would save little.
_seconds: list[float] = []


@dataclass(frozen=True, eq=False)
class Export:
    """An ONNX model with its executors, and how its outputs become those of the original."""

    model: OnnxModel
    restore: Callable[[Outputs], Any] = unchanged
    traced_on: Case | None = None  # This is set only if the one export is to serve every size.
    executors: weakref.WeakKeyDictionary[Launcher, dict[int | None, Executor]] = field(
        default_factory=weakref.WeakKeyDictionary
    )


@cached()
def _latest() -> list[Export]:
    return []


class CachedExport:
    """A large export waits on disk, unless it is the latest or a side is using it. Its executors go when it does."""

    def __init__(self, export: Export) -> None:
        self._restore, self._traced_on, self._alive = export.restore, export.traced_on, weakref.ref(export)
        self._on_disk = export.model if export.model.path else None
        self._file = self._stored(export.model.data) if len(export.model.data) >= _WORTH_A_FILE else None
        self._kept = None if self._file or self._on_disk else export
        if not self._kept:
            _latest()[:] = [export]

    def _stored(self, data: bytes) -> IO[bytes] | None:
        try:
            file = tempfile.TemporaryFile(prefix="perfguard-export-")  # noqa: SIM115 (the finalizer closes it)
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
    _latest().clear()  # The exporter needs the memory.
    start = time.perf_counter()
    try:
        yield
    finally:
        _seconds.append(time.perf_counter() - start)


def take_export_seconds() -> list[float]:
    """The duration of each export since the previous call."""
    taken, _seconds[:] = _seconds[:], []
    return taken
