"""Gate a check's candidate against the same callable at another revision."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol

from ..backends.state import limit_threads
from ..errors import PerfguardError
from ..timing.blocks import Clock
from .case import Case, Inputs, Outcome, Runtime
from .duel import judge_given_outputs, judge_outputs, running
from .outputs import Duel, no_rows
from .profiling import explain_slowness
from .side import AnySide, Side
from .speed import Limit, judge_speed


class CannotRunThereError(Exception):
    """The test does not get as far as this check at the other revision."""


class RemoteSide(AnySide, Protocol):
    def rest(self) -> bool: ...


class Revisions(Protocol):
    """Runs the current check's candidate in other processes."""

    def old(self, inputs: Inputs, fresh: bool = False) -> contextlib.AbstractContextManager[RemoteSide]: ...

    def current(self, inputs: Inputs) -> contextlib.AbstractContextManager[RemoteSide]:
        """Today's code in a fresh process."""


class _SharedClock:
    """Threads have to rest in every process that takes part."""

    def __init__(self, clock: Clock, remotes: Sequence[RemoteSide]) -> None:
        self.now, self._rests = clock.now, [clock.rest, *(remote.rest for remote in remotes)]

    def rest(self) -> bool:
        return all(rest() for rest in self._rests)


def candidate_of(case: Case) -> Any:
    return case.callables.get("candidate", case.callables.get("fn"))


def _judge_outputs(
    case: Case, old: AnySide, new: Side, outcome: Outcome, revisions: Revisions, runtime: Runtime
) -> None:
    __tracebackhide__ = True
    inputs, once = outcome.inputs, replace(runtime, rerun=False)
    duel = Duel(old, new, case.options, no_rows)
    judge_outputs(duel, outcome, once)
    if not outcome.failed:
        return
    # Earlier tests and calls leave state behind, such as a generator's. Only first calls in new processes are alike.
    with revisions.old(inputs, fresh=True) as one, revisions.current(inputs) as other:
        outputs = one.output(inputs), other.output(inputs)
    outcome.verdict, outcome.kind, outcome.message = "pass", "pass", ""
    judge_given_outputs(duel, outputs, outcome, once)
    if not outcome.failed:
        return
    control = Outcome(inputs)
    with revisions.old(inputs, fresh=True) as again:
        judge_given_outputs(duel, (outputs[0], again.output(inputs)), control, once)
    if control.failed:
        outcome.verdict, outcome.kind, outcome.message, outcome.diff = "pass", "pass", "", None
        outcome.warnings.append(
            f"outputs were not compared with those of the {old.label}, which differ from one process to the next. "
            "Seed what the test builds, or pass check=False."
        )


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


def regression(case: Case, revisions: Revisions, runtime: Runtime) -> Outcome:
    __tracebackhide__ = True
    options, most = case.options, case.options.max_regression
    limit = None if most is None else Limit(1 / most, f"max_regression={most:g}")

    def time(sides: tuple[AnySide, AnySide], *remotes: RemoteSide) -> None:
        __tracebackhide__ = True
        judge_speed(sides, outcome, limit, options, replace(runtime, clock=_SharedClock(runtime.clock, remotes)))

    new = Side("current code", candidate_of(case), options)
    with running(case, [new], "max_regression") as outcome, limit_threads(options.threads):
        try:
            with revisions.old(outcome.inputs) as old:
                outcome.labels.insert(0, old.label)
                outcome.is_comparison = True
                _judge_outputs(case, old, new, outcome, revisions, runtime)
                if outcome.failed or not runtime.timing:
                    return outcome
                doubts = outcome.warnings[:]
                time((old, new), old)
            if outcome.failed:
                # A process is fast or slow by the luck of its memory layout, so both sides get a new one.
                outcome.warnings = doubts
                with revisions.old(outcome.inputs, fresh=True) as old, revisions.current(outcome.inputs) as current:
                    for side in (old, current):
                        side.output(outcome.inputs, keep=False)
                    time((old, current), old, current)
        except CannotRunThereError as error:
            if not outcome.failed:  # a failure that could not be confirmed stands
                _refuse_if_out_of_reach(revisions, outcome.inputs)
                outcome.verdict, outcome.new = "inconclusive", str(error)
        if outcome.failed and outcome.timing:
            explain_slowness(new, outcome.inputs, outcome.timing.seconds[1], outcome)
    return outcome
