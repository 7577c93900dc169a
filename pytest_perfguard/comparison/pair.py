"""Two sides that should agree, with the rules by which they are judged."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from ..arrays.cases import Case
from ..arrays.runs import Run
from ..equivalence.judge import Rules, Score, judge
from ..errors import PerfguardError
from ..findings import SideName
from ..options import Options
from ..running.any_side import AnySide
from ..running.batching import Batch
from ..running.side import Side
from ..running.unwritten import block_sizes

__tracebackhide__ = True

SideType = TypeVar("SideType", bound=AnySide, covariant=True)


def _no_rows(_: Case) -> Batch:
    raise PerfguardError("these inputs are not taken apart by rows")


@dataclass(frozen=True)
class SidePair(Generic[SideType]):
    reference: SideType
    candidate: SideType
    rules: Rules
    batch: Callable[[Case], Batch] = _no_rows  # This raises PerfguardError for a case that has no rows.
    out_axis: int = 0
    weighs_noise: bool = False  # True if the reference may run in float64 and on nudged inputs, to excuse rounding.

    @property
    def options(self) -> Options:
        return self.rules.options

    @property
    def sides(self) -> tuple[SideType, SideType]:
        return self.reference, self.candidate

    @property
    def names(self) -> tuple[SideName, SideName]:
        return self.rules.sides

    def run(self, case: Case) -> tuple[Run, Run]:
        reference = self.reference.run(case)
        return reference, self.run_candidate(case, reference)

    def run_candidate(self, case: Case, reference: Run) -> Run:
        """The reference may have left the right answer in free memory, which is therefore overwritten first."""
        output, is_loop = reference.output, isinstance(self.reference, Side) and self.reference.is_loop
        sizes = block_sizes(output[0], repeats=len(output)) if is_loop else block_sizes(output)
        return self.candidate.run(case, stale_sizes=sizes)

    def score(self, case: Case) -> Score:
        """Run each side once, and judge without evidence."""
        return judge(*self.run(case), self.rules)
