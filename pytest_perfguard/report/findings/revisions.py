"""The findings of the gate against another revision."""

from ...checks.gate.findings import (
    Imported,
    NewCheck,
    OldCode,
    OutputsChanged,
    OutputUnreadable,
    SeveralProcesses,
    VariesByProcess,
)
from ...diagnosis.added_time import Change, Changes, SavedProfile
from ...results import difference_text, labelled
from ...wording import count, duration, some, times
from ..rendering import Rendering, render


@render.register
def _new_check(finding: NewCheck) -> Rendering:
    lines = [
        f"the {finding.side.label} cannot run this check: {finding.reason}",
        labelled("hint", "--perfguard-on-new=fail asks for this failure; if the check is really new, run without it"),
    ]
    return Rendering(lines if finding.is_failure else (), figures={"new": finding.reason})


@render.register
def _varies_by_process(finding: VariesByProcess) -> Rendering:
    warning = (
        f"outputs were not compared with those of the {finding.side.label}, which differ from one process to the "
        "next. Seed what the test builds, or pass check=False."
    )
    return Rendering(warnings=[warning])


@render.register
def _output_unreadable(finding: OutputUnreadable) -> Rendering:
    warning = (
        f"outputs were not compared with those of the {finding.side.label}, which cannot be brought into this "
        f"process ({finding.why}). Return plain values, or pass check=False."
    )
    return Rendering(warnings=[warning])


@render.register
def _outputs_changed(finding: OutputsChanged) -> Rendering:
    size = f" (max abs diff {difference_text(finding.diff.max_abs)})" if finding.diff.max_abs else ""
    return Rendering(notes=[f"the result differs from that of the {finding.side.label}{size}; only time is gated"])


@render.register
def _imported(finding: Imported) -> Rendering:
    notes = []
    if not finding.old:
        notes.append("no module of the project was imported, so both revisions ran the same Python code")
    elif finding.old.items() <= finding.current.items():
        notes.append(f"both sides imported the same files for {some(finding.old)}, so only their environments differ")
    return Rendering(notes=notes, figures={"imported": {"old": dict(finding.old), "current": dict(finding.current)}})


@render.register
def _several_processes(finding: SeveralProcesses) -> Rendering:
    where = "on one core" if finding.shared_a_core else "on any cores"
    speedups = ", ".join(map(times, finding.speedups))
    line = labelled("confirmed", f"in {count(len(finding.speedups), 'pair')} of processes {where}: speedups {speedups}")
    return Rendering([line] if len(finding.speedups) > 1 else (), figures={"process_speedups": list(finding.speedups)})


def _calls_text(calls: tuple[float, float]) -> str:
    before, after = (f"{each:,.0f}" if each >= 10 else f"{each:.2g}" for each in calls)
    noun = "call" if after == "1" else "calls"
    return f"{after} {noun} as before" if before == after else f"{before} -> {after} {noun}"


def _change_text(change: Change, total: float) -> str:
    return (
        f"{change.function} ({change.file}:{change.line}): {_calls_text(change.calls)}, "
        f"+{duration(change.added_seconds)} of the +{duration(total)}"
    )


@render.register
def _changes(finding: Changes) -> Rendering:
    texts = [_change_text(change, finding.added_seconds) for change in finding.changes]
    texts = texts or ["no Python function stands out, so look at compiled code and libraries"]
    return Rendering([labelled("" if index else "changed", text) for index, text in enumerate(texts)])


@render.register(SavedProfile)
@render.register(OldCode)
def _only_for_the_bundle(finding: SavedProfile | OldCode) -> Rendering:
    return Rendering()
