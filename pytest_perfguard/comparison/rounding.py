"""Rounding or a bug: judge the candidate's error against the truth by the reference's own."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..arrays.cases import Case
from ..equivalence.accuracy import Errors, root_mean_square
from ..equivalence.api import diff_of
from ..equivalence.leaves import Compared, compare_leaves, compare_values
from ..equivalence.tolerance import GivenTolerances, is_float, precision_of, tolerance_at
from ..errors import PerfguardError
from ..findings import Fault, Finding, SideName
from ..log import logger
from ..results import Diff, OutputDiff
from ..running.pair import SidePair
from ..running.side import AnySide, Side
from ..running.truth import WideRuns
from .truths import TINY_SHIFT, NoTruthError, Obstacle, Truths, is_wide

__tracebackhide__ = True

ROUNDING_RATIO = 3.0
_ENOUGH_TO_SHOW = 50  # outputs; if one of them fails, the others cannot change the verdict
# The reference's error, as a share of its values, beyond which a run in float64 is not taken for its truth.
_PLAUSIBLE_IN_32_BITS, _PLAUSIBLE_ROUNDINGS, _PLAUSIBLE_AT_MOST = 1e-3, 20, 0.1
_PLAUSIBLE_IF_ASKED = 0.02  # under max_error_ratio, a float32 output may come from autocast or TF32


@dataclass(frozen=True)
class ErrorRatio(Finding):
    """Of the output where it is furthest from its limit. The comparison of outputs holds the verdict."""

    output: str | None  # None if there is only one
    errors: Errors
    limit: float | None  # None under the default tolerances
    passes: bool
    truth_is_given: bool


@dataclass(frozen=True)
class NoTruth(Finding):
    side: SideName
    obstacle: Obstacle
    output: str
    detail: str | float
    is_required: bool


@dataclass(frozen=True)
class DiffersInFloat64(Finding):
    """Rounding to 16 bits hides small bugs, which show once the candidate runs in float64 too."""

    side: SideName
    diff: Diff

    @property
    def fault(self) -> Fault:
        return "mismatch"


def _can_be_measured(compared: Compared, truth_is_given: bool) -> bool:
    """Nothing is wider than a float64 reference, unless the user has it."""
    if compared.numeric is None or compared.output.misplaced or not is_float(compared.numeric[0].dtype):
        return False
    return truth_is_given or not is_wide(compared.numeric[0])


def _plausible_error(compared: Compared, truth_is_given: bool) -> float:
    assert compared.numeric
    least = _PLAUSIBLE_IN_32_BITS
    if compared.given.max_error_ratio is not None:
        least = _PLAUSIBLE_AT_MOST if truth_is_given else _PLAUSIBLE_IF_ASKED
    elif is_wide(compared.numeric[0]):
        least = 1e-8
    return min(max(_PLAUSIBLE_ROUNDINGS * precision_of(compared.numeric[0].dtype).eps, least), _PLAUSIBLE_AT_MOST)


def _excess(compared: Compared, errors: Errors) -> float:
    """Above 1 it fails."""
    excess = errors.ratio / (compared.given.max_error_ratio or ROUNDING_RATIO)
    return max(excess, 1.001) if errors.is_elsewhere and compared.given.max_error_ratio is None else excess


def _judged_by(compared: Compared, errors: Errors | None) -> Compared:
    if errors is None:
        if compared.given.max_error_ratio is None:
            return compared
        return Compared(replace(compared.output, problem="there is no truth to measure it against", tolerance=""))
    output, limit, passes = compared.output, compared.given.max_error_ratio, _excess(compared, errors) <= 1
    if limit is None:
        return compared._replace(output=replace(output, allowed=output.outside)) if passes else compared
    text = f"max_error_ratio={limit:g}; it is {errors.ratio:.3g}"
    # A bias can be too much though no single element is outside the default tolerance.
    output = replace(output, tolerance=text, allowed=output.outside if passes else -1)
    return compared._replace(output=output, need=None)


def _follows_its_inputs(name: str, runs: tuple[dict[str, Any], dict[str, Any]], truths: Truths) -> bool:
    """Whether it takes in a change that is far too small for 16 bits. If not, it rounds inside, or reads raw memory."""
    wanted = truths.at(TINY_SHIFT)[name] - truths.at()[name]
    return root_mean_square(runs[1][name] - runs[0][name] - wanted) <= 0.3 * root_mean_square(wanted)


def _differences_in_float64(
    pair: SidePair[AnySide],
    case: Case,
    outputs: tuple[Any, Any],
    reference: Any,
    names: Sequence[str],
    truths: Truths,
) -> Iterator[Compared]:
    """``reference`` is its output as compared."""
    candidate, single = pair.candidate, precision_of(np.dtype(np.float32))
    if not isinstance(candidate, Side) or candidate.runner.runs_graph or (wide := candidate.widened()) is None:
        return

    def as_named_in_the_report(output: Any) -> dict[str, Any]:
        compared = compare_values(reference, pair.posted(1, output, outputs[0]), GivenTolerances(0.0, 0.0))
        return {each.output.path: each.numeric[1] for each in compared if each.numeric}

    with contextlib.closing(WideRuns(wide, case, as_named_in_the_report)) as runs:
        found, moved = runs.output(), None
        for name in (name for name in names if name in found and is_wide(found[name]) and is_wide(truths.at()[name])):
            truth = truths.at()[name]
            tolerance = tolerance_at(single, truth, GivenTolerances())
            given = GivenTolerances(tolerance.rtol, float(np.max(tolerance.atol)))
            compared = compare_leaves(name, truth, found[name], given)
            if not compared.output.ok and _follows_its_inputs(
                name, (found, moved := moved or runs.output(TINY_SHIFT)), truths
            ):
                output: OutputDiff = replace(compared.output, tolerance=str(tolerance))
                yield compared._replace(output=output, need=None)


class SecondLook:
    """Decides nothing until it is asked, and calls no side unless an output needs it."""

    def __init__(
        self, pair: SidePair[AnySide], case: Case, outputs: tuple[Any, Any], compared: tuple[Any, Any]
    ) -> None:
        self._pair, self._case, self._outputs, self._compared = pair, case, outputs, compared
        self._is_given = pair.options.truth is not None
        self.findings: list[Finding] = []

    def _in_float64(self, by_ratio: Sequence[Compared], measured: dict[str, Errors], truths: Truths) -> None:
        # What has cancelled has no scale to set a tolerance by.
        names = [each.output.path for each in by_ratio if not measured[each.output.path].could_cancel]
        try:
            differing = list(
                _differences_in_float64(self._pair, self._case, self._outputs, self._compared[0], names, truths)
            )
        except Exception:
            logger.debug("the candidate does not take float64", exc_info=True)
            return
        if differing:
            self.findings.append(DiffersInFloat64(self._pair.candidate.name, diff_of(differing, explain=True)))

    def _note(self, error: NoTruthError, is_required: bool) -> None:
        if not any(isinstance(finding, NoTruth) for finding in self.findings):
            side = SideName("truth") if self._is_given else self._pair.reference.name
            self.findings.append(NoTruth(side, error.obstacle, error.output, error.detail, is_required))

    def _measure(self, looked_at: Sequence[Compared], by_ratio: Sequence[Compared]) -> dict[str, Errors]:
        """An output that has no truth is left out."""
        measured: dict[str, Errors] = {}
        troubles: list[tuple[NoTruthError, bool]] = []
        with contextlib.closing(Truths(self._pair, self._case, self._outputs, self._compared)) as truths:
            truths.at()  # if this fails, it does so for all
            for each in looked_at:
                try:
                    measured[each.output.path] = truths.errors_of(each, _plausible_error(each, self._is_given))
                except NoTruthError as error:
                    troubles.append((error, each.given.max_error_ratio is not None))
                if not by_ratio and len(measured) == _ENOUGH_TO_SHOW:
                    shown = (other for other in looked_at if other.output.path in measured)
                    if any(_excess(other, measured[other.output.path]) > 1 for other in shown):
                        break
            truths.refuse_unless_repeatable(looked_at[: len(measured) + len(troubles)])
            if troubles:
                self._note(*troubles[0])
            elif all(_excess(each, measured[each.output.path]) <= 1 for each in looked_at):
                truths.refuse_if_the_reference_moves(looked_at)
                if by_ratio:
                    self._in_float64(by_ratio, measured, truths)
        return measured

    def diff(self, comparisons: list[Compared]) -> Diff:
        floats = [each for each in comparisons if _can_be_measured(each, self._is_given)]
        by_ratio = [each for each in floats if each.given.max_error_ratio is not None]
        looked_at = [*by_ratio, *(each for each in floats if each.given.are_defaults and not each.output.ok)]
        if not by_ratio:
            self._refuse_idle_limit(comparisons)
            looked_at.sort(key=lambda each: -each.output.share_of_range)
        if not looked_at:
            return diff_of(comparisons, explain=True)
        try:
            measured = self._measure(looked_at, by_ratio)
        except NoTruthError as error:
            self._note(error, is_required=bool(by_ratio))
            measured = {}
        if with_truth := [each for each in looked_at if each.output.path in measured]:
            worst = max(with_truth, key=lambda each: _excess(each, measured[each.output.path]))
            errors, name = measured[worst.output.path], worst.output.path if len(comparisons) > 1 else None
            passes = _excess(worst, errors) <= 1
            self.findings.insert(0, ErrorRatio(name, errors, worst.given.max_error_ratio, passes, self._is_given))
        names = {each.output.path for each in looked_at}
        judged = (
            _judged_by(each, measured.get(each.output.path)) if each.output.path in names else each
            for each in comparisons
        )
        return diff_of(judged, explain=True)

    def _refuse_idle_limit(self, comparisons: Sequence[Compared]) -> None:
        asked = [each for each in comparisons if each.given.max_error_ratio is not None]
        if asked and all(each.output.ok or not (each.output.problem or each.output.misplaced) for each in asked):
            raise PerfguardError(
                "max_error_ratio needs a reference whose output is narrower than float64, and this one has none. "
                "Give a narrower one and truth=, or use rtol and atol."
            )


def judge_with_second_look(
    pair: SidePair[AnySide], case: Case, outputs: tuple[Any, Any], compared: tuple[Any, Any]
) -> tuple[Diff, list[Finding]]:
    given = pair.tolerances
    asks_for_ratio = given.max_error_ratio is not None or any(own.get("max_error_ratio") for _, own in given.per_output)
    if not (pair.seeks_truth and asks_for_ratio):
        diff = pair.diff(compared, explain=not pair.seeks_truth)
        if diff.ok or not pair.seeks_truth:
            return diff, []
    look = SecondLook(pair, case, outputs, compared)
    return look.diff(list(compare_values(*compared, given))), look.findings
