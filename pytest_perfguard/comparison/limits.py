"""Judge two sides against a limit on speed or on memory."""

from collections.abc import Mapping
from dataclasses import dataclass

from ..arrays.cases import Case
from ..findings import Fault, Finding, Limit, SideName
from ..options import Options
from ..running.any_side import AnySide
from ..running.memory import peak_memory
from ..running.runtime import Runtime
from ..running.sampling import PairedTiming, time_in_pairs
from ..running.side import Side

__tracebackhide__ = True

_NEGLIGIBLE_BYTES = 16 * 1024  # Python's own bookkeeping varies by about this much.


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

    @property
    def result_fields(self) -> Mapping[str, object]:
        timing = self.paired.timing
        found = {"speedup": timing.ratio, "interval": timing.interval, "seconds": timing.seconds}
        return found if self.paired.is_measurable else {}


@dataclass(frozen=True)
class Speedup(TimedFinding):
    """The reference's time over the candidate's."""

    @property
    def seconds(self) -> float:
        """The time of one call of the candidate."""
        return self.paired.timing.seconds[1]


def in_terms_of(limit: Limit, speedup: float) -> float:
    """Each limit on a ratio is either a least speedup or a largest slowdown."""
    return speedup if limit.name in ("min_speedup", "min_batch_speedup") else 1 / speedup


def least_speedup(limit: Limit) -> float:
    return in_terms_of(limit, limit.value)


def judge_speed(
    sides: tuple[AnySide, AnySide], case: Case, limit: Limit | None, options: Options, runtime: Runtime
) -> Speedup:
    return Speedup(time_in_pairs(sides, (case, case), least_speedup(limit) if limit else None, options, runtime), limit)


@dataclass(frozen=True)
class MemoryPeaks(Finding):
    sides: tuple[SideName, SideName]
    peaks: tuple[int, int]  # In bytes.
    limit: Limit

    @property
    def ratio(self) -> float:
        return max(self.peaks[1], _NEGLIGIBLE_BYTES) / max(self.peaks[0], _NEGLIGIBLE_BYTES)

    @property
    def excess(self) -> int:
        """The candidate's peak is this many bytes more than the limit allows."""
        return max(0, self.peaks[1] - round(self.limit.value * max(self.peaks[0], _NEGLIGIBLE_BYTES)))

    @property
    def fault(self) -> Fault | None:
        return "memory" if self.ratio > self.limit.value and self.peaks[1] > _NEGLIGIBLE_BYTES else None


def judge_memory(reference: Side, candidate: Side, case: Case, limit: Limit) -> MemoryPeaks:
    peaks = peak_memory(reference, case), peak_memory(candidate, case)
    return MemoryPeaks((reference.name, candidate.name), peaks, limit)


def limit_named(name: str, options: Options) -> Limit | None:
    value = getattr(options, name)
    return None if value is None else Limit(name, value)
