"""Findings about outputs: how they differ, and what the evidence says about that."""

import math
from collections.abc import Sequence

from ...arrays import gradients
from ...arrays.changes import PREFIX
from ...comparison.outputs import Accuracy, Narrowing, OutputComparison
from ...diagnosis.shrinking import FewestRows
from ...equivalence.accuracy import Errors
from ...equivalence.excuses import NoTruth
from ...equivalence.own_check import Objection
from ...equivalence.per_output import waiver_for
from ...findings import SideName
from ...results import Diff, OutputDiff, diff_lines, diff_notes, diff_rows, labelled, outputs_of
from ...wording import count, some, table
from ..records import Figures, json_number
from ..rendering import Rendering, render

_AS_ACCURATE = 3  # Up to this ratio the candidate's error is of the reference's size, so the ratio explains nothing.
_LESS_ACCURATE = 30  # A plain sum is about this much worse than a pairwise one.
_ALSO_IN_FLOAT64 = "the sides differ in float64 too"
_AT_A_KINK = (
    "a gradient also jumps where a value rounds to the other side of a kink, as of ReLU; "
    'per_output={"grad of *": {"min_snr": 30}} allows a few such jumps'
)


def _ratio_text(ratio: float) -> str:
    if ratio >= 1e6:
        return "over a million" if math.isfinite(ratio) else "endless"
    return f"{float(f'{ratio:.2g}'):,.0f}" if ratio >= 100 else f"{ratio:.3g}"


def _comparison_text(accuracy: Accuracy, errors: Errors) -> str:
    truth = "the truth" if accuracy.is_truth_given else "float64"
    start = f"against {truth} the candidate's error{'' if accuracy.is_only_output else f' in {accuracy.output}'} is"
    if errors.shows_in_few and not accuracy.passes:
        worst, overall = _ratio_text(errors.worst), _ratio_text(errors.overall)
        return f"{start} {worst} times the reference's at its worst elements, and {overall} times overall"
    return f"{start} {_ratio_text(errors.ratio)} times the reference's"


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
        "draws": f"the {role} draws other random numbers in float64",
        "other outputs": f"in float64, the {role} has no such output as {output}",
        "stays narrow": f"the {role} still returns {detail} when it should run in float64",
        "not repeatable": "the reference gives another result when it runs again",
    }[obstacle]


def _without_truth(accuracy: Accuracy, no_truth: NoTruth, reference: SideName) -> list[str]:
    text = _obstacle_text(no_truth, "truth" if accuracy.is_truth_given else reference.role, accuracy.output)
    if accuracy.limit is not None:
        advice = "" if accuracy.is_truth_given else "; truth= can stand in for it"
        return [labelled("cause", f"max_error_ratio cannot be checked: {text}{advice}")]
    if no_truth.obstacle == "not repeatable":
        return [labelled("cause", text)]
    if accuracy.is_large:
        return [labelled("accuracy", text)] if no_truth.obstacle == "too far" else []
    return [labelled("cause", f"rounding or a bug cannot be told: {text}")]


def _cause_lines(accuracy: Accuracy, reference: SideName) -> list[str]:
    """Only a run of both sides in float64 shows that a difference is not rounding, since either may lose all digits."""
    errors, limit = accuracy.errors, accuracy.limit
    if accuracy.shown == "another cause":
        return []
    if accuracy.no_truth:
        return _without_truth(accuracy, accuracy.no_truth, reference)
    if errors is None:
        return []
    text = _comparison_text(accuracy, errors)
    if limit is not None:
        lines = [labelled("cause", f"{text}; max_error_ratio={limit:g} allowed")]
        doubt = "the reference gives the same bits in float64; if that is because it casts its inputs, give truth="
        return [*lines, labelled("hint", doubt)] if errors.is_reference_exact and not accuracy.is_truth_given else lines
    if accuracy.shown == "differs":
        return [labelled("cause", f"not rounding: {text if errors.ratio > _AS_ACCURATE else _ALSO_IN_FLOAT64}")]
    advice = []
    if errors.ratio < _LESS_ACCURATE and not accuracy.is_large:
        advice.append(labelled("hint", "if the candidate is only a less accurate method, max_error_ratio can allow it"))
    if accuracy.shown == "agrees":
        cause = "the sides agree in float64, so look for cancellation, an overflow, or code that only this dtype takes"
        advice += [labelled("hint", _AT_A_KINK)] * accuracy.output.startswith(gradients.PREFIX)
        return [labelled("cause", cause), labelled("accuracy", text), *advice]
    return [labelled("accuracy", text), *advice]


def _narrowing_lines(narrowing: Narrowing | None, candidate: SideName) -> list[str]:
    if narrowing is None:
        return []
    cause = labelled("cause", f"the {candidate.role} narrows its float64 inputs to {narrowing.dtype}")
    if narrowing.can_be_allowed:
        return [cause, labelled("hint", "keep float64 in it; if that precision is enough, give rtol=1e-4")]
    return [
        cause,
        labelled("hint", "keep float64 in it, or subtract the values' common offset, which uses up the digits"),
    ]


def _about_changes(diff: Diff, sides: tuple[SideName, SideName]) -> tuple[str, list[str]]:
    """Give the end of the first line, and the line that waives the failure, if only changes differ."""
    failing = [output for output in outputs_of(diff) if not output.ok]
    if not (failing and all(output.changed_by for output in failing)):
        return "", []
    names = [output.path for output in failing]
    what = some([name.removeprefix(PREFIX) for name in names], 3)
    needed = what if len(names) == 1 else "these"
    waiver = labelled("waive", f"if callers do not need {needed} afterwards: {waiver_for(PREFIX, names)}")
    ending = {
        frozenset({(False, True)}): f": it changes {what}, which the {sides[0].role} leaves alone",
        frozenset({(True, False)}): f": it leaves {what} alone, which the {sides[0].role} changes",
    }
    leaves_a_check = any(output.ok and output.is_checked and output.informative for output in outputs_of(diff))
    changed_by = frozenset(output.changed_by or (True, True) for output in failing)
    return ending.get(changed_by, ""), [waiver] * leaves_a_check


def _excuse_note(excused: Sequence[OutputDiff], accuracy: Accuracy | None) -> str:
    elements = count(sum(output.excused for output in excused), "element")
    where = "" if accuracy and accuracy.is_only_output else f" of {some([output.path for output in excused], 3)}"
    note = f"{elements}{where} missed the default tolerance, but only by as much as the reference rounds there"
    return f"{note}: {_comparison_text(accuracy, accuracy.errors)}" if accuracy and accuracy.errors else note


def objection_lines(objection: Objection) -> list[str]:
    if (error := objection.error) is not None:
        text = f"check= raised {type(error).__name__}: {str(error).strip()}".removesuffix(": ")
    elif isinstance(objection.answer, Diff):
        text = f"check= returned a diff: {objection.answer}"
    else:
        text = f"check= returned {objection.answer}"
    return text.splitlines()


@render.register
def _output_comparison(finding: OutputComparison) -> Rendering:
    (reference, candidate), diff = finding.sides, finding.diff
    ending, waiver = ("", []) if diff is None else _about_changes(diff, finding.sides)
    lines = [f"{candidate.label} differs from {reference.label}{ending}"] if finding.fault else []
    if finding.objection:
        lines += objection_lines(finding.objection)
        if finding.table is not None:  # without the count of those outside a tolerance that was not asked for
            lines += table([row[:-2] + row[-1:] for row in diff_rows(finding.table)])
    elif diff is not None and not diff.ok:
        lines += diff_lines(diff)
    max_abs = None if diff is None or diff.max_abs is None else json_number(diff.max_abs)
    excused = [output for output in outputs_of(diff) if output.excused] if diff is not None else []
    notes = diff_notes(diff) if diff else []  # A diff that fails has them among its lines.
    if excused and diff:
        notes.append(_excuse_note(excused, finding.accuracy))
    figures = Figures(max_abs=max_abs, excused=sum(output.excused for output in excused))
    outputs = outputs_of(diff) if diff is not None else ()
    figures["changes"] = sum(output.changed_by is not None and output.is_checked for output in outputs)
    figures["waived"] = [output.path for output in outputs if not output.is_checked]
    measured, judged = [], {}
    if finding.accuracy and not finding.accuracy.passes:
        lines += _cause_lines(finding.accuracy, reference)
    lines += [*_narrowing_lines(finding.narrowing, candidate), *waiver]
    if (ratio := finding.error_ratio) is not None:
        measured, figures["error_ratio"] = [f"error ratio {_ratio_text(ratio)}"], json_number(ratio)
        judged["max_error_ratio"] = _ratio_text(ratio)
    return Rendering(lines, notes=notes, measured=measured, judged=judged, figures=figures)


@render.register
def _fewest_rows(finding: FewestRows) -> Rendering:
    rows = f"{'row' if len(finding.rows) == 1 else 'rows'} {some(finding.rows)}"
    return Rendering(hints=[f"it also fails on {rows} alone, of the input's {finding.batch_size:,} rows"])
