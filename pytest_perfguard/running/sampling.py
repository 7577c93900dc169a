"""Time two sides in pairs, and keep what is needed to judge the result."""

import functools
import random
import tracemalloc
from dataclasses import dataclass

from ..arrays.cases import Case, SharedBuffers
from ..errors import PerfguardError
from ..findings import SideName
from ..options import Options
from ..timing.quiet import undisturbed
from ..timing.result import Timing
from ..timing.sampler import Sampler
from ..timing.series import Series
from .runtime import PairsTimed, Runtime
from .side import AnySide, Side
from .side_findings import Recompiling
from .waiting import wait_alike

__tracebackhide__ = True


@dataclass(frozen=True)
class PairedTiming:
    timing: Timing
    sides: tuple[SideName, SideName]
    threads: int | None  # as asked for
    policy: str  # for an inconclusive timing
    recompiling: tuple[Recompiling, ...]
    traced_memory: bool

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
        if self.is_decided or timing.limit is None or timing.clears_widely:
            return False
        return not (self.is_too_slow and timing.ratio < timing.limit / 2)


def time_in_pairs(
    sides: tuple[AnySide, AnySide], case: Case, limit: float | None, options: Options, runtime: Runtime
) -> PairedTiming:
    """Is the first side's time at least ``limit`` times the second's?"""

    def progress(elapsed: float, series: Series) -> None:
        runtime.progress(PairsTimed(len(series), series.median), elapsed)

    # Whoever sets either of these wants the statistics, not a rule of thumb.
    may_stop_early = (options.alpha, options.on_inconclusive) == (Options.alpha, Options.on_inconclusive)
    for _ in range(3):  # each side can be caught changing its inputs once
        shared = SharedBuffers()
        for side in sides:
            side.start_timing(case, shared)
        wait_alike(sides)
        # Its own coin: a test that seeds `random` must not fix the order, nor see its stream move.
        sampler = Sampler(sides, runtime.clock, random.Random(), progress)
        with runtime.own_turn():  # before the sampler starts its clock, so waiting costs no budget
            timing = undisturbed(functools.partial(sampler.run, limit, options.alpha, options.budget, may_stop_early))
        were_valid = [side.stop_timing() for side in sides]
        if all(were_valid):
            recompiling = (side.recompiling for side in sides if isinstance(side, Side))
            return PairedTiming(
                timing,
                sides=(sides[0].name, sides[1].name),
                threads=options.threads,
                policy=options.on_inconclusive,
                recompiling=tuple(filter(None, recompiling)),
                traced_memory=tracemalloc.is_tracing(),
            )
    raise PerfguardError("the inputs keep changing while they are timed. Stop whatever else writes to them.")
