"""Make a failure smaller: fewer rows of its case, or less of the change that varied it."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..arrays.cases import Case, by_name
from ..arrays.changes import without_changes
from ..comparison.pair import SidePair
from ..comparison.varied import FailingInput, attempt_variation
from ..equivalence.api import diff_of
from ..findings import Attachment, Fault, Finding, first_of
from ..log import logger
from ..results import Diff, OutputDiff, outputs_of
from ..running.any_side import AnySide
from ..running.batching import Batch
from ..running.runtime import Deadline
from ..running.side import Side
from ..timing.blocks import Clock
from .movement import NEGLIGIBLE, movement_between, rows_of

_SECONDS = 2.0  # Fewer rows are a convenience, and not worth a longer wait.
_MOST_GROWTH = 100  # An error that a reduction averages over the rows is larger among fewer.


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


def fewest(size: int, suspect: int, fails: Callable[[list[int]], bool], has_time: Callable[[], bool]) -> list[int]:
    """Try the suspect alone and with a neighbour, then drop ever smaller runs of parts."""
    for guess in ([suspect], sorted({suspect, (suspect + 1) % size})):
        if len(guess) < size and has_time() and fails(guess):
            return guess
    kept, run = list(range(size)), math.ceil(size / 2)
    while has_time() and len(kept) > 1:
        start = 0
        while start < len(kept) and has_time():
            rest = kept[:start] + kept[start + run :]
            if rest and fails(rest):
                kept = rest
            else:
                start += run
        if run == 1:
            break
        run = math.ceil(run / 2)
    return kept


def _least(top: int, fails: Callable[[int], bool], has_time: Callable[[], bool]) -> int:
    """A level from 1 on that fails, while the one below it does not. ``top`` is known to fail."""
    passing, failing, level = 0, top, 1
    while failing - passing > 1 and has_time():
        passing, failing = (passing, level) if fails(level) else (level, failing)
        level = (passing + failing) // 2
    return failing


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
            movement_between(pair, rows_of(before, rows, pair.out_axis), without_changes(now))
            for before, now in zip(failure.outputs, outputs, strict=True)
        )
        return not any(change.shows and change.size >= NEGLIGIBLE * mismatch for change in changes)

    def fails(rows: list[int]) -> bool:
        try:
            score = pair.score(batch.take(case, rows))
            outputs, diff = score.posted, diff_of(score.leaves, explain=False)
        except Exception:
            logger.debug("%d rows alone are not a valid input", len(rows), exc_info=True)
            return False
        if not _is_alike(failure.diff, diff, any_size=rows_stand_alone and failure.worst_row in rows):
            return False
        return not rows_stand_alone or gives_the_same_rows(outputs, rows, diff.max_abs or 0)

    deadline = deadline.at_most(_SECONDS)
    rows = fewest(batch.size, failure.worst_row or 0, fails, lambda: not deadline.has_passed())
    return FewestRows(tuple(rows), batch.size, batch.take(case, rows)) if len(rows) < batch.size else None


def on_smallest_variation(
    pair: SidePair[Side], failure: list[Finding], deadline: Deadline, clock: Clock
) -> list[Finding]:
    """Give the failure on the smallest change that still has the same faults."""
    failing = first_of(FailingInput, failure)
    if failing is None or (variation := failing.varied.variation) is None:
        return failure
    end = 1 + next(
        at for at, each in enumerate(failure) if each is failing
    )  # What follows is about all varied cases, and stays.
    smallest, faults = failure[:end], _faults(failure)

    def fails(level: int, parts: Sequence[int]) -> bool:
        nonlocal smallest
        found = attempt_variation(pair, variation, level, parts, failing.varied.leeway, clock)
        smallest = found.findings if _faults(found.findings) == faults else smallest
        return smallest is found.findings

    def has_time() -> bool:
        return not deadline.has_passed()

    parts = variation.parts
    level = _least(variation.top_level, lambda lower: fails(lower, parts), has_time)
    if variation.is_divisible and len(parts) > 1:
        fewest(len(parts), 0, lambda chosen: fails(level, [parts[at] for at in chosen]), has_time)
    return [*smallest, *failure[end:]]


def _faults(findings: Iterable[Finding]) -> set[Fault]:
    return {finding.fault for finding in findings if finding.fault}
