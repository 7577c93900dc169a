"""Time one pair of helpers: together where that is allowed and can tell, and otherwise in turns."""

from typing import NamedTuple

from ...arrays.cases import Case
from ...comparison.limits import Speedup, judge_speed, least_speedup, limit_named
from ...findings import Limit
from ...options import Options
from ...running.runtime import PairsTimed, Runtime
from ...running.sampling import PairedTiming
from ...timing.result import Timing
from ...timing.together import SLOW_CALL, time_together
from .conditions import shared_runtime
from .revisions import RemoteSide

__tracebackhide__ = True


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
    speedup = judge_speed(sides, case, limit, options, shared_runtime(runtime, sides))
    return Round(speedup, shares_core, could_be_together=suits and not may_overlap)
