"""Findings from the truth, from gradients and from ``strict``."""

import math
from collections.abc import Sequence

from ...comparison.float64 import DiffersInFloat64
from ...comparison.gradients import OtherOutputsDifferentiated, UnpairedParameters
from ...comparison.outputs import Accuracy
from ...comparison.strict import ChangedInputs, ForeignArrays, OtherDtype
from ...equivalence.accuracy import Errors
from ...equivalence.excuses import NoTruth
from ...findings import SideName
from ...results import OutputDiff, diff_lines, labelled
from ...wording import count, some
from ..rendering import Rendering, render

_AS_ACCURATE = 3  # Up to this ratio the candidate's error is of the reference's size, so the ratio explains nothing.


def ratio_text(ratio: float) -> str:
    if ratio >= 1e6:
        return "over a million" if math.isfinite(ratio) else "endless"
    return f"{float(f'{ratio:.2g}'):,.0f}" if ratio >= 100 else f"{ratio:.3g}"


def _comparison_text(accuracy: Accuracy, errors: Errors) -> str:
    truth = "the truth" if accuracy.is_truth_given else "float64"
    start = f"against {truth} the candidate's error{'' if accuracy.is_only_output else f' in {accuracy.output}'} is"
    if errors.shows_in_few and not accuracy.passes:
        worst, overall = ratio_text(errors.worst), ratio_text(errors.overall)
        return f"{start} {worst} times the reference's at its worst elements, and {overall} times overall"
    return f"{start} {ratio_text(errors.ratio)} times the reference's"


def _obstacle_text(no_truth: NoTruth, role: str, output: str) -> str:
    obstacle, detail = no_truth
    if obstacle == "too far":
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
        "not repeatable": "the reference gives another result when it runs again",
    }[obstacle]


def cause_lines(accuracy: Accuracy, reference: SideName) -> list[str]:
    errors, limit = accuracy.errors, accuracy.limit
    if accuracy.no_truth:
        text = _obstacle_text(
            accuracy.no_truth, "truth" if accuracy.is_truth_given else reference.role, accuracy.output
        )
        if limit is None:
            return [labelled("cause", f"rounding or a bug cannot be told: {text}")]
        advice = "" if accuracy.is_truth_given else "; truth= can stand in for it"
        return [labelled("cause", f"max_error_ratio cannot be checked: {text}{advice}")]
    if errors is None:
        return []
    if limit is not None:
        lines = [labelled("cause", f"{_comparison_text(accuracy, errors)}; max_error_ratio={limit:g} allowed")]
        doubt = "the reference gives the same bits in float64; if that is because it casts its inputs, give truth="
        return [*lines, labelled("hint", doubt)] if errors.is_reference_exact and not accuracy.is_truth_given else lines
    if errors.ratio <= _AS_ACCURATE:
        return [labelled("cause", "not rounding: the candidate is wrong in places where the reference is accurate")]
    return [labelled("cause", f"not rounding: {_comparison_text(accuracy, errors)}")]


def excuse_note(excused: Sequence[OutputDiff], accuracy: Accuracy | None) -> str:
    elements = count(sum(output.excused for output in excused), "element")
    where = "" if accuracy and accuracy.is_only_output else f" of {some([output.path for output in excused], 3)}"
    note = f"{elements}{where} missed the default tolerance, but only by rounding that the reference has too"
    return f"{note}: {_comparison_text(accuracy, accuracy.errors)}" if accuracy and accuracy.errors else note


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
