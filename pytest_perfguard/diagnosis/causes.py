"""After a mismatch, run the sides again to find its cause."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays.cases import Case
from ..arrays.libraries import imported_libraries, library_of
from ..arrays.nested import map_leaves
from ..arrays.randomness import are_same_state
from ..comparison.outputs import OutputComparison
from ..comparison.pair import SidePair
from ..equivalence.judge import Score
from ..errors import PerfguardError
from ..findings import Cause, Finding, Hint, SideName, first_of
from ..log import logger
from ..options import Options
from ..results import Diff, outputs_of
from ..running.any_side import AnySide
from ..running.recorded import RecordedSide
from ..running.runtime import Deadline
from ..running.side import Side
from .movement import NEGLIGIBLE, Movement, has_rows, movement_between, rows_of
from .precision import low_precision
from .shrinking import BatchFailure, shrink_rows

_CLEARLY_MORE = 2  # A side is blamed only if its row moves this many times as far as the other's.
# A side that fails now and then could pass one round by luck.
_LAYOUT_ROUNDS, _LAYOUT_SECONDS = 5, 2.0


@dataclass(frozen=True)
class RunAgain(Finding):
    unstable: tuple[SideName, ...]  # These sides gave another result.


def _contiguous_leaf(leaf: Any) -> Any:
    if isinstance(leaf, np.ndarray):
        return leaf if leaf.flags.c_contiguous else leaf.copy(order="C")
    library = library_of(leaf)
    return library.contiguous(leaf) if library else leaf


def _contiguous(case: Case) -> Case | None:
    """None if they are so already."""
    copies: dict[int, Any] = {}  # an array that is passed twice stays one array

    def visit(leaf: Any) -> Any:
        if id(leaf) not in copies and (copy := _contiguous_leaf(leaf)) is not leaf:
            copies[id(leaf)] = copy
        return copies.get(id(leaf), leaf)

    packed: Case = map_leaves(visit, case)
    return packed if copies else None


def _layout_cause(pair: SidePair[AnySide], first: tuple[Any, Any], case: Case, deadline: Deadline) -> Cause | None:
    deadline = deadline.at_most(_LAYOUT_SECONDS)
    try:
        if (packed := _contiguous(case)) is None:
            return None
        for _ in range(_LAYOUT_ROUNDS):
            if not (score := pair.score(packed)).ok or score.is_blind or pair.score(case).ok:
                return None
            if deadline.has_passed():
                break
    except Exception:
        logger.debug("contiguous copies are not a valid input", exc_info=True)
        return None
    changes = zip(pair.names, first, score.posted, strict=True)
    roles = " and the ".join(name.role for name, before, now in changes if movement_between(pair, before, now).shows)
    where = f": in the {roles}, the result depends on their memory layout" if roles else ""
    return Cause(f"it passes once the inputs are made contiguous{where}")


def _training_advice(side: Side, options: Options, shows_symptom: Callable[[Side], bool]) -> str | None:
    """Blame training mode only for what goes away in evaluation mode."""
    if not (advice := side.runner.randomness()):
        return None
    model = side.runner.model
    mode = next(filter(None, (library.evaluation_mode(model) for library in imported_libraries())), None)
    if mode is None:  # It is another package's backend, whose word we take.
        return advice
    try:
        with mode:  # The model itself runs here, since the side may run a copy or an export of it.
            return None if shows_symptom(Side(side.name.role, model, options)) else advice
    except Exception:
        logger.debug("the model does not run in evaluation mode", exc_info=True)
        return None


def _unstable_sides(pair: SidePair[Side], score: Score, case: Case) -> dict[SideName, Finding]:
    """Sides that leave the same global random state have drawn alike, so that their draws explain nothing."""

    def is_unstable(side: Side) -> bool:
        return movement_between(pair, side.run(case).output, side.run(case).output).shows

    def cause(side: Side, is_global: bool) -> Cause:
        advice = "seed it or look for state that it keeps, or compare what matters with check="
        if side.runner.on_device or side.queues_work:
            advice += ". A GPU may also add in another order each time, unless you ask for deterministic algorithms"
        if is_global:
            advice = "the sides draw different random numbers, so draw those beforehand and pass them as an argument"
        advice = _training_advice(side, pair.options, is_unstable) or advice
        return Cause(f"the {side.name.role} gives another result when run twice; {advice}")

    ends = [run.random_end for run in score.runs]
    draw_alike = are_same_state(*ends)
    runs = [
        first if isinstance(side, RecordedSide) else side.run(case, random_start=None if draw_alike else end)
        for side, first, end in zip(pair.sides, score.runs, ends, strict=True)
    ]
    return {
        side.name: cause(side, side.has_drawn and not draw_alike)
        for side, before, again in zip(
            pair.sides, score.posted, pair.rules.post(pair.rules.outputs(runs[0], runs[1])), strict=True
        )
        if movement_between(pair, before, again).shows
    }


def _among_mates_and_copies(failure: BatchFailure, row: int) -> list[Case]:
    """The batch, and copies of one row in its place. Both are taken alike, so that they have the same layout."""
    size = failure.batch.size
    return [failure.batch.take(failure.case, rows) for rows in (list(range(size)), [row] * size)]


def _change_in_row(pair: SidePair[Side], row: int, before: Any, now: Any) -> Movement:
    return movement_between(pair, rows_of(before, [row], pair.out_axis), rows_of(now, [row], pair.out_axis))


def _changes_without_mates(pair: SidePair[Side], failure: BatchFailure, row: int) -> list[Movement] | None:
    """For each side, how its result for one row changes. None if that cannot be told."""
    if not has_rows(failure.outputs, pair.out_axis, failure.batch.size):
        return None
    try:
        among, alone = (pair.score(case).posted for case in _among_mates_and_copies(failure, row))
        if not has_rows((*among, *alone), pair.out_axis, failure.batch.size):
            return None
        return [_change_in_row(pair, row, before, now) for before, now in zip(among, alone, strict=True)]
    except Exception:
        logger.debug("copies of one row are not a valid input", exc_info=True)
        return None


def _batch_mates(pair: SidePair[Side], failure: BatchFailure, row: int, changes: list[Movement]) -> Finding | None:
    """The side whose row changes, by enough to explain the mismatch, while the other's does not."""

    def depends_on_mates(side: Side) -> bool:
        return _change_in_row(
            pair, row, *(side.run(each).output for each in _among_mates_and_copies(failure, row))
        ).shows

    mismatch = _change_in_row(pair, row, *failure.outputs)
    for side, own, other in zip(pair.sides, changes, changes[::-1], strict=True):
        if own.shows and not other.shows and NEGLIGIBLE * mismatch.size <= own.size > _CLEARLY_MORE * other.size:
            advice = _training_advice(side, pair.options, depends_on_mates)
            return Hint(
                f"in the {side.name.role}, rows depend on their batch-mates: row {row} changes with the others; "
                + (advice or "look for a statistic, a quantisation scale or an index that spans the batch")
            )
    return None


def _causes_in_rows(
    pair: SidePair[Side], first: tuple[Any, Any], case: Case, diff: Diff, deadline: Deadline
) -> list[Finding]:
    try:
        batch = pair.batch(case)
    except PerfguardError:  # these inputs have no rows
        return []
    worst_row = next(output.worst_row for output in outputs_of(diff) if not output.ok)
    if pair.out_axis or (worst_row or 0) >= batch.size:
        worst_row = None
    failure, row = BatchFailure(batch, case, first, diff, worst_row), worst_row or 0
    changes = _changes_without_mates(pair, failure, row)
    rows_stand_alone = changes is not None and not any(change.shows for change in changes)
    found = (
        _batch_mates(pair, failure, row, changes) if changes else None,
        shrink_rows(pair, failure, rows_stand_alone, deadline),
    )
    return [finding for finding in found if finding]


def find_causes(pair: SidePair[Side], comparison: OutputComparison, deadline: Deadline) -> list[Finding]:
    """Give causes that were checked. Each search starts only if there is time for its runs."""
    assert comparison.score and comparison.diff is not None
    first, case, diff, seconds = comparison.score.posted, comparison.case, comparison.diff, comparison.seconds
    causes: list[Finding] = []
    again: list[Finding] = []
    try:
        if not deadline.allows(seconds):
            return []
        causes += low_precision(pair, comparison)
        if cause := first_of(Cause, causes):
            return [cause]
        unstable = _unstable_sides(pair, comparison.score, case)
        again, causes = [RunAgain(tuple(unstable))], list(unstable.values()) or causes
        if isinstance(pair.reference, RecordedSide) or any(output.problem for output in outputs_of(diff)):
            return [*again, *causes]
        # Layout comes first, since a side that reads the gaps of a strided input is unstable too.
        if deadline.allows(2 * seconds) and (layout := _layout_cause(pair, first, case, deadline)):
            return [*again, layout]
        if not unstable and deadline.allows(2 * seconds):
            in_rows = _causes_in_rows(pair, first, case, diff, deadline)
            # A setting of low precision was only a suspect.
            causes = in_rows if first_of(Hint, in_rows) else [*causes, *in_rows]
    except Exception:
        logger.warning("the search for the cause of a mismatch broke off", exc_info=True)
    return [*again, *causes]
