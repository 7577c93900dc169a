"""Findings from the truth, from gradients and from ``strict``."""

import math

from ...comparison.gradients import OtherOutputsDifferentiated, UnpairedParameters
from ...comparison.rounding import DiffersInFloat64, ErrorRatio, NoTruth
from ...comparison.strict import ChangedInputs, ForeignArrays, OtherDtype
from ...results import diff_lines, labelled
from ...wording import round_up, some
from ..records import json_number
from ..rendering import Rendering, render

_LESS_ACCURATE_METHOD = 30  # a plain sum is about this much worse than a pairwise one


def _ratio_text(ratio: float) -> str:
    if ratio >= 1e6:
        return "over a million" if math.isfinite(ratio) else "endless"
    return f"{float(f'{ratio:.2g}'):,.0f}" if ratio >= 100 else f"{ratio:.3g}"


def _comparison_text(finding: ErrorRatio) -> str:
    errors = finding.errors
    truth = "the truth" if finding.truth_is_given else "float64"
    where = f" in {finding.output}" if finding.output else ""
    if errors.shows_in_few and not finding.passes:
        sizes = f"{_ratio_text(errors.worst)} times the reference's at its worst elements"
        return (
            f"against {truth} the candidate's error{where} is {sizes}, and {_ratio_text(errors.overall)} times overall"
        )
    return f"against {truth} the candidate's error{where} is {_ratio_text(errors.ratio)} times the reference's"


def _cause(finding: ErrorRatio) -> list[str]:
    errors, text = finding.errors, _comparison_text(finding)
    if errors.is_bit_equal and not finding.truth_is_given:
        doubt = "the reference gives the same bits in float64; if that is because it casts its inputs, give truth="
        return [labelled("cause", f"not rounding, if the reference is exact: {text}"), labelled("hint", doubt)]
    if finding.limit is not None:
        return [labelled("cause", f"{text}; max_error_ratio={finding.limit:g} allowed")]
    if errors.is_elsewhere and errors.ratio < _LESS_ACCURATE_METHOD:
        return [labelled("cause", "not rounding: the candidate is wrong in places where the reference is accurate")]
    if errors.ratio < _LESS_ACCURATE_METHOD:
        text += f"; if it is only a less accurate method, max_error_ratio={round_up(errors.ratio):g} allows it"
    return [labelled("cause", f"not rounding: {text}")]


@render.register
def _error_ratio(finding: ErrorRatio) -> Rendering:
    ratio, is_rescue = finding.errors.ratio, finding.passes and finding.limit is None
    return Rendering(
        () if finding.passes else _cause(finding),
        notes=[f"outside the default tolerance, but only by rounding: {_comparison_text(finding)}"]
        if is_rescue
        else [],
        measured=[f"error ratio {_ratio_text(ratio)}"],
        figures={"error_ratio": json_number(ratio)},
        result={"error_ratio": ratio},
    )


def _obstacle_text(finding: NoTruth) -> str:
    role, detail, output = finding.side.role, finding.detail, finding.output
    if finding.obstacle == "too far":
        gap = f"{detail:.2g} of its values" if isinstance(detail, float) and detail < 1 else "as much as its values"
        if role == "truth":
            return f"in {output}, the reference differs from the truth by {gap}, which is more than rounding"
        return (
            f"in {output}, the {role} differs from its own float64 run by {gap}: it is unstable, or takes another path"
        )
    return {
        "cannot widen": f"the {role} has no float64 form" + (f" ({detail})" if detail else ""),
        "raises": f"the {role} does not run in float64 ({detail})",
        "other outputs": f"in float64, the {role} has no such output as {output}",
        "stays narrow": f"the {role} returns {detail} for float64 inputs",
        "not repeatable": f"the {role} gives another result when it runs again",
    }[finding.obstacle]


@render.register
def _no_truth(finding: NoTruth) -> Rendering:
    advice = "" if finding.side.role == "truth" else "; truth= can stand in for it"
    if finding.is_required:
        return Rendering([labelled("cause", f"max_error_ratio cannot be checked: {_obstacle_text(finding)}{advice}")])
    return Rendering([labelled("cause", f"rounding or a bug cannot be told: {_obstacle_text(finding)}")])


@render.register
def _differs_in_float64(finding: DiffersInFloat64) -> Rendering:
    hint = "if it rounds weights on purpose, as when it folds them, have it return its own dtype for float64 inputs"
    return Rendering(
        [
            f"{finding.side.label} differs from the truth when it runs in float64 too",
            *diff_lines(finding.diff),
            labelled("cause", "not rounding, which only hid it: the two compute something else"),
            labelled("hint", hint),
        ]
    )


@render.register
def _unpaired_parameters(finding: UnpairedParameters) -> Rendering:
    return Rendering(
        notes=[f"the gradients of {some(finding.names, 3)} were not compared: the candidate has no clear match"]
    )


@render.register
def _other_outputs(finding: OtherOutputsDifferentiated) -> Rendering:
    one, other = (some(shapes, 3) for shapes in finding.shapes)
    hint = (
        f"the reference returns floats of shape {one} and the candidate {other}; these feed the "
        "gradients before post= applies, so have both return the same"
    )
    return Rendering(hints=[hint])


@render.register
def _other_dtype(finding: OtherDtype) -> Rendering:
    (reference, candidate), (wanted, got) = finding.sides, finding.dtypes
    return Rendering(
        [f"strict: {finding.output} of the {candidate.label} is {got}, but the {reference.role}'s is {wanted}"]
    )


@render.register
def _foreign_arrays(finding: ForeignArrays) -> Rendering:
    found, expected = (" and ".join(kinds) for kinds in (finding.found, finding.expected))
    return Rendering(
        [f"strict: the {finding.sides[1].label} returns {found} values, where {expected} arrays are expected"]
    )


@render.register
def _changed_inputs(finding: ChangedInputs) -> Rendering:
    reference, candidate = finding.sides
    return Rendering(
        [f"strict: the {candidate.label} changes {some(finding.arguments)}, which the {reference.role} leaves alone"]
    )
