"""Findings from varied inputs."""

from ...comparison.vary import FailingInput, VariedInputs
from ...inputs.variation import Change
from ...wording import count, some
from ..rendering import Rendering, render

_WORDS = {
    "again": "the same input again",
    "drawn": "other values from the same range",
    "negative": "all values negative",
    "both signs": "values of both signs",
    "zeros": "exact zeros in a fifth of the places",
    "zero row": "a row of zeros",
    "ties": "many equal values",
    "scaled": "all values times {:g}",
    "shifted": "all values plus {:g}",
    "special": "{} in some places",
    "fortran": "Fortran order, as after a transposition",
    "contiguous": "C order",
    "strided": "a view with gaps between its elements",
    "reversed": "a view with negative strides",
}


def _change_text(change: Change) -> str:
    if change.name == "length":
        axes = f"{'axis' if len(change.axes) == 1 else 'axes'} {' and '.join(map(str, change.axes))}"
        text = f"{axes} of length {change.amount:,.0f}, not {change.was:,}"
    else:
        text = _WORDS[change.name].format(change.amount)
    return f"{text}, in {some(change.arguments, 3)}" if change.arguments else text


@render.register
def _failing_input(finding: FailingInput) -> Rendering:
    return Rendering(circumstance=f"on a varied input: {_change_text(finding.change)}")


@render.register
def _varied_inputs(finding: VariedInputs) -> Rendering:
    tried, dropped, notes = sum(finding.tried.values()), sum(finding.dropped.values()), []
    if finding.dropped_by_post:
        notes.append(f"post= raised on {count(finding.dropped_by_post, 'varied input')}, which were dropped")
    if side := finding.batch_axis_only:
        notes.append(
            f"only the batch axis was varied, as the export of the {side.role} has no other; see load(dynamic=)"
        )
    warnings = [
        f"vary could try no input of the kind {kind!r}: "
        + (
            "the reference refuses each, or has no stable answer."
            if kind in finding.dropped
            else "no argument allows it."
        )
        for kind in finding.untried_kinds
    ]
    return Rendering(
        warnings=warnings,
        notes=notes,
        measured=[count(tried, "varied input") + (f" ({dropped} dropped)" if dropped else "")],
        figures={"varied": {"tried": dict(finding.tried), "dropped": dict(finding.dropped)}},
    )
