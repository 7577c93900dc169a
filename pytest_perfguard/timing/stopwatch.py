"""Time real calls with as little of our own code inside the clock as Python allows."""

import sys
import threading
import time
import types
from collections.abc import Callable, Sequence
from typing import Any

from ..caches import cached
from .blocks import Block, cpu_tick, worker_time
from .workers import read_proc

__tracebackhide__ = True

Waits = Sequence[Callable[[], object]]  # Each waits for one device.
_UNROLLED = 20  # This many calls share the cost of one turn of the loop.
_ALONE_BELOW = 0.1  # A thread works alone if others compute for less than this share of its time.
_COARSE = 1e-4  # A CPU clock with a longer tick cannot stand in for the time of a block.

if sys.platform == "linux":
    import resource

    def _switches() -> tuple[int, int] | None:
        """Return how often this thread has given up its core, and how often it was made to."""
        usage = resource.getrusage(resource.RUSAGE_THREAD)
        return usage.ru_nvcsw, usage.ru_nivcsw

else:

    def _switches() -> tuple[int, int] | None:
        return None


@cached(maxsize=1)
def _queued_seconds(thread: int, switches: tuple[int, int] | None) -> float:
    """Return how long this thread has waited for a core, in all.

    That grows only with a switch. So it is read only then, since reading it leaves the next call colder.
    """
    try:
        return int(read_proc("thread-self/schedstat").split()[1]) / 1e9 if switches else 0.0
    except OSError:
        return 0.0


def _timed(work: Callable[[], object], calls: int, synchronize: Waits) -> Block:
    thread = threading.get_native_id()
    queued = _queued_seconds(thread, _switches())
    workers, before, cpu = worker_time(), _switches(), time.thread_time()
    start = time.perf_counter()
    work()
    for wait in synchronize:
        wait()
    wall = time.perf_counter() - start
    cpu, after, workers = time.thread_time() - cpu, _switches(), max(0.0, worker_time() - workers)
    if before is None or after is None or cpu_tick() > _COARSE:
        return Block(calls, wall, cpu, workers)
    works_alone = not synchronize and workers < _ALONE_BELOW * wall
    slept, preempted = before[0] != after[0], before[1] != after[1]
    queued = _queued_seconds(thread, after) - queued if works_alone and (slept or preempted) else 0.0
    return Block(calls, wall, cpu, workers, works_alone and not slept, preempted, queued)


def time_work(
    work: Callable[[], object], calls: int, synchronize: Waits, lead_in: Callable[[], object] | None = None
) -> Block:
    """Time ``work``, which makes ``calls`` calls, from idle devices to idle devices. ``lead_in`` runs right before."""
    for wait in synchronize:
        wait()
    seconds = _timed(lead_in, 1, synchronize).unqueued_seconds if lead_in else 0.0
    return _timed(work, calls, synchronize)._replace(lead_in_seconds=seconds)


@cached(maxsize=128)
def _compile(arity: int | None, has_kwargs: bool, waits: bool, awaits: bool, repeats: bool) -> types.CodeType:
    # The calls are written out, as in timeit: `fn(*args, **kwargs)` in a loop costs as much as a 100 ns call itself.
    names = ["*args"] if arity is None else [f"a{index}" for index in range(arity)]
    job = ", ".join(["fn", *names, "kwargs"])
    call = f"{'await ' if awaits else ''}fn({', '.join([*names, '**kwargs'] if has_kwargs else names)})"
    call = f"wait({call})" if waits else call
    if repeats:
        body = [
            f"{job} = jobs[0]",
            f"for _ in range(times // {_UNROLLED}): {'; '.join([call] * _UNROLLED)}",
            f"for _ in range(times % {_UNROLLED}): {call}",
        ]
    else:
        body = ["for _ in range(times):", f"    for {job} in jobs: {call}"]
    header = f"{'async ' if awaits else ''}def loop(jobs, times, wait):"
    scope: dict[str, Any] = {}
    exec(compile("\n    ".join([header, *body]), "<perfguard timing loop>", "exec"), scope)
    code: types.CodeType = scope["loop"].__code__
    return code


def make_loop(arity: int | None, has_kwargs: bool, waits: bool, awaits: bool, repeats: bool) -> Callable[..., Any]:
    """Make ``loop(jobs, times, wait)``, where a job is ``(fn, *args, kwargs)``. Set ``repeats`` for a single job.

    The ``arity`` is None if the jobs have unequal numbers of arguments.
    """
    # Each loop gets its own code object, because Python tunes a call site to the function that it meets there.
    code = _compile(arity, has_kwargs, waits, awaits, repeats).replace()
    return types.FunctionType(code, {"__tracebackhide__": True})
