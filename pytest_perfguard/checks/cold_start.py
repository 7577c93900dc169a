"""``cold_start``: the first pass over some calls, against a warm one."""

import functools
import statistics
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ..arrays.host import dtype_name
from ..arrays.nested import map_leaves
from ..backends.compilation import CompilerActivity
from ..backends.compilers import watching
from ..backends.state import limit_threads
from ..errors import PerfguardError
from ..options import Options
from ..results import labelled
from ..timing.quiet import undisturbed
from ..timing.stopwatch import time_work
from ..timing.turns import own_turn
from ..wording import brief, count, duration, times
from .case import Case, Inputs, Outcome, Runtime
from .duel import running
from .profiling import take_profile
from .side import Side

_WARM_PASSES = 5
_SHOWN = 8


def checked_calls(calls: Any) -> tuple[tuple[Any, ...], ...]:
    found = tuple(calls) if isinstance(calls, Iterable) else ()
    if not found or any(type(args) is not tuple for args in found):
        raise PerfguardError(
            f"calls={brief(calls, 40)} is not valid: it must be a list of one or more argument tuples, "
            "such as [(x,), (y,)]."
        )
    return found


class _Pass(NamedTuple):
    seconds: float
    watches: list[CompilerActivity]  # one for each call


def _one_pass(side: Side, calls: Sequence[Inputs]) -> _Pass:
    __tracebackhide__ = True
    seconds, watches = 0.0, []
    for inputs in calls:
        # Converting an input may compile too, so that comes first.
        with side.ready(inputs) as run, watching() as watch:
            block = undisturbed(functools.partial(time_work, run, 1, ()))
        seconds += block.own_seconds if side.is_local else block.wall
        watches.append(watch)
    return _Pass(seconds, watches)


class _Text(str):
    __repr__ = str.__str__


def _signature(args: tuple[Any, ...]) -> str:
    def short(leaf: Any) -> Any:
        if not hasattr(leaf, "dtype"):
            return _Text(brief(leaf, 20))
        return _Text(f"{dtype_name(leaf)}[{', '.join(map(str, leaf.shape))}]")

    return ", ".join(brief(map_leaves(short, arg), 100) for arg in args)


def _compilation_lines(cold: _Pass, calls: Sequence[Inputs]) -> list[str]:
    lines = []
    for number, (watch, (args, _)) in enumerate(zip(cold.watches, calls, strict=True), start=1):
        for name, reason in watch.compilations:
            lines.append(
                labelled(
                    "compiled", f"{name} for call {number} ({_signature(args)})" + (f": {reason}" if reason else "")
                )
            )
    return lines[:_SHOWN] + ([f"... and {len(lines) - _SHOWN:,} more"] if len(lines) > _SHOWN else [])


def _has_compiler(side: Side, cold: _Pass, inputs: Inputs) -> bool:
    """A count of 0 means something only if a compiler that we can watch is in play."""
    if side.is_asynchronous or any(watch.compilations or watch.gave_up for watch in cold.watches):
        return True
    return take_profile(side, inputs).mentions("torch._dynamo", "jax")


def _warm_seconds(side: Side, calls: Sequence[Inputs], options: Options) -> float:
    __tracebackhide__ = True
    passes: list[float] = []
    while len(passes) < _WARM_PASSES and sum(passes) < options.budget:
        passes.append(_one_pass(side, calls).seconds)
    return max(statistics.median(passes), 1e-9)


def _judge(side: Side, calls: Sequence[Inputs], options: Options, outcome: Outcome, runtime: Runtime) -> None:
    __tracebackhide__ = True
    with own_turn():
        cold = _one_pass(side, calls)
        warm = _warm_seconds(side, calls, options) if runtime.timing else None
    number = sum(len(watch.compilations) for watch in cold.watches)
    outcome.compiles = number if _has_compiler(side, cold, calls[0]) else None
    found = [] if outcome.compiles is None else [count(number, "compilation")]
    faults, lines, kind = [], _compilation_lines(cold, calls), "compiles"
    if options.max_compiles is not None:
        if outcome.compiles is None:
            raise PerfguardError(
                f"max_compiles cannot be checked: the {side.label} uses neither jax nor torch.compile, the "
                "compilers that can be observed. max_cold_ratio works for any callable."
            )
        if any(watch.gave_up for watch in cold.watches):
            faults.append(
                f"torch.compile hit its recompile limit after {count(number, 'compilation')}, and now runs eagerly"
            )
        elif number > options.max_compiles:
            faults.append(
                f"{count(number, 'compilation')} in {count(len(calls), 'call')}, "
                f"max_compiles={options.max_compiles} allowed"
            )
        if faults:
            lines.append(labelled("hint", "pad inputs to a few shapes, and give every call the same structure"))
    if warm is not None:
        compiling = min(sum(watch.seconds for watch in cold.watches), cold.seconds)
        running_time = min(warm, cold.seconds - compiling)
        parts = {
            "compiling": compiling,
            "running": running_time,
            "unaccounted": cold.seconds - compiling - running_time,
        }
        outcome.cold_pass, ratio = {"seconds": cold.seconds, **parts, "warm_seconds": warm}, cold.seconds / warm
        found.append(f"cold {times(ratio)} (one pass)")
        split = " + ".join(f"{name} {duration(seconds)}" for name, seconds in parts.items())
        lines.insert(0, f"first pass {duration(cold.seconds)} = {split}; warm pass {duration(warm)}")
        if options.max_cold_ratio is not None and ratio > options.max_cold_ratio:
            kind = kind if faults else "speed"
            faults.append(
                f"the first pass took {times(ratio)} as long as a warm one, max_cold_ratio={options.max_cold_ratio:g} "
                "allowed; this rests on one cold pass"
            )
    outcome.found = ", ".join(found)
    outcome.message = "\n  ".join([*(faults or [outcome.found]), *lines])
    if faults:
        outcome.fail(outcome.message, kind)


def cold_start(case: Case, runtime: Runtime) -> Outcome:
    __tracebackhide__ = True
    options = case.options
    side = Side("callable", case.callables["fn"], options)
    with running(case, [side], "max_compiles", "max_cold_ratio") as outcome, limit_threads(options.threads):
        calls, kwargs = outcome.inputs
        _judge(side, [(args, kwargs) for args in calls], options, outcome, runtime)
    return outcome
