"""``cold_start``: the first pass over some calls, against a warm one."""

import functools
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..arrays.cases import Case
from ..backends.compilers import COMPILER_PACKAGES, CompilerActivity, watching
from ..backends.dynamo import Compilation
from ..errors import PerfguardError
from ..findings import Fault, Finding
from ..options import Options
from ..running.profiling import take_profile
from ..running.runtime import Runtime
from ..running.side import Side
from ..timing.quiet import undisturbed
from ..timing.stopwatch import time_work
from ..wording import brief
from .check import Assertion, Check, Conclusion, conclude

__tracebackhide__ = True

_WARM_PASSES = 5


def checked_calls(calls: Any) -> tuple[tuple[Any, ...], ...]:
    found = tuple(calls) if isinstance(calls, Iterable) else ()
    if not found or any(type(args) is not tuple for args in found):
        raise PerfguardError(
            f"calls={brief(calls, 40)} is not valid: it must be a list of one or more argument tuples, "
            "such as [(x,), (y,)]."
        )
    return found


class CompiledFor(NamedTuple):
    compilation: Compilation
    call: int  # from 1
    args: tuple[Any, ...]


class PassTimes(NamedTuple):
    """In seconds. The first pass is compiling, running, and what neither accounts for."""

    first: float
    warm: float
    compiling: float

    @property
    def running(self) -> float:
        return min(self.warm, self.first - self.compiling)

    @property
    def unaccounted(self) -> float:
        return self.first - self.compiling - self.running

    @property
    def ratio(self) -> float:
        return self.first / self.warm


@dataclass(frozen=True)
class FirstPass(Finding):
    calls: int
    compiled: tuple[CompiledFor, ...] | None  # None if no compiler that we can watch is in play
    compiler_gave_up: bool
    times: PassTimes | None  # None if timing is off
    max_compiles: int | None
    max_cold_ratio: float | None

    @property
    def compiles(self) -> int | None:
        return None if self.compiled is None else len(self.compiled)

    @property
    def compiles_too_often(self) -> bool:
        if self.max_compiles is None:
            return False
        return self.compiler_gave_up or len(self.compiled or ()) > self.max_compiles

    @property
    def is_too_slow(self) -> bool:
        return self.times is not None and self.max_cold_ratio is not None and self.times.ratio > self.max_cold_ratio

    @property
    def fault(self) -> Fault | None:
        if self.compiles_too_often:
            return "compiles"
        return "speed" if self.is_too_slow else None

    @property
    def result_fields(self) -> Mapping[str, object]:
        return {"compiles": self.compiles}


class _Pass(NamedTuple):
    seconds: float
    activities: list[CompilerActivity]  # one for each call


def _one_pass(side: Side, calls: Sequence[Case]) -> _Pass:
    seconds, activities = 0.0, []
    for case in calls:
        # Converting an input may compile too, so that comes first.
        with side.ready(case) as run, watching() as activity:
            block = undisturbed(functools.partial(time_work, run, 1, ()))
        seconds += block.own_seconds if side.is_local else block.wall
        activities.append(activity)
    return _Pass(seconds, activities)


def _has_compiler(side: Side, cold: _Pass, case: Case) -> bool:
    """A count of 0 means something only if a compiler that we can watch is in play."""
    if side.is_asynchronous or any(activity.compilations or activity.gave_up for activity in cold.activities):
        return True
    return take_profile(side, case).mentions(*COMPILER_PACKAGES)


def _warm_seconds(side: Side, calls: Sequence[Case], options: Options) -> float:
    passes: list[float] = []
    while len(passes) < _WARM_PASSES and sum(passes) < options.budget:
        passes.append(_one_pass(side, calls).seconds)
    return max(statistics.median(passes), 1e-9)


def _first_pass(side: Side, calls: Sequence[Case], options: Options, runtime: Runtime) -> FirstPass:
    with runtime.own_turn():
        cold = _one_pass(side, calls)
        warm = _warm_seconds(side, calls, options) if runtime.timing else None
    has_compiler = _has_compiler(side, cold, calls[0])
    if options.max_compiles is not None and not has_compiler:
        raise PerfguardError(
            f"max_compiles cannot be checked: the {side.name.label} uses neither jax nor torch.compile, the "
            "compilers that can be observed. max_cold_ratio works for any callable."
        )
    compiled = tuple(
        CompiledFor(compilation, number, args)
        for number, (activity, (args, _)) in enumerate(zip(cold.activities, calls, strict=True), start=1)
        for compilation in activity.compilations
    )
    compiling = min(sum(activity.seconds for activity in cold.activities), cold.seconds)
    return FirstPass(
        calls=len(calls),
        compiled=compiled if has_compiler else None,
        compiler_gave_up=any(activity.gave_up for activity in cold.activities),
        times=None if warm is None else PassTimes(cold.seconds, warm, compiling),
        max_compiles=options.max_compiles,
        max_cold_ratio=options.max_cold_ratio,
    )


def _run(assertion: Assertion, runtime: Runtime) -> Conclusion:
    side = Side("callable", assertion.callables["fn"], assertion.options)

    def find(case: Case) -> Iterator[Finding]:
        calls, kwargs = case
        yield _first_pass(side, [Case(args, kwargs) for args in calls], assertion.options, runtime)

    return conclude(COLD_START, assertion, [side], find)


COLD_START = Check(
    name="cold_start",
    run=_run,
    purpose="limits the compiling and other extra work that a function does on its first calls.",
    limits=("max_compiles", "max_cold_ratio"),
)
