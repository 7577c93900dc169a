"""Findings from varied inputs."""

from ...comparison.varied import FailingInput, VariedInputs
from ...wording import count
from ..rendering import Rendering, render


@render.register
def _failing_input(finding: FailingInput) -> Rendering:
    circumstance = f"on a varied input: {finding.varied.words}"
    return Rendering(circumstance=circumstance, error_notes=[circumstance])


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
    apart = [f"{dropped} dropped"] * bool(dropped) + [f"{count(finding.excused, 'element')} excused"] * bool(
        finding.excused
    )
    return Rendering(
        warnings=warnings,
        notes=notes,
        measured=[count(tried, "varied input") + (f" ({', '.join(apart)})" if apart else "")],
        figures={
            "varied": {"tried": dict(finding.tried), "dropped": dict(finding.dropped), "excused": finding.excused}
        },
    )
