"""Findings about outputs, and about why they differ."""

from ...comparison.outputs import OutputComparison
from ...diagnosis.causes import DependsOnBatchMates, LowPrecision, Unstable
from ...diagnosis.memory_layout import PassesWhenContiguous
from ...diagnosis.shrinking import FewestRows
from ...results import Diff, diff_lines, diff_notes, diff_rows
from ...running.pair import Objection
from ...wording import some, table
from ..records import json_number
from ..rendering import Rendering, render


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
    lines = [f"{candidate.label} differs from {reference.label}"] if finding.fault else []
    if finding.objection:
        lines += objection_lines(finding.objection)
        if finding.table is not None:  # without the count of those outside a tolerance that was not asked for
            lines += table([row[:-2] + row[-1:] for row in diff_rows(finding.table)])
    elif diff is not None and not diff.ok:
        lines += diff_lines(diff)
    max_abs = None if diff is None or diff.max_abs is None else json_number(diff.max_abs)
    notes = diff_notes(diff) if diff else []  # a diff that fails has them among its lines
    return Rendering(lines, notes=notes, figures={"max_abs": max_abs}, result={"diff": diff})


@render.register
def _low_precision(finding: LowPrecision) -> Rendering:
    return Rendering(hints=[finding.advice])


@render.register
def _unstable(finding: Unstable) -> Rendering:
    advice = finding.advice or "seed it, or compare what matters with check="
    return Rendering(hints=[f"the {finding.side.role} gives another result when run twice; {advice}"])


@render.register
def _depends_on_batch_mates(finding: DependsOnBatchMates) -> Rendering:
    advice = finding.advice or "look for a statistic, a quantisation scale or an index that spans the batch"
    found = f"rows depend on their batch-mates: row {finding.row} changes with the others"
    return Rendering(hints=[f"in the {finding.side.role}, {found}; {advice}"])


@render.register
def _passes_when_contiguous(finding: PassesWhenContiguous) -> Rendering:
    hint = "it passes once the inputs are made contiguous"
    if roles := " and the ".join(side.role for side in finding.sides):
        hint += f": in the {roles}, the result depends on their memory layout"
    return Rendering(hints=[hint])


@render.register
def _fewest_rows(finding: FewestRows) -> Rendering:
    rows = f"{'row' if len(finding.rows) == 1 else 'rows'} {some(finding.rows)}"
    return Rendering(hints=[f"it also fails on {rows} alone, of the input's {finding.batch_size:,} rows"])
