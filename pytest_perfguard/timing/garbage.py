"""Keep cyclic garbage from piling up while automatic collection is paused, and its cost out of the times."""

import contextlib
import gc
import sys
import time
from collections.abc import Iterator

_GROWTH_BEFORE_FULL_COLLECTION = 64 * 2**20

if sys.platform == "win32":

    def peak_bytes() -> int:
        return 0
else:
    import resource

    def peak_bytes() -> int:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


class CollectorWatch:
    """What the collector does inside a ``with`` block."""

    def __init__(self) -> None:
        self.fruitful_runs = 0
        self.wall = self.cpu = 0.0

    def __enter__(self) -> "CollectorWatch":
        gc.callbacks.append(self._on_collection)
        return self

    def __exit__(self, *_: object) -> None:
        gc.callbacks.remove(self._on_collection)

    def _on_collection(self, phase: str, info: dict[str, int]) -> None:
        if phase == "start":
            self.wall -= time.perf_counter()
            self.cpu -= time.thread_time()
        else:
            self.fruitful_runs += info["collected"] > 0
            self.cpu += time.thread_time()
            self.wall += time.perf_counter()


@contextlib.contextmanager
def collector_on() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.enable()
    try:
        yield
    finally:
        if not was_enabled:
            gc.disable()


class Sweeper:
    """Collect garbage between blocks."""

    def __init__(self) -> None:
        self._peak = peak_bytes()

    def sweep(self) -> None:
        # What outlives its block becomes old, and only a full collection finds it. Those are slow.
        if peak_bytes() - self._peak > _GROWTH_BEFORE_FULL_COLLECTION:
            gc.collect()
            self._peak = peak_bytes()
        else:
            gc.collect(0)
