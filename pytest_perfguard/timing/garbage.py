"""Let the garbage collector run inside the clock, but only over the objects that the timed block has made."""

import contextlib
import gc
import sys
from collections.abc import Iterator

_GROWTH_BEFORE_FULL_COLLECTION = 64 * 2**20

if sys.platform == "win32":
    import psutil

    def peak_bytes() -> int:
        return int(psutil.Process().memory_info().peak_wset)
else:
    import resource

    def peak_bytes() -> int:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


@contextlib.contextmanager
def frozen_heap() -> Iterator[None]:
    """Hide all objects so far from the collector. One scan of them would take longer than many blocks."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


class Sweeper:
    """Between blocks under ``frozen_heap``, give each side the same start, whatever the other has left."""

    def __init__(self) -> None:
        self._peak = peak_bytes()

    def sweep(self) -> None:
        # What outlives its block is frozen, and only a collection of everything finds it once it is garbage.
        if peak_bytes() - self._peak > _GROWTH_BEFORE_FULL_COLLECTION:
            gc.unfreeze()
            self._peak = peak_bytes()
        gc.collect()
        gc.freeze()
