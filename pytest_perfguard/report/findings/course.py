"""Findings about the course of a check: exceptions, memory and varied inputs."""

from ...checks.check import ExportedModel, RandomStart
from ...comparison.course import NotRun
from ...comparison.limits import MemoryPeaks
from ...comparison.varied import FailingInput, VariedInputs
from ...diagnosis.allocations import Allocations
from ...findings import Raised
from ...results import labelled
from ...wording import count, error_line, size_in_bytes, times
from ..rendering import Rendering, limit_text, render


@render.register
def _raised(finding: Raised) -> Rendering:
    line = f"{finding.side.label} raised {error_line(finding.error)}"
    return Rendering([line], figures={"error": type(finding.error).__name__})


@render.register
def _exported_model(finding: ExportedModel) -> Rendering:
    return Rendering()


@render.register
def _random_start(finding: RandomStart) -> Rendering:
    return Rendering()


@render.register
def _memory_peaks(finding: MemoryPeaks) -> Rendering:
    (reference, candidate), (base, peak) = finding.sides, finding.peaks
    lines = [
        f"{candidate.label} needs {times(finding.ratio)} the memory of the {reference.label}, "
        f"{limit_text(finding.limit)} allowed",
        f"peak extra memory of one call: {reference.role} {size_in_bytes(base)}, "
        f"{candidate.role} {size_in_bytes(peak)}, which is {size_in_bytes(finding.excess)} over the limit",
    ]
    return Rendering(
        lines if finding.fault else [], measured=[f"memory {times(finding.ratio)}"], figures={"memory": finding.peaks}
    )


@render.register
def _allocations(finding: Allocations) -> Rendering:
    texts = (f"{size_in_bytes(size)} at {line}" for line, size in finding.lines)
    return Rendering([labelled("" if index else "allocated", text) for index, text in enumerate(texts)])


@render.register
def _failing_input(finding: FailingInput) -> Rendering:
    circumstance = f"on a varied input: {finding.varied.words}"
    return Rendering(circumstance=circumstance, error_notes=[circumstance])


@render.register
def _varied_inputs(finding: VariedInputs) -> Rendering:
    tried, dropped = sum(finding.tried.values()), sum(finding.dropped.values())
    apart = [f"{dropped} dropped"] * bool(dropped) + [f"{count(finding.excused, 'element')} excused"] * bool(
        finding.excused
    )
    return Rendering(
        measured=[count(tried, "varied input") + (f" ({', '.join(apart)})" if apart else "")],
        figures={
            "varied": {"tried": dict(finding.tried), "dropped": dict(finding.dropped), "excused": finding.excused}
        },
    )


@render.register
def _not_run(finding: NotRun) -> Rendering:
    line = labelled("not run", f"{', '.join(finding.options)}; the check stopped at this failure")
    return Rendering([line], error_notes=[line])
