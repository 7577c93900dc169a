"""Judge the peak memory of two sides."""

from dataclasses import dataclass

from ..arrays.cases import Case
from ..findings import Fault, Finding, Limit, SideName
from ..running.memory import peak_memory
from ..running.side import Side

__tracebackhide__ = True

_NEGLIGIBLE = 16 * 1024  # Python's own bookkeeping varies by about this much


@dataclass(frozen=True)
class MemoryPeaks(Finding):
    sides: tuple[SideName, SideName]
    peaks: tuple[int, int]  # in bytes
    limit: Limit

    @property
    def ratio(self) -> float:
        return max(self.peaks[1], _NEGLIGIBLE) / max(self.peaks[0], _NEGLIGIBLE)

    @property
    def fault(self) -> Fault | None:
        return "memory" if self.ratio > self.limit.value and self.peaks[1] > _NEGLIGIBLE else None


def judge_memory(reference: Side, candidate: Side, case: Case, limit: Limit) -> MemoryPeaks:
    peaks = peak_memory(reference, case), peak_memory(candidate, case)
    return MemoryPeaks((reference.name, candidate.name), peaks, limit)
