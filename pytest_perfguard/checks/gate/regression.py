"""The course of the gate: outputs, then speed, then what changed."""

from collections.abc import Iterator
from dataclasses import replace

from ...arrays.cases import Case
from ...comparison.every_call import FirstAnswers
from ...comparison.last_round import LastRound
from ...diagnosis.added_time import find_changes
from ...errors import PerfguardError
from ...findings import Finding, has_fault
from ...running.pair import SidePair, no_rows
from ...running.runtime import Runtime
from ...running.side import AnySide, Side
from ...running.side_findings import SideRaisedError
from ..catalog import CHECKS
from ..check import Assertion, Conclusion, conclude
from .conditions import on_one_core
from .findings import NewCheck
from .outputs import OutputsAgainstOld, note_changed_outputs
from .revisions import CannotGateError, FirstCall, NewCheckError, Process, RemoteSide, Revisions
from .rounds import Rounds
from .timing import time_round

__tracebackhide__ = True

_WAIVER = "To waive the gate for this test, give max_regression=None to its check or its perfguard marker."


def gated_side(assertion: Assertion, role: str) -> Side:
    candidate = CHECKS[assertion.check].candidate
    assert candidate is not None
    return Side(role, candidate(assertion), assertion.options)


class _Gate:
    """Only helpers are timed, since no other process can be given this one's hash seed."""

    def __init__(self, assertion: Assertion, new: Side, revisions: Revisions, runtime: Runtime) -> None:
        self._new, self._options, self._revisions = new, assertion.options, revisions
        self._is_adopted = CHECKS[assertion.check].is_adopted
        self._runtime, self._diagnosing = replace(runtime, rerun=False), runtime.diagnosing
        self._rounds = Rounds(assertion.options.budget)
        self._of_outputs: list[Finding] = []
        self._explanations: list[Finding] = []

    def find(self, case: Case) -> Iterator[Finding]:
        revisions, keeps_output = self._revisions, self._options.check is not False
        is_waived = self._options.max_regression is None
        if self._is_adopted:  # Its test has made the call, whose result it needs.
            output, seconds = None, revisions.seconds_so_far
        else:
            output, seconds = self._new.output(case, keeps_output), self._new.last_call_seconds
        try:
            self._run(FirstCall(case, keeps_output, seconds), output)
        except NewCheckError as error:
            yield NewCheck(revisions.old_name, str(error), revisions.new_checks_fail and not is_waived)
            return
        except CannotGateError as error:
            if not is_waived:
                raise PerfguardError(f"{error.reason}\n{error.advice} {_WAIVER}") from None
            yield NewCheck(revisions.old_name, f"waived by max_regression=None: {error.reason}", is_failure=False)
            return
        except SideRaisedError:
            yield from (finding for finding in self._of_outputs if not finding.fault)
            raise
        of_speed = self._rounds.findings() if self._rounds and not has_fault(self._of_outputs) else []
        yield from (*self._of_outputs, *of_speed, *self._explanations, *revisions.findings())

    def _run(self, call: FirstCall, output: object) -> None:
        needs_current = self._runtime.timing or self._is_adopted
        with self._revisions.sides(call, Process("old", 0), *[Process("current", 0)] * needs_current) as sides:
            old, pair = sides[0], SidePair[AnySide](sides[0], self._new, self._options, no_rows)
            if call.keeps_output and self._is_adopted:
                self._of_outputs = note_changed_outputs(pair, (old.first_output, sides[1].first_output))
            elif call.keeps_output:
                comparison = OutputsAgainstOld(pair, call, self._revisions, self._runtime)
                self._of_outputs, pair = comparison.findings((old.first_output, output)), comparison.pair
            if self._runtime.timing and not has_fault(self._of_outputs):
                self._first_round(replace(pair, candidate=sides[1]), old, sides[1], call.case)
            if has_fault(self._of_outputs):
                self._explanations = old.stored_code()
                return
        call = call._replace(keeps_output=False)
        while self._rounds and not self._rounds.are_settled:
            number = len(self._rounds)
            with self._revisions.sides(call, Process("old", number), Process("current", number)) as (old, current):
                self._round(old, current, call.case)

    def _first_round(self, pair: SidePair[AnySide], old: RemoteSide, current: RemoteSide, case: Case) -> None:
        """What was timed must still give the answer, and follow its input."""
        first = FirstAnswers.after(pair, case, self._of_outputs, self._runtime)
        seconds = self._round(old, current, case)
        if first is None:
            return
        later = first.after_timing(seconds)
        if not later and self._options.max_regression is not None:
            later = LastRound(pair, case, self._runtime, shares_memory=False, timed_seconds=seconds).findings(first)
        self._of_outputs = later if has_fault(later) else [*self._of_outputs, *later]

    def _round(self, old: RemoteSide, current: RemoteSide, case: Case) -> float:
        """Gives the time of one call of today's code."""
        with self._runtime.own_turn(), on_one_core([old, current]) as shares_core:
            may_overlap = self._revisions.may_overlap
            latest = time_round((old, current), case, self._options, self._runtime, shares_core, may_overlap)
            self._rounds.add(latest)
            if has_failed := self._rounds.are_settled and self._rounds.verdict.speedup.fault:
                self._explanations = self._changes(old, current)
        if has_failed:
            self._explanations += old.stored_code()
        return latest.timing.seconds[1]

    def _changes(self, old: RemoteSide, current: RemoteSide) -> list[Finding]:
        timing = self._rounds.verdict.timing
        seconds = timing.seconds[0], timing.seconds[0] / timing.ratio
        with self._diagnosing(self._options.diagnosis_budget) as deadline:
            if not deadline.allows(sum(seconds)):
                return []
            return find_changes((old.profile, current.profile), seconds, self._revisions.relative_path)


def regression(assertion: Assertion, revisions: Revisions, runtime: Runtime) -> Conclusion:
    as_gate = replace(CHECKS[assertion.check], limits=("max_regression",), is_comparison=True)
    new = gated_side(assertion, "current code")
    conclusion = conclude(as_gate, assertion, [new], _Gate(assertion, new, revisions, runtime).find)
    return replace(conclusion, sides=(revisions.old_name, new.name))
