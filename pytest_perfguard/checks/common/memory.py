"""Judge the peak memory of two sides."""

from dataclasses import dataclass

from ...findings import Fault, Finding, Limit, SideName
from ...running.inputs import Inputs
from ...running.memory import peak_memory
from ...running.side import Side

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


def judge_memory(reference: Side, candidate: Side, inputs: Inputs, limit: Limit) -> MemoryPeaks:
    __tracebackhide__ = True
    peaks = peak_memory(reference, inputs), peak_memory(candidate, inputs)
    return MemoryPeaks((reference.name, candidate.name), peaks, limit)
