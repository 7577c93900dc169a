"""``max_memory_ratio``: the peak extra memory of one call of each side."""

import gc
import tracemalloc
from collections.abc import Callable

from ..arrays.libraries import imported_libraries
from ..errors import PerfguardError
from ..wording import size_in_bytes, times
from .case import Inputs, Outcome
from .profiling import take_profile
from .side import Side

_NEGLIGIBLE = 16 * 1024  # Python's own bookkeeping varies by about this much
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


def _peak(side: Side, inputs: Inputs) -> int:
    __tracebackhide__ = True
    profile, backend = take_profile(side, inputs), side.runner.backend_name
    unseen = [name for name in _UNSEEN if profile.mentions(name)] + ["jax"] * side.is_asynchronous
    if backend not in (None, "numpy", "torch", "torch-cuda", "cupy"):
        unseen.append(str(backend))
    if unseen:
        raise PerfguardError(
            f"max_memory_ratio cannot be checked: the {side.label} uses {unseen[0]}, whose allocations cannot be "
            "seen. Switch it off for this check, or for this backend, with max_memory_ratio=None."
        )
    total = 0
    # One run for each allocator, as one's bookkeeping would count as another's memory.
    for meter in (_python_peak, *(meter for library in imported_libraries() for meter in library.memory_meters())):
        with side.ready(inputs) as run:
            total += meter(run)
    return total


def judge_memory(reference: Side, candidate: Side, most: float, outcome: Outcome) -> None:
    __tracebackhide__ = True
    outcome.memory = base, peak = _peak(reference, outcome.inputs), _peak(candidate, outcome.inputs)
    ratio = max(peak, _NEGLIGIBLE) / max(base, _NEGLIGIBLE)
    outcome.found = f"memory {times(ratio)}"
    if ratio > most and peak > _NEGLIGIBLE:
        outcome.fail(
            f"{candidate.label} needs {times(ratio)} the memory of the {reference.label}, "
            f"max_memory_ratio={most:g} allowed\n  peak extra memory of one call: "
            f"{reference.role} {size_in_bytes(base)}, {candidate.role} {size_in_bytes(peak)}",
            "memory",
        )
