"""After a mismatch, run the sides again to find its cause."""

from dataclasses import dataclass
from typing import Any

from ..arrays.cases import Case
from ..arrays.libraries import imported_libraries
from ..errors import PerfguardError
from ..findings import Finding, SideName
from ..log import logger
from ..results import Diff, OutputDiff, outputs_of
from ..running.pair import SidePair
from ..running.runtime import Deadline
from ..running.side import AnySide, Side
from .changes import NEGLIGIBLE, Change, change_between, has_rows, rows_of
from .memory_layout import layout_cause
from .shrinking import BatchFailure, shrink_rows
from .training_mode import training_advice

_SLOWEST_TO_RERUN = 5.0  # seconds for one run of both sides
_RERUNS = 3  # at least
_MOST_OUTPUTS = 1000  # each rerun compares them all again
_TF32_REACH = 0.02  # TF32 keeps 10 bits, and errors add up over a few layers
_FLOAT32_REACH = 1e-6  # plain rounding explains this much
_SINGLE, _DOUBLE = {"float32", "complex64"}, {"float64", "complex128"}


@dataclass(frozen=True)
class LowPrecision(Finding):
    """A setting is in force that could explain a difference this small."""

    advice: str  # the library's own


@dataclass(frozen=True)
class Unstable(Finding):
    """A side gives another result when it runs twice."""

    side: SideName
    advice: str | None


@dataclass(frozen=True)
class DependsOnBatchMates(Finding):
    side: SideName
    row: int
    advice: str | None


def _could_be_tf32(output: OutputDiff) -> bool:
    narrowest = set(output.dtypes) - _DOUBLE
    return bool(narrowest) and narrowest <= _SINGLE and _FLOAT32_REACH < output.share_of_range <= _TF32_REACH


def _low_precision(pair: SidePair[AnySide], diff: Diff) -> list[Finding]:
    if not all(output.ok or _could_be_tf32(output) for output in outputs_of(diff)):
        return []
    advice = [side.runner.precision_hint() for side in pair.sides if isinstance(side, Side)]
    advice += [library.precision_hint() for library in imported_libraries()]
    return [LowPrecision(each) for each in dict.fromkeys(advice) if each]


def _unstable_sides(pair: SidePair[AnySide], first: tuple[Any, Any], case: Case) -> list[Finding]:
    def is_unstable(side: Side) -> bool:
        return change_between(pair, side.output(case), side.output(case)).shows

    return [
        Unstable(side.name, training_advice(side, pair.options, is_unstable))
        for side, before, again in zip(pair.sides, first, pair.post(pair.run(case)), strict=True)
        if change_between(pair, before, again).shows
    ]


def _among_mates_and_copies(failure: BatchFailure, row: int) -> list[Case]:
    """The batch, and copies of one row in its place. Both are taken alike, so that they have the same layout."""
    size = failure.batch.size
    return [failure.batch.take(failure.case, rows) for rows in (list(range(size)), [row] * size)]


def _change_in_row(pair: SidePair[AnySide], row: int, before: Any, now: Any) -> Change:
    return change_between(pair, rows_of(before, [row], pair.out_axis), rows_of(now, [row], pair.out_axis))


def _changes_without_mates(pair: SidePair[AnySide], failure: BatchFailure, row: int) -> list[Change] | None:
    """For each side, how its result for one row changes. None if that cannot be told."""
    if not has_rows(failure.outputs, pair.out_axis, failure.batch.size):
        return None
    try:
        among, alone = (pair.post(pair.run(case)) for case in _among_mates_and_copies(failure, row))
        if not has_rows((among, alone), pair.out_axis, failure.batch.size):
            return None
        return [_change_in_row(pair, row, before, now) for before, now in zip(among, alone, strict=True)]
    except Exception:
        logger.debug("copies of one row are not a valid input", exc_info=True)
        return None


def _batch_mates(pair: SidePair[AnySide], failure: BatchFailure, row: int, changes: list[Change]) -> Finding | None:
    """The side whose row changes, by enough to explain the mismatch, while the other's does not."""

    def depends_on_mates(side: Side) -> bool:
        return _change_in_row(pair, row, *map(side.output, _among_mates_and_copies(failure, row))).shows

    mismatch = _change_in_row(pair, row, *failure.outputs)
    for side, own, other in zip(pair.sides, changes, changes[::-1], strict=True):
        if own.shows and not other.shows and NEGLIGIBLE * mismatch.size <= own.size > 2 * other.size:
            return DependsOnBatchMates(side.name, row, training_advice(side, pair.options, depends_on_mates))
    return None


def _causes_in_rows(
    pair: SidePair[AnySide], first: tuple[Any, Any], case: Case, diff: Diff, deadline: Deadline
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


def find_causes(
    pair: SidePair[AnySide], first: tuple[Any, Any], case: Case, diff: Diff, seconds: float, deadline: Deadline
) -> list[Finding]:
    """Causes that were checked. ``first`` holds the outputs that ``diff`` is of, which took ``seconds``."""
    causes: list[Finding] = []
    try:
        causes += _low_precision(pair, diff)
        if (
            seconds < _SLOWEST_TO_RERUN
            and deadline.allows(_RERUNS * seconds)
            and len(outputs_of(diff)) <= _MOST_OUTPUTS
            and not any(output.problem for output in outputs_of(diff))
        ):
            unstable = _unstable_sides(pair, first, case)
            # Layout comes first: a side that reads the gaps of a strided input is unstable too.
            if layout := layout_cause(pair, first, case, deadline):
                return [layout]
            if unstable:
                return unstable
            in_rows = _causes_in_rows(pair, first, case, diff, deadline)
            if any(isinstance(cause, DependsOnBatchMates) for cause in in_rows):
                return in_rows  # the setting was only a suspect
            causes += in_rows
    except Exception:
        logger.warning("the search for the cause of a mismatch broke off", exc_info=True)
    return causes
