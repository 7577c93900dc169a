"""Findings about one side, or about both apart from outputs and time."""

from ...comparison.course import ChangedOtherArguments
from ...comparison.limits import MemoryPeaks
from ...running.side_findings import ExportedModel, NarrowedInput, Raised
from ...wording import error_line, size_in_bytes, times
from ..rendering import Rendering, limit_text, render


@render.register
def _raised(finding: Raised) -> Rendering:
    line = f"{finding.side.label} raised {error_line(finding.error)}"
    return Rendering([line], figures={"error": type(finding.error).__name__})


@render.register
def _narrowed_input(finding: NarrowedInput) -> Rendering:
    return Rendering(warnings=[f"in the {finding.side.label}, {finding.advice}"])


@render.register
def _exported_model(finding: ExportedModel) -> Rendering:
    return Rendering()


@render.register
def _changed_other_arguments(finding: ChangedOtherArguments) -> Rendering:
    reference, candidate = finding.sides
    one, other = (", ".join(str(position + 1) for position in each) for each in finding.positions)
    warning = (
        f"the {reference.label} changes argument {one}, but the {candidate.label} changes argument {other}. "
        "Return the arguments from both to have them compared."
    )
    return Rendering(warnings=[warning])


@render.register
def _memory_peaks(finding: MemoryPeaks) -> Rendering:
    (reference, candidate), (base, peak) = finding.sides, finding.peaks
    lines = [
        f"{candidate.label} needs {times(finding.ratio)} the memory of the {reference.label}, "
        f"{limit_text(finding.limit)} allowed",
        f"peak extra memory of one call: {reference.role} {size_in_bytes(base)}, "
        f"{candidate.role} {size_in_bytes(peak)}",
    ]
    return Rendering(
        lines if finding.fault else [], measured=[f"memory {times(finding.ratio)}"], figures={"memory": finding.peaks}
    )
