"""Gate a check's candidate against the same callable at another revision."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from ..diagnosis.hot_spots import find_hot_spots
from ..errors import PerfguardError
from ..findings import Finding, SideName, has_fault
from ..options import Options
from ..running.inputs import Inputs
from ..running.pair import SidePair, no_rows
from ..running.runtime import Runtime
from ..running.side import AnySide, Side
from ..running.side_findings import SideRaisedError
from ..timing.blocks import Clock
from .catalog import CHECKS
from .common.check import Case, Conclusion, limit_named
from .common.concluding import conclude
from .common.every_call import FirstAnswers
from .common.outputs import judge_given_outputs, judge_outputs
from .common.speed import Speedup, judge_speed


class CannotRunThereError(Exception):
    """The test does not get as far as this check at the other revision."""


class RemoteSide(AnySide, Protocol):
    def rest(self) -> bool: ...


class Revisions(Protocol):
    """Runs the current check's candidate in other processes."""

    old_name: SideName
    ran_same_source: bool  # no module of the project was imported

    def old(self, inputs: Inputs, fresh: bool = False) -> contextlib.AbstractContextManager[RemoteSide]: ...

    def current(self, inputs: Inputs) -> contextlib.AbstractContextManager[RemoteSide]:
        """Today's code in a fresh process."""


class _SharedClock:
    """Threads have to rest in every process that takes part."""

    def __init__(self, clock: Clock, remotes: Sequence[RemoteSide]) -> None:
        self.now, self._rests = clock.now, [clock.rest, *(remote.rest for remote in remotes)]

    def rest(self) -> bool:
        return all(rest() for rest in self._rests)


@dataclass(frozen=True)
class NewCheck(Finding):
    reason: str  # why the other revision cannot run it

    @property
    def is_decided(self) -> bool:
        return False


@dataclass(frozen=True)
class VariesByProcess(Finding):
    """Even two runs of the old code differ, so outputs were not compared."""

    side: SideName


@dataclass(frozen=True)
class SameSource(Finding):
    """Both revisions ran the same Python code."""


def candidate_of(case: Case) -> Any:
    name = CHECKS[case.check].candidate
    assert name is not None
    return case.callables[name]


def _refuse_if_out_of_reach(revisions: Revisions, inputs: Inputs) -> None:
    """A check is new only if today's code does get there in a helper. Otherwise it would stay "new" for ever."""
    __tracebackhide__ = True
    try:
        with revisions.current(inputs):
            return
    except CannotRunThereError as error:
        raise PerfguardError(
            f"a helper process cannot reach this check, even on today's code: {error}. "
            "The test must run on its own, with the same id in every process."
        ) from None


class _Gate:
    """A failure is checked again in fresh processes. If that cannot be done, the first one stands."""

    def __init__(self, new: Side, options: Options, revisions: Revisions, runtime: Runtime) -> None:
        self._new, self._options, self._revisions = new, options, revisions
        self._runtime = replace(runtime, rerun=False)
        self._of_outputs: list[Finding] = []
        self._first: FirstAnswers | None = None
        self._speedup: Speedup | None = None

    def find(self, inputs: Inputs) -> Iterator[Finding]:
        __tracebackhide__ = True
        try:
            self._run(inputs)
        except CannotRunThereError as error:
            if not has_fault(self._so_far()):
                _refuse_if_out_of_reach(self._revisions, inputs)
                yield NewCheck(str(error))
        except SideRaisedError:
            yield from (finding for finding in self._of_outputs if not finding.fault)
            raise
        yield from self._so_far()
        if self._speedup and self._speedup.fault:
            yield from find_hot_spots(self._new, inputs, self._speedup.paired.timing.seconds[1])
        if self._revisions.ran_same_source:
            yield SameSource()

    def _so_far(self) -> list[Finding]:
        return [*self._of_outputs, self._speedup] if self._speedup else self._of_outputs

    def _run(self, inputs: Inputs) -> None:
        __tracebackhide__ = True
        self._new.expect_timing()
        with self._revisions.old(inputs) as old:
            self._judge_outputs(SidePair[AnySide](old, self._new, self._options, no_rows), inputs)
            if has_fault(self._of_outputs) or not self._runtime.timing:
                return
            self._speedup = self._time((old, self._new), [old], inputs)
            later = self._first.after_timing(self._speedup.paired.timing.seconds[1]) if self._first else []
            if has_fault(later):
                self._of_outputs, self._speedup = later, None
                return
        if not self._speedup.fault:
            return
        # A process is fast or slow by the luck of its memory layout, so both sides get a new one.
        with self._revisions.old(inputs, fresh=True) as old, self._revisions.current(inputs) as current:
            for side in (old, current):
                side.output(inputs, keep=False)
            self._speedup = self._time((old, current), [old, current], inputs)

    def _judge_outputs(self, pair: SidePair[AnySide], inputs: Inputs) -> None:
        __tracebackhide__ = True
        revisions, runtime = self._revisions, self._runtime
        self._of_outputs = judge_outputs(pair, inputs, runtime)
        if not has_fault(self._of_outputs):
            self._first = FirstAnswers.after(pair, inputs, self._of_outputs, runtime)
            return
        # Earlier calls leave state behind, such as a generator's. Only first calls in new processes are alike.
        with revisions.old(inputs, fresh=True) as one, revisions.current(inputs) as other:
            outputs = one.output(inputs), other.output(inputs)
        self._of_outputs = judge_given_outputs(pair, outputs, inputs, runtime)
        if not has_fault(self._of_outputs):
            return
        with revisions.old(inputs, fresh=True) as again:
            old_against_old = judge_given_outputs(pair, (outputs[0], again.output(inputs)), inputs, runtime)
        if has_fault(old_against_old):
            self._of_outputs = [VariesByProcess(revisions.old_name)]

    def _time(self, sides: tuple[AnySide, AnySide], remotes: Sequence[RemoteSide], inputs: Inputs) -> Speedup:
        __tracebackhide__ = True
        runtime = replace(self._runtime, clock=_SharedClock(self._runtime.clock, remotes))
        return judge_speed(sides, inputs, limit_named("max_regression", self._options), self._options, runtime)


def regression(case: Case, revisions: Revisions, runtime: Runtime) -> Conclusion:
    __tracebackhide__ = True
    as_gate = replace(CHECKS[case.check], limits=("max_regression",), is_comparison=True)
    new = Side("current code", candidate_of(case), case.options)
    conclusion = conclude(as_gate, case, [new], _Gate(new, case.options, revisions, runtime).find)
    return replace(conclusion, sides=(revisions.old_name, new.name))
