"""Time one pair of helpers under equal conditions: together where that is allowed and can tell, or else in turns."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ...arrays.cases import Case
from ...comparison.limits import Speedup, judge_speed, least_speedup, limit_named
from ...findings import Limit
from ...options import Options
from ...running.runtime import PairsTimed, Runtime
from ...running.sampling import PairedTiming
from ...timing.affinity import choose_core, pinned
from ...timing.blocks import Clock
from ...timing.result import Timing
from ...timing.together import SLOW_CALL, time_together
from .revisions import RemoteSide

__tracebackhide__ = True


class _SharedClock:
    """Threads have to rest in every process that takes part."""

    def __init__(self, clock: Clock, remotes: Sequence[RemoteSide]) -> None:
        self.now, self._rests = clock.now, [clock.rest, *(remote.rest for remote in remotes)]

    def rest(self) -> bool:
        return all(rest() for rest in self._rests)


@contextlib.contextmanager
def on_one_core(remotes: Sequence[RemoteSide]) -> Iterator[bool]:
    """Whether it could be done. This process joins them, so that no core falls asleep between blocks."""
    cores = set.intersection(*(remote.cores() for remote in remotes))
    if not cores:
        yield False
        return
    core = choose_core(cores)
    with contextlib.ExitStack() as stack:
        for remote in remotes:
            stack.enter_context(remote.pinned(core))
        stack.enter_context(pinned(core))
        yield True


class Round(NamedTuple):
    speedup: Speedup
    shared_a_core: bool
    was_together: bool = False
    could_be_together: bool = False  # had the user allowed it

    @property
    def timing(self) -> Timing:
        return self.speedup.paired.timing


def _together(
    sides: tuple[RemoteSide, RemoteSide], case: Case, limit: Limit | None, options: Options, runtime: Runtime
) -> Speedup | None:

    def progress(pairs: int, ratio: float, elapsed: float) -> None:
        runtime.progress(PairsTimed(pairs, ratio), elapsed)

    timers = [side.timer(case) for side in sides]
    least = least_speedup(limit) if limit else None
    seconds = max(side.first_run.seconds for side in sides)
    timing = time_together(sides, seconds, least, options.error_rate, options.budget, runtime.clock, progress)
    inputs_are_intact = [timer.stop().inputs_are_intact for timer in timers]
    if timing is None or not all(inputs_are_intact):
        return None
    names = sides[0].name, sides[1].name
    return Speedup(PairedTiming(timing, names, options.threads, options.policy, (), False), limit)


def time_round(
    sides: tuple[RemoteSide, RemoteSide],
    case: Case,
    options: Options,
    runtime: Runtime,
    shares_core: bool,
    may_overlap: bool,
) -> Round:
    limit = limit_named("max_regression", options)
    suits = shares_core and all(side.first_run.seconds >= SLOW_CALL for side in sides)
    if suits and may_overlap and (speedup := _together(sides, case, limit, options, runtime)):
        return Round(speedup, shares_core, was_together=True)
    speedup = judge_speed(sides, case, limit, options, replace(runtime, clock=_SharedClock(runtime.clock, sides)))
    return Round(speedup, shares_core, could_be_together=suits and not may_overlap)
