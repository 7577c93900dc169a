"""Findings about outputs, and about why they differ."""

from ...comparison.course import NotRun
from ...comparison.outputs import OutputComparison
from ...diagnosis.causes import DependsOnBatchMates, LowPrecision, Unstable
from ...diagnosis.entry import Interrupted
from ...diagnosis.memory_layout import PassesWhenContiguous
from ...diagnosis.shrinking import FewestRows
from ...equivalence.own_check import Objection
from ...results import Diff, diff_lines, diff_notes, diff_rows, labelled, outputs_of
from ...wording import some, table
from ..records import Figures, json_number
from ..rendering import Rendering, render
from .accuracy import cause_lines, excuse_note, ratio_text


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
    excused = [output for output in outputs_of(diff) if output.excused] if diff is not None else []
    notes = diff_notes(diff) if diff else []  # A diff that fails has them among its lines.
    if excused and diff:
        notes.append(excuse_note(excused, finding.accuracy))
    figures = Figures(max_abs=max_abs, excused=sum(output.excused for output in excused))
    measured = []
    if finding.accuracy and not finding.accuracy.passes:
        lines += cause_lines(finding.accuracy, reference)
    if (ratio := finding.error_ratio) is not None:
        measured, figures["error_ratio"] = [f"error ratio {ratio_text(ratio)}"], json_number(ratio)
    return Rendering(lines, notes=notes, measured=measured, figures=figures)


@render.register
def _not_run(finding: NotRun) -> Rendering:
    line = labelled("not run", f"{', '.join(finding.options)}; the check stopped at this failure")
    return Rendering([line], error_notes=[line])


@render.register
def _interrupted(finding: Interrupted) -> Rendering:
    return Rendering([labelled("stopped", "Ctrl-C ended the search for the cause")])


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
