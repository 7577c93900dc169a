"""Arrow's memory pool, which also holds the strings of pandas."""

import contextlib
from collections.abc import Callable, Iterator

import pyarrow

from ..arrays.libraries import Library, Meter
from ..errors import PerfguardError

_MOST_UNSEEN = 0.1  # A few small buffers, such as those of scalars, bypass the pool that Python code sets.
_NEGLIGIBLE_BYTES = 2**14
_pools: list[object] = []  # A buffer may outlive the check, and would crash if its pool had gone.


def _peak(run: Callable[[], object]) -> int:
    """A pool's peak cannot be reset, so the run gets a new pool that passes each request on."""
    usual = pyarrow.default_memory_pool()
    _pools.append(own := pyarrow.proxy_memory_pool(usual))
    before = usual.total_bytes_allocated()
    pyarrow.set_memory_pool(own)
    try:
        run()
    finally:
        pyarrow.set_memory_pool(usual)
    # These totals never go down, so they also show what the run has freed again.
    unseen = usual.total_bytes_allocated() - before - own.total_bytes_allocated()
    if unseen > max(_MOST_UNSEEN * own.max_memory(), _NEGLIGIBLE_BYTES):
        raise PerfguardError(
            "max_memory_ratio cannot be checked: Arrow allocates outside its pool for Python here, as it does for "
            "joins and datasets. Switch the limit off with max_memory_ratio=None."
        )
    return int(own.max_memory())


class ArrowLibrary(Library):
    name = "pyarrow"

    def memory_meters(self) -> list[Meter]:
        return [_peak]

    @contextlib.contextmanager
    def limit_threads(self, threads: int) -> Iterator[None]:
        before = pyarrow.cpu_count()
        pyarrow.set_cpu_count(threads)
        try:
            yield
        finally:
            pyarrow.set_cpu_count(before)


LIBRARY = ArrowLibrary()
