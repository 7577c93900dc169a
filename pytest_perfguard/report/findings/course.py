"""Findings about the course of a check: exceptions, memory and varied inputs."""

from ...checks.check import ExportedModel, Marked, RandomStart
from ...checks.two_sides import StateNotStored
from ...comparison.course import NotRun
from ...comparison.limits import MemoryPeaks
from ...comparison.over_cases import CasesCompared, Distance
from ...comparison.varied import FailingInput, VariedInputs
from ...diagnosis.allocations import Allocations
from ...diagnosis.causes import RunAgain
from ...findings import Finding, Raised
from ...inputs.given import case_text, plain_name
from ...results import difference_text, labelled
from ...running.broken_device import BrokenDevice
from ...wording import brief, count, error_line, size_in_bytes, times
from ..records import ByCase, Figures, json_number
from ..rendering import Rendering, limit_text, render

_LONGEST_LIST = 90
_AS_ARGUMENTS: dict[type, str] = {
    list: "a list is one argument; if it holds the arguments, give cases=map(tuple, ...)",
    dict: "a dict is one argument; if it holds keywords, give cases=(case(**each) for each in ...)",
}


@render.register
def _raised(finding: Raised) -> Rendering:
    line = f"{finding.side.label} raised {error_line(finding.error)}"
    return Rendering([line], figures={"error": type(finding.error).__name__})


@render.register
def _broken_device(finding: BrokenDevice) -> Rendering:
    text = "it refuses all further work of this process; CUDA_LAUNCH_BLOCKING=1 shows which kernel has broken it"
    return Rendering([labelled("device", text)], error_notes=[labelled("device", text)])


@render.register
def _marked(finding: Marked) -> Rendering:
    return Rendering(marks=[finding.text])


@render.register(ExportedModel)
@render.register(RandomStart)
@render.register(RunAgain)
@render.register(StateNotStored)
def _only_for_the_bundle(finding: Finding) -> Rendering:
    return Rendering()


def _distance_text(distance: Distance) -> str:
    texts = {"snr": f"{-distance.size:.1f} dB", "cosine": f"cosine {-distance.size:.6f}"}
    return f"{brief(distance.name)} ({texts.get(distance.unit) or difference_text(distance.size)})"


def _listed(label: str, texts: list[str]) -> list[str]:
    """Positions fit one line, and long names get a line each."""
    lines = [", ".join(texts)] if sum(map(len, texts)) <= _LONGEST_LIST else texts
    return [labelled("" if at else label, line) for at, line in enumerate(lines) if line]


def _place_of_failure(finding: CasesCompared) -> str:
    name, before = case_text(finding.name), finding.compared - 1
    if finding.by_share:
        compared = count(finding.compared, "stored case" if finding.is_excerpt else "case")
        return f"on {finding.missed:,} of {compared}, of which the worst is {name}"
    if not before or finding.missed:
        return f"on {name}"
    return f"on {name}; the {f'{before:,} before it agree' if before > 1 else 'one before it agrees'}"


def _by_case(finding: CasesCompared) -> ByCase | None:
    if not finding.furthest:
        return None
    unit = finding.furthest[0].unit
    sign = 1 if unit == "max_abs" else -1
    return ByCase(
        unit=unit,
        points=[(position, json_number(sign * size)) for position, size in finding.curve],
        first_differing=finding.first_differing,
        furthest=[
            (plain_name(each.name), json_number(sign * each.size)) for each in finding.furthest if not each.is_none
        ],
    )


@render.register
def _cases_compared(finding: CasesCompared) -> Rendering:
    name = None if finding.name is None else plain_name(finding.name)
    figures = Figures(case=name, cases=finding.compared, by_case=_by_case(finding))
    if not finding.has_failed:
        figures["excused"] = finding.excused
        missed = f" ({finding.missed:,} missed)" * bool(finding.missed)
        return Rendering(measured=[count(finding.compared, "case") + missed], figures=figures)
    more = [f"and {finding.missed - len(finding.first_missed):,} more"] * (finding.missed > len(finding.first_missed))
    lines = _listed("missed", [*map(brief, finding.first_missed), *more] if finding.compared > 1 else [])
    is_ranked = finding.is_loose and finding.compared > 1
    lines += _listed("furthest", [_distance_text(each) for each in finding.furthest if is_ranked and not each.is_none])
    notes = [place := _place_of_failure(finding)]
    notes += [_AS_ARGUMENTS[finding.was_bare]] if finding.was_bare and finding.compared == 1 else []
    return Rendering(lines, circumstance=place, error_notes=notes, figures=figures)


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
        lines if finding.fault else [],
        measured=[f"memory {times(finding.ratio)}"],
        judged={finding.limit.name: times(finding.ratio)},
        figures={"memory": finding.peaks},
    )


@render.register
def _allocations(finding: Allocations) -> Rendering:
    texts = (f"{size_in_bytes(size)} at {line}" for line, size in finding.lines)
    return Rendering([labelled("" if index else "allocated", text) for index, text in enumerate(texts)])


@render.register
def _failing_input(finding: FailingInput) -> Rendering:
    circumstance = f"on a varied input: {finding.varied.words}" + ", after constrain=" * finding.was_constrained
    advice = labelled(
        "domain", "if the sides need not take such an input, bring it back or leave it out with constrain="
    )
    return Rendering([advice], circumstance=circumstance, error_notes=[circumstance, advice])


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
