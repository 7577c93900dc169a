"""The peak extra memory of one call of a side."""

import gc
import time
import tracemalloc
from collections.abc import Callable

from ..arrays.cases import Case
from ..arrays.libraries import imported_libraries, library_of
from ..arrays.nested import leaves
from ..arrays.to_numpy import size_of
from ..backends.names import library_behind
from ..errors import PerfguardError
from ..timing.workers import ChildrenWork, Worker, descendants
from .profiling import take_profile
from .side import Side

__tracebackhide__ = True

_UNSEEN = ("onnxruntime", "jax", "tensorflow", "polars")  # these allocate out of our sight
_CALLS_WITH_A_CHILD = 4  # A bystander may wake up during a few of them by chance.
_SETTLING, _LONGEST_PAUSE = 0.02, 0.3  # In seconds. A child's clock may lag behind its answer.


def _python_peak(run: Callable[[], object]) -> int:
    """numpy reports its arrays to tracemalloc too."""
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


def _in_runtime(side: Side, case: Case) -> int | None:
    """A loop keeps the results of its earlier calls."""
    calls = side.calls_for(case)
    peak = side.runner.peak_bytes(side.setup, max(calls, key=size_of))
    return peak + size_of(side.run(case).output[:-1]) if peak and side.is_loop else peak


def _uses_a_child(side: Side, case: Case) -> bool:
    """A child that computes during each call, and not in a longer pause after it, works for the side."""
    bystanders = set[Worker]()
    for _ in range(_CALLS_WITH_A_CHILD):
        with side.ready(case) as run:
            children, start = ChildrenWork(), time.perf_counter()
            run()
        time.sleep(_SETTLING if descendants() else 0)
        seconds, working = time.perf_counter() - start, children.that_worked()
        if working <= bystanders:
            return False
        children = ChildrenWork()
        time.sleep(min(2 * seconds, _LONGEST_PAUSE))
        if working <= (bystanders := bystanders | children.that_worked()):
            return False
    return True


def _unseen_allocator(side: Side, case: Case) -> str | None:
    if side.runner.runs_graph:
        return None
    profile, backend = take_profile(side, case), side.runner.backend_name
    libraries = imported_libraries()
    # cProfile does not see the operators of arrays. Work that is queued is of the side's own arrays, or of anyone's.
    names = {library_behind(backend or ""), *(each.name for leaf in leaves(case) if (each := library_of(leaf)))}
    queuing = ([each for each in libraries if each.name in names] or libraries) if side.queues_work else []
    in_use = [
        each
        for each in libraries
        if each in queuing or profile.mentions(each.name) or profile.calls_compiled_code_of(each.name)
    ]
    unseen = [
        *(name for name in _UNSEEN if profile.mentions(name)),
        "jax" if side.is_asynchronous else None,
        *(each.unmetered(profile.stats) for each in in_use),
        None if backend in ("numpy", "torch", "torch-compile", "torch-cuda", "cupy") else backend,
    ]
    return next(filter(None, unseen), None) or ("a child process" if _uses_a_child(side, case) else None)


def peak_memory(side: Side, case: Case) -> int:
    side.learn_how_to_wait(case)
    if (unseen := _unseen_allocator(side, case)) or (total := _in_runtime(side, case)) is None:
        where = unseen or ("a device" if side.runner.on_device else side.runner.backend_name)
        fix = "Pass the session itself, or switch" if unseen == "onnxruntime" else "Switch"
        raise PerfguardError(
            f"max_memory_ratio cannot be checked: the {side.name.label} uses {where}, whose allocations cannot be "
            f"seen. {fix} it off for this check, or for this backend, with max_memory_ratio=None."
        )
    # One run for each allocator, as one's bookkeeping would count as another's memory.
    for meter in (_python_peak, *(meter for library in imported_libraries() for meter in library.memory_meters())):
        with side.ready(case) as run:
            total += meter(run)
    return total
