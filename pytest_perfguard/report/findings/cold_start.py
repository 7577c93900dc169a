"""The finding of ``cold_start``."""

from collections.abc import Iterator, Sequence
from typing import Any

from ...arrays.nested import map_leaves
from ...arrays.to_numpy import dtype_name
from ...checks.cold_start import CompiledFor, FirstPass
from ...results import labelled
from ...wording import brief, count, duration, times
from ..records import Figures
from ..rendering import Rendering, render

_MOST_SHOWN = 8


class _Verbatim(str):
    """Shows without quotes inside a container's ``repr``."""

    __repr__ = str.__str__


def _signature(args: tuple[Any, ...]) -> str:
    def short(leaf: Any) -> _Verbatim:
        if not hasattr(leaf, "dtype"):
            return _Verbatim(brief(leaf, 20))
        return _Verbatim(f"{dtype_name(leaf)}[{', '.join(map(str, leaf.shape))}]")

    return ", ".join(brief(map_leaves(short, arg), 100) for arg in args)


def _compiled_lines(compiled: Sequence[CompiledFor]) -> list[str]:
    lines = []
    for (function, reason, _), call, args in compiled[:_MOST_SHOWN]:
        text = f"{function} for call {call} ({_signature(args)})"
        lines.append(labelled("compiled", f"{text}: {reason}" if reason else text))
    if len(compiled) > _MOST_SHOWN:
        lines.append(f"... and {len(compiled) - _MOST_SHOWN:,} more")
    return lines


def _headlines(finding: FirstPass, compilations: str) -> Iterator[str]:
    if finding.compiles_too_often and finding.compiler_gave_up:
        yield f"torch.compile hit its recompile limit after {compilations}, and now runs eagerly"
    elif finding.compiles_too_often:
        yield f"{compilations} in {count(finding.calls, 'call')}, max_compiles={finding.max_compiles} allowed"
    if finding.times and finding.is_too_slow:
        yield (
            f"the first pass took {times(finding.times.ratio)} as long as a warm one, "
            f"max_cold_ratio={finding.max_cold_ratio:g} allowed; this rests on one cold pass"
        )


@render.register
def _first_pass(finding: FirstPass) -> Rendering:
    compiles = finding.compiles
    compilations = count(compiles or 0, "compilation")
    measured = [] if compiles is None else [compilations]
    details: list[str] = []
    figures: Figures = {"compiles": compiles}
    judged = {} if compiles is None else {"max_compiles": str(compiles)}
    if passes := finding.times:
        judged["max_cold_ratio"] = times(passes.ratio)
        measured.append(f"cold {times(passes.ratio)} (one pass)")
        details.append(
            f"first pass {duration(passes.first)} = compiling {duration(passes.compiling)} + "
            f"running {duration(passes.running)} + unaccounted {duration(passes.unaccounted)}; "
            f"warm pass {duration(passes.warm)}"
        )
        figures["cold_pass"] = {
            "seconds": passes.first,
            "compiling": passes.compiling,
            "running": passes.running,
            "unaccounted": passes.unaccounted,
            "warm_seconds": passes.warm,
        }
    details += _compiled_lines(finding.compiled or ())
    if finding.compiles_too_often:
        details.append(labelled("hint", "pad inputs to a few shapes, and give every call the same structure"))
    headlines = list(_headlines(finding, compilations)) or [", ".join(measured)]
    return Rendering([*headlines, *details], measured=measured, judged=judged, figures=figures)
