"""The findings of the gate against another revision."""

from ...checks.gate.findings import Imported, LeftOut, NewCheck, OldCode, SeveralProcesses, TimedTogether
from ...diagnosis.added_time import Changes, Holder, SavedProfile, SlowerFunction
from ...results import labelled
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
def _left_out(finding: LeftOut) -> Rendering:
    notes = []
    if finding.varying:
        notes.append(f"not compared, since two runs of the {finding.side.label} differ there: {some(finding.varying)}")
    if finding.unreadable:
        notes.append(f"not compared, since {next(iter(finding.unreadable.values()))}: {some(finding.unreadable)}")
    return Rendering(notes=notes, figures={"left_out": [*finding.varying, *finding.unreadable]})


@render.register
def _timed_together(finding: TimedTogether) -> Rendering:
    line = labelled("timed", "together on one core, so these are CPU times")
    return Rendering([line], measured=["together"], figures={"together": True})


@render.register
def _imported(finding: Imported) -> Rendering:
    notes = []
    if not finding.old:
        notes.append("no module of the project was imported, so both revisions ran the same Python code")
    elif finding.old.items() <= finding.current.items():
        notes.append(f"both sides imported the same files for {some(finding.old)}, so only their environments differ")
    alike = "make sure that your checkout was built as --perfguard-build does it, since a debug build is slower"
    return Rendering(
        hints=[alike] if finding.is_built_apart else [],
        notes=notes,
        figures={"imported": {"old": dict(finding.old), "current": dict(finding.current)}},
    )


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


def _change_text(change: SlowerFunction, total: float) -> str:
    return (
        f"{change.function} ({change.file}:{change.line}): {_calls_text(change.calls)}, "
        f"+{duration(change.added_seconds)} of the +{duration(total)}"
    )


def _holder_text(holder: Holder, total: float) -> str:
    what = {
        "file": f"the functions of {holder.name} together",
        "caller": f"{holder.name} with all that it calls",
        "compiled": "compiled code",
    }
    return f"{what[holder.kind]}: +{duration(holder.added_seconds)} of the +{duration(total)}"


@render.register
def _changes(finding: Changes) -> Rendering:
    texts = [_change_text(change, finding.added_seconds) for change in finding.changes]
    texts += [_holder_text(holder, finding.added_seconds) for holder in finding.holders]
    texts = texts or ["no function, file or caller holds most of the added time; the bundle has both profiles"]
    return Rendering([labelled("" if index else "changed", text) for index, text in enumerate(texts)])


@render.register(SavedProfile)
@render.register(OldCode)
def _only_for_the_bundle(finding: SavedProfile | OldCode) -> Rendering:
    return Rendering()
