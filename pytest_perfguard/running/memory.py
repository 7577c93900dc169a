"""The peak extra memory of one call of a side."""

import gc
import tracemalloc
from collections.abc import Callable

from ..arrays.libraries import imported_libraries
from ..errors import PerfguardError
from .inputs import Inputs
from .profiling import take_profile
from .side import Side

_UNSEEN = ("onnxruntime", "jax", "tensorflow", "polars", "pyarrow")  # these allocate out of our sight


def _python_peak(run: Callable[[], object]) -> int:
    """numpy reports its arrays to tracemalloc too."""
    __tracebackhide__ = True
    was_tracing = tracemalloc.is_tracing()
    gc.collect()
    tracemalloc.start()
    try:
        tracemalloc.reset_peak()
        before = tracemalloc.get_traced_memory()[0]
        run()
        return tracemalloc.get_traced_memory()[1] - before
    finally:
        if not was_tracing:
            tracemalloc.stop()


def peak_memory(side: Side, inputs: Inputs) -> int:
    __tracebackhide__ = True
    side.look_for_laziness(inputs)
    profile, backend = take_profile(side, inputs), side.runner.backend_name
    unseen = [name for name in _UNSEEN if profile.mentions(name)]
    if side.is_asynchronous:
        unseen.append("jax")
    if backend not in (None, "numpy", "torch", "torch-cuda", "cupy"):
        unseen.append(str(backend))
    if unseen:
        raise PerfguardError(
            f"max_memory_ratio cannot be checked: the {side.name.label} uses {unseen[0]}, whose allocations cannot be "
            "seen. Switch it off for this check, or for this backend, with max_memory_ratio=None."
        )
    total = 0
    # One run for each allocator, as one's bookkeeping would count as another's memory.
    for meter in (_python_peak, *(meter for library in imported_libraries() for meter in library.memory_meters())):
        with side.ready(inputs) as run:
            total += meter(run)
    return total
