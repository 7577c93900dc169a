"""The course of the gate: outputs, then speed, then what changed."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ...diagnosis.added_time import find_changes
from ...errors import PerfguardError
from ...findings import Finding, has_fault
from ...running.inputs import Inputs
from ...running.pair import SidePair, no_rows
from ...running.runtime import Runtime
from ...running.side import AnySide, Side
from ...running.side_findings import SideRaisedError
from ..catalog import CHECKS
from ..common.check import Case, Conclusion, limit_named
from ..common.concluding import conclude
from ..common.every_call import FirstAnswers
from ..common.speed import judge_speed
from .conditions import on_one_core, shared_runtime
from .findings import NewCheck
from .outputs import judge_against_old, note_changed_outputs
from .revisions import CannotRunThereError, FirstCall, Process, RemoteSide, Revisions
from .rounds import Rounds


def gated_side(case: Case, role: str) -> Side:
    candidate = CHECKS[case.check].candidate
    assert candidate is not None
    return Side(role, candidate(case), case.options)


class _Gate:
    def __init__(self, case: Case, new: Side, revisions: Revisions, runtime: Runtime) -> None:
        self._new, self._options, self._revisions = new, case.options, revisions
        self._is_adopted = CHECKS[case.check].is_adopted
        self._runtime, self._diagnosing = replace(runtime, rerun=False), runtime.diagnosing
        self._rounds = Rounds(case.options.budget)
        self._old_has_run = False
        self._of_outputs: list[Finding] = []
        self._of_speed: list[Finding] = []
        self._explanations: list[Finding] = []

    def find(self, inputs: Inputs) -> Iterator[Finding]:
        __tracebackhide__ = True
        revisions, keeps_output = self._revisions, self._options.check is not False
        self._new.expect_timing()
        output = self._new.output(inputs, keeps_output)
        call = FirstCall(inputs, keeps_output, self._new.last_call_seconds)
        try:
            self._run(call, output)
        except CannotRunThereError as error:
            if self._old_has_run:
                raise PerfguardError(
                    f"the {revisions.old_name.role} ran this check once, but not in a second process: {error}. "
                    "The test must run on its own, and beside a copy of itself."
                ) from None
            revisions.refuse_if_not_new(call, str(error))
            yield NewCheck(revisions.old_name, str(error), revisions.new_checks_fail)
            return
        except SideRaisedError:
            yield from (finding for finding in self._of_outputs if not finding.fault)
            raise
        yield from (*self._of_outputs, *self._of_speed, *self._explanations, *revisions.findings())

    def _run(self, call: FirstCall, output: object) -> None:
        __tracebackhide__ = True
        with self._revisions.sides(call, Process("old", 0)) as (old,):
            self._old_has_run = True
            self._first_round(old, call, output)
            if has_fault(self._of_outputs):
                self._explanations = old.stored_code()
                return
        call = call._replace(keeps_output=False)
        while self._rounds and not self._rounds.are_settled:
            number = len(self._rounds)
            with self._revisions.sides(call, Process("old", number), Process("current", number)) as (old, current):
                self._later_round(old, current, call.inputs)
        if self._rounds:
            self._of_speed = [self._rounds.verdict, self._rounds.summary()]

    def _first_round(self, old: RemoteSide, call: FirstCall, output: object) -> None:
        """Today's code runs in this process, which has it ready."""
        __tracebackhide__ = True
        pair, outputs = SidePair[AnySide](old, self._new, self._options, no_rows), (old.first_output, output)
        if call.keeps_output and self._is_adopted:
            self._of_outputs = note_changed_outputs(pair, outputs)
        elif call.keeps_output:
            self._of_outputs = judge_against_old(pair, outputs, call, self._revisions, self._runtime)
        if has_fault(self._of_outputs) or not self._runtime.timing:
            return
        first = FirstAnswers.after(pair, call.inputs, self._of_outputs, self._runtime)
        self._new.before_block = old.ping  # each of the old side's blocks follows a switch of processes too
        with self._runtime.own_turn(), on_one_core([old], self._new, call.inputs) as shares_core:
            self._time(pair.sides, [old], call.inputs, shares_core)
        later = first.after_timing(call.seconds) if first else []
        self._of_outputs = later if has_fault(later) else [*self._of_outputs, *later]

    def _later_round(self, old: RemoteSide, current: RemoteSide, inputs: Inputs) -> None:
        __tracebackhide__ = True
        with self._runtime.own_turn(), on_one_core([old, current], None, inputs) as shares_core:
            self._time((old, current), [old, current], inputs, shares_core)
            if not (self._rounds.are_settled and self._rounds.verdict.fault):
                return
            timing = self._rounds.verdict.paired.timing
            seconds = timing.seconds[0], timing.seconds[0] / timing.ratio
            with self._diagnosing(self._options.diagnosis_budget) as deadline:
                if deadline.allows(sum(seconds)):
                    profiles = old.profile, current.profile
                    self._explanations = find_changes(profiles, seconds, self._revisions.relative_path)
        self._explanations += old.stored_code()

    def _time(
        self, sides: tuple[AnySide, AnySide], remotes: Sequence[RemoteSide], inputs: Inputs, shares_core: bool
    ) -> None:
        __tracebackhide__ = True
        limit, runtime = limit_named("max_regression", self._options), shared_runtime(self._runtime, remotes)
        self._rounds.add(judge_speed(sides, inputs, limit, self._options, runtime), shares_core)


def regression(case: Case, revisions: Revisions, runtime: Runtime) -> Conclusion:
    __tracebackhide__ = True
    as_gate = replace(CHECKS[case.check], limits=("max_regression",), is_comparison=True)
    new = gated_side(case, "current code")
    conclusion = conclude(as_gate, case, [new], _Gate(case, new, revisions, runtime).find)
    return replace(conclusion, sides=(revisions.old_name, new.name))
