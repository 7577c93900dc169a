"""Judge the speed of two sides."""

from dataclasses import dataclass

from ..arrays.cases import Case
from ..findings import Fault, Finding, Limit
from ..options import Options
from ..running.runtime import Runtime
from ..running.sampling import PairedTiming, time_in_pairs
from ..running.side import AnySide

__tracebackhide__ = True


@dataclass(frozen=True)
class TimedFinding(Finding):
    """A finding that rests on a paired timing."""

    paired: PairedTiming
    limit: Limit | None

    @property
    def fault(self) -> Fault | None:
        return "speed" if self.paired.is_too_slow else None

    @property
    def is_decided(self) -> bool:
        return self.paired.is_decided


@dataclass(frozen=True)
class Speedup(TimedFinding):
    """The reference's time over the candidate's."""


def least_speedup(limit: Limit) -> float:
    """Each limit on a ratio is either a least speedup or a largest slowdown."""
    return limit.value if limit.name in ("min_speedup", "min_batch_speedup") else 1 / limit.value


def judge_speed(
    sides: tuple[AnySide, AnySide], case: Case, limit: Limit | None, options: Options, runtime: Runtime
) -> Speedup:
    return Speedup(time_in_pairs(sides, case, least_speedup(limit) if limit else None, options, runtime), limit)
