"""Find the fewest input rows that still fail."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from ..arrays.cases import Case, by_name
from ..findings import Attachment, Finding
from ..log import logger
from ..results import Diff, OutputDiff, outputs_of
from ..running.batching import Batch
from ..running.pair import SidePair
from ..running.runtime import Deadline
from ..running.side import AnySide
from .changes import NEGLIGIBLE, change_between, rows_of
from .shrinker import fewest

_SECONDS = 2.0
_MOST_GROWTH = 100  # an error that a reduction averages over the rows is larger among fewer


class BatchFailure(NamedTuple):
    """A mismatch on inputs that have rows."""

    batch: Batch
    case: Case
    outputs: tuple[Any, Any]
    diff: Diff
    worst_row: int | None


@dataclass(frozen=True)
class FewestRows(Finding):
    rows: tuple[int, ...]
    batch_size: int
    case: Case

    @property
    def attachment(self) -> Attachment:
        return Attachment("the fewest failing rows", "smallest", by_name(self.case))


def _fails_alike(before: OutputDiff, now: OutputDiff, any_size: bool) -> bool:
    if before.ok or now.ok or bool(before.misplaced) != bool(now.misplaced):
        return False
    if any_size or not before.max_abs or not now.max_abs or before.misplaced:
        return True
    return NEGLIGIBLE * before.max_abs <= now.max_abs <= _MOST_GROWTH * before.max_abs


def _is_alike(whole: Diff, part: Diff, any_size: bool) -> bool:
    """Whether an output that failed still does, in the same way and by about as much."""
    before, now = outputs_of(whole), outputs_of(part)
    if any(output.problem for output in now):
        return False
    if len(before) == len(now):
        return any(_fails_alike(one, other, any_size) for one, other in zip(before, now, strict=True))
    # A list with an output for each row.
    worst = max((output for output in before if not output.ok), key=lambda output: output.max_abs or 0)
    return any(_fails_alike(worst, output, any_size) for output in now)


def shrink_rows(
    pair: SidePair[AnySide], failure: BatchFailure, rows_stand_alone: bool, deadline: Deadline
) -> FewestRows | None:
    """Fewer rows may fail for a reason of their own, as one row does in a variance. That does not count."""
    batch, case = failure.batch, failure.case

    def gives_the_same_rows(outputs: tuple[Any, Any], rows: list[int], mismatch: float) -> bool:
        changes = (
            change_between(pair, rows_of(before, rows, pair.out_axis), now)
            for before, now in zip(failure.outputs, outputs, strict=True)
        )
        return not any(change.shows and change.size >= NEGLIGIBLE * mismatch for change in changes)

    def fails(rows: list[int]) -> bool:
        try:
            outputs = pair.post(pair.run(batch.take(case, rows)))
            diff = pair.diff(outputs)
        except Exception:
            logger.debug("%d rows alone are not a valid input", len(rows), exc_info=True)
            return False
        if not _is_alike(failure.diff, diff, any_size=rows_stand_alone and failure.worst_row in rows):
            return False
        return not rows_stand_alone or gives_the_same_rows(outputs, rows, diff.max_abs or 0)

    deadline = deadline.at_most(_SECONDS)
    rows = fewest(batch.size, failure.worst_row or 0, fails, lambda: not deadline.has_passed())
    return FewestRows(tuple(rows), batch.size, batch.take(case, rows)) if len(rows) < batch.size else None
