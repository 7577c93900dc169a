"""Time two sides in pairs, and keep what is needed to judge the result."""

import functools
import random
import tracemalloc
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from ..arrays.cases import Case, SharedBuffers
from ..backends.dynamo import Compilation
from ..errors import PerfguardError
from ..findings import SideName
from ..options import Options
from ..timing.quiet import undisturbed
from ..timing.result import Timing
from ..timing.sampler import Sampler
from ..timing.series import Series
from ..timing.starving import CoreWatch
from .any_side import AnySide
from .runtime import PairsTimed, Runtime
from .waiting import wait_alike

__tracebackhide__ = True

_WARM_UP_COMPILATIONS = 2  # A side that compiles in more blocks than this keeps compiling.
_ABOUT_EQUAL = 1.5  # One thread stands for many only if the sides' numbers of busy threads are within this factor.
_LEAST_BUDGET_LEFT = 0.5  # The timing on one thread gets at least this share of the budget.


class Starved(NamedTuple):
    """The sides' threads waited for cores."""

    busy_threads: tuple[float, float]
    outcome: Literal["timed on one thread", "unequal", "not limited"]

    @property
    def is_measurable(self) -> bool:
        return self.outcome == "timed on one thread"


class Recompiling(NamedTuple):
    """A side kept compiling while it was timed."""

    side: SideName
    times: int
    last: Compilation


@dataclass(frozen=True)
class PairedTiming:
    timing: Timing
    sides: tuple[SideName, SideName]
    threads: int | None  # The count that the user asked for.
    policy: str  # What an inconclusive timing counts as.
    recompiling: tuple[Recompiling, ...]
    traced_memory: bool
    starved: Starved | None = None

    @property
    def is_measurable(self) -> bool:
        return self.starved is None or self.starved.is_measurable

    @property
    def is_decided(self) -> bool:
        return self.timing.verdict != "inconclusive"

    @property
    def is_too_slow(self) -> bool:
        timing = self.timing
        if self.is_decided or timing.limit is None:
            return timing.verdict == "fail"
        return self.policy == "fail" or (self.policy == "estimate" and timing.ratio < timing.limit)

    @property
    def is_doubtful(self) -> bool:
        """Undecided, and not far enough from the limit for that to be a formality."""
        timing = self.timing
        if self.is_decided or timing.limit is None:
            return False
        if self.starved:
            return not self.is_too_slow
        if timing.clears_widely:
            return False
        return not (self.is_too_slow and timing.ratio < timing.limit / 2)


def time_as_it_is(
    sides: tuple[AnySide, AnySide], cases: tuple[Case, Case], limit: float | None, options: Options, runtime: Runtime
) -> PairedTiming:
    """The result may be from threads that waited for cores, and then must decide nothing."""

    def progress(elapsed: float, series: Series) -> None:
        runtime.progress(PairsTimed(len(series), series.median), elapsed)

    # Whoever sets either of these wants the statistics, not a rule of thumb.
    may_stop_early = options.alpha is None and options.on_inconclusive is None
    for _ in range(len(sides) + 1):  # Each side can be caught changing its inputs once.
        shared = SharedBuffers()
        timers = sides[0].timer(cases[0], shared), sides[1].timer(cases[1], shared)
        wait_alike(timers)
        # The sampler has its own coin: a test that seeds `random` must not fix the order, nor see its stream move.
        watch = CoreWatch([side.load for side in sides], runtime.clock.now)
        sampler = Sampler(timers, runtime.clock, random.Random(), progress, watch)
        run = functools.partial(sampler.run, limit, options.error_rate, options.budget, may_stop_early)
        with runtime.own_turn():  # The sampler starts its clock afterwards, so waiting costs no budget.
            timing = undisturbed(run)
        stopped = [timer.stop() for timer in timers]
        if all(each.inputs_are_intact for each in stopped):
            recompiling = tuple(
                Recompiling(side.name, sum(map(len, compiled)), compiled[-1][-1])
                for side, (_, compiled) in zip(sides, stopped, strict=True)
                if len(compiled) > _WARM_UP_COMPILATIONS
            )
            names = sides[0].name, sides[1].name
            return PairedTiming(timing, names, options.threads, options.policy, recompiling, tracemalloc.is_tracing())
        del timers, sampler, run  # Their inputs go before the next ones are made.
    raise PerfguardError("the inputs keep changing while they are timed. Stop whatever else writes to them.")


def time_in_pairs(
    sides: tuple[AnySide, AnySide], cases: tuple[Case, Case], limit: float | None, options: Options, runtime: Runtime
) -> PairedTiming:
    """Is the first side's time at least ``limit`` times the second's?"""
    paired = time_as_it_is(sides, cases, limit, options, runtime)
    if (busy := paired.timing.starved_threads) is None:
        return paired
    is_unequal = max(busy) > _ABOUT_EQUAL * min(busy)
    if not is_unequal and options.threads != 1:
        budget = max(options.budget - paired.timing.elapsed, _LEAST_BUDGET_LEFT * options.budget)
        with sides[0].on_one_thread(), sides[1].on_one_thread():
            single = time_as_it_is(sides, cases, limit, replace(options, budget=budget), runtime)
        if not single.timing.uses_threads and single.timing.threads_rested:
            estimate = replace(single.timing, verdict="pass" if limit is None else "inconclusive", stopped_early=False)
            return replace(single, timing=estimate, threads=1, starved=Starved(busy, "timed on one thread"))
    starved = Starved(busy, "unequal" if is_unequal else "not limited")
    return replace(paired, policy=options.on_inconclusive or "fail", starved=starved)
