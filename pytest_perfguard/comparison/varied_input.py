"""Judge one varied input. Unlike the user's own, it may be one that has no right answer."""

import warnings
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np

from ..arrays.cases import Case
from ..arrays.libraries import imported_libraries
from ..arrays.nested import leaves
from ..arrays.to_numpy import has_floats
from ..equivalence.accuracy import measure_errors
from ..equivalence.leaves import Compared, compare_values
from ..equivalence.tolerance import GivenTolerances, is_float, typical_magnitude, widened
from ..errors import PerfguardError
from ..findings import Finding, has_fault
from ..inputs.layouts import REVERSED
from ..inputs.values import by_one_rounding
from ..inputs.variation import Change
from ..log import logger
from ..options import Level, Options
from ..running.pair import SidePair
from ..running.runtime import Runtime
from ..running.side import Side
from ..running.side_findings import Raised, SideRaisedError
from .outputs import OutputComparison, judge_given_outputs
from .rounding import NoTruth
from .strict import other_dtypes, strict_breaches
from .truths import arrays_by_name

__tracebackhide__ = True

Dropped = Literal["refused", "post", "unstable"]
_ROUNDINGS = 30  # how many of the inputs' an honest method may be worth


class Judged(NamedTuple):
    findings: list[Finding]
    options: Options
    dropped: Dropped | None = None


class Baseline(NamedTuple):
    """Of the reference's output on the user's own inputs."""

    is_finite: bool
    scale: float

    @classmethod
    def of(cls, output: Any) -> "Baseline":
        floats = [np.asarray(leaf) for leaf in leaves(output) if isinstance(leaf, float | np.ndarray | np.generic)]
        floats = [array for array in floats if has_floats(array) and array.size]
        is_finite = all(np.isfinite(array).all() for array in floats)
        return cls(is_finite, max(map(typical_magnitude, floats), default=0.0))


def _with_atol_times(options: Options, factor: float) -> Options:
    """An absolute tolerance was chosen for outputs of the example's size."""

    def scaled(level: Level) -> Level:
        return {**level, "atol": level["atol"] * factor} if level.get("atol") else level

    per_output = tuple((key, scaled(own)) for key, own in options.per_output)
    return replace(options, atol=options.atol and options.atol * factor, per_output=per_output)


def _moves_as_far(compared: Compared, moved: Any) -> bool:
    if (
        compared.numeric is None
        or compared.output.misplaced
        or getattr(moved, "shape", None) != compared.numeric[0].shape
    ):
        return False
    reference, candidate, _ = compared.numeric
    if not is_float(reference.dtype):
        return not np.array_equal(reference, moved)
    errors = measure_errors(moved, candidate, widened(reference))
    return errors.ratio <= _ROUNDINGS and not errors.is_elsewhere


def _has_no_stable_answer(pair: SidePair[Side], case: Case, found: OutputComparison) -> bool:
    """Whether the reference differs from itself, or moves as far once its inputs are off by one rounding."""
    assert found.outputs and found.compared
    outputs, (reference, candidate) = found.outputs, found.compared

    def again(given: Case) -> Any:
        return pair.posted(0, pair.reshape(pair.reference.output(given), outputs[1]), outputs[1])

    try:
        if not all(each.output.ok for each in compare_values(reference, again(case), GivenTolerances())):
            return True
        moved = arrays_by_name(again(by_one_rounding(case)), candidate)
        tolerances = GivenTolerances(0.0, 0.0) if found.objection else found.tolerances
        differing = [each for each in compare_values(reference, candidate, tolerances) if not each.output.ok]
    except Exception:
        logger.debug("the reference's stability cannot be told", exc_info=True)
        return False
    return bool(differing) and all(_moves_as_far(each, moved.get(each.output.path)) for each in differing)


def _of_candidate(pair: SidePair[Side], case: Case, reference: Any) -> tuple[Any, Any]:
    try:
        candidate = pair.candidate_output(case, reference)
    except PerfguardError as error:
        raise SideRaisedError(pair.candidate.name, error) from None
    return pair.reshape(reference, candidate), candidate


def _judge(pair: SidePair[Side], case: Case, change: Change, baseline: Baseline, runtime: Runtime) -> Judged:
    try:
        reference = pair.reference.output(case)
    except (SideRaisedError, PerfguardError):
        logger.debug("the reference refuses a varied input", exc_info=True)
        return Judged([], pair.options, "refused")
    now = Baseline.of(reference)
    is_undefined = baseline.is_finite and not now.is_finite and change.name != "special"
    if change.name in ("scaled", "shifted") and now.scale > baseline.scale > 0:
        pair = replace(pair, options=_with_atol_times(pair.options, now.scale / baseline.scale))
    try:
        outputs = _of_candidate(pair, case, reference)
    except SideRaisedError as raised:
        lacks_layout = change.name == REVERSED and any(
            each.has_no_reversed_arrays(raised.error) for each in imported_libraries()
        )
        if lacks_layout or is_undefined:
            return Judged([], pair.options, "refused")
        return Judged([Raised(raised.side, raised.error)], pair.options)
    breaches = list(strict_breaches(pair, case, None))
    try:
        pair.posted(0, *outputs)
    except Exception:
        logger.debug("post= refuses the reference's output for a varied input", exc_info=True)
        return Judged([], pair.options, "post")
    try:
        breaches += other_dtypes(pair, outputs) if "dtype" in pair.options.strict else ()
        findings = judge_given_outputs(pair, outputs, case, runtime)
    except (PerfguardError, SideRaisedError):  # they are all NaN, say, or the user's truth refuses the input
        logger.debug("the outputs for a varied input cannot be compared", exc_info=True)
        return Judged([], pair.options, "refused")
    except Exception as error:  # post=, on the candidate's output alone
        logger.debug("post= refuses the candidate's output for a varied input", exc_info=True)
        return Judged([Raised(pair.candidate.name, error)], pair.options)
    if has_fault(findings) and not breaches:
        comparison = next(each for each in findings if isinstance(each, OutputComparison))
        has_no_truth = any(isinstance(each, NoTruth) and each.is_required for each in findings)
        if is_undefined or has_no_truth or _has_no_stable_answer(pair, case, comparison):
            return Judged([], pair.options, "unstable")
    return Judged([*findings, *breaches], pair.options)


def judge_varied(pair: SidePair[Side], case: Case, change: Change, baseline: Baseline, runtime: Runtime) -> Judged:
    """The user never chose this input, so what the sides warn about it is held against nobody."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return _judge(pair, case, change, baseline, runtime)
