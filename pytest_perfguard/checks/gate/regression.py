"""The course of the gate: outputs, then speed, then what changed."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from ...arrays.cases import Case, Several, cases_in
from ...arrays.randomness import random_state, set_random_state
from ...arrays.runs import Run
from ...backends.runners import names_of
from ...comparison.course import Tally
from ...comparison.last_round import last_round
from ...comparison.later_calls import FirstAnswers, judge_later_calls
from ...comparison.outputs import findings_of
from ...comparison.over_cases import OverCases, holds_alone
from ...comparison.pair import SidePair
from ...diagnosis.added_time import find_changes
from ...equivalence.judge import Rules, Score
from ...errors import PerfguardError
from ...findings import Finding
from ...inputs.given import GivenCase, given_in
from ...running.any_side import AnySide
from ...running.blame import SideRaisedError
from ...running.runtime import Runtime
from ...running.side import Side
from ..catalog import CHECKS
from ..check import Assertion, Conclusion, conclude
from .findings import NewCheck
from .outputs import judge_against_old, left_out_of, note_changed_outputs
from .revisions import CannotGateError, FirstCall, NewCheckError, Process, RemoteSide, Revisions
from .rounds import Rounds
from .timing import on_one_core, time_round

__tracebackhide__ = True

_PURPOSE = "runs today's code and that of another revision. It requires the same answer from both, in no more time."
_WAIVER = "To waive the gate for this test, give max_regression=None to its check or its perfguard marker."


def gated_side(assertion: Assertion, role: str, will_be_timed: bool = False) -> Side:
    candidate = CHECKS[assertion.check].candidate
    assert candidate is not None
    return Side(role, candidate(assertion), assertion.options, will_be_timed=will_be_timed, random_start=random_state())


class _Gate:
    """Only helpers are timed, since no other process can be given this one's hash seed."""

    def __init__(self, assertion: Assertion, new: Side, revisions: Revisions, runtime: Runtime) -> None:
        self._new, self._options, self._revisions = new, assertion.options, revisions
        self._is_adopted = CHECKS[assertion.check].is_adopted
        self._runtime = runtime
        self._rounds = Rounds(assertion.options.budget)
        self._tally = Tally()
        self._explanations: list[Finding] = []

    def find(self, case: Case) -> Iterator[Finding]:
        revisions, keeps_output = self._revisions, self._options.check is not False
        is_waived = self._options.max_regression is None
        # An adopted test has made the call already, since it needs the result.
        run = Run(None, revisions.seconds_so_far) if self._is_adopted else self._new.run(case, keeps_output)
        try:
            self._run(FirstCall(case, keeps_output, run.seconds, self._new.random_start), run)
        except NewCheckError as error:
            yield NewCheck(revisions.old_name, str(error), revisions.new_checks_fail and not is_waived)
            return
        except CannotGateError as error:
            if not is_waived:
                raise PerfguardError(f"{error.reason}\n{error.advice} {_WAIVER}") from None
            yield NewCheck(revisions.old_name, f"waived by max_regression=None: {error.reason}", is_failure=False)
            return
        except SideRaisedError:
            yield from self._tally.passed
            raise
        of_outputs = self._tally.with_failure(self._tally.failure)
        of_speed = self._rounds.findings() if self._rounds and not self._tally.failure else []
        yield from (*of_outputs, *of_speed, *self._explanations, *revisions.findings())

    def _outputs(self, call: FirstCall, runs: tuple[Run, Run], rules: Rules) -> tuple[Case, Score] | None:
        """Give a case and its score, to which later calls are held."""
        if isinstance(call.case, Several):
            rules = replace(rules, pools_shares=True, is_among_cases=True)
            return self._outputs_of_each(call, given_in(call.case), runs, rules)
        if (score := judge_against_old(runs, rules, call, self._revisions)) is None:
            return None
        left_out = left_out_of(score)
        self._tally.add([*findings_of(score, call.case), *left_out])
        return call.case, score

    def _outputs_of_each(
        self, call: FirstCall, cases: Iterable[GivenCase], runs: tuple[Run, Run], rules: Rules
    ) -> tuple[Case, Score] | None:
        over, example, left_out = OverCases({}), None, list[Finding]()
        for position, given in enumerate(cases):
            score, findings = judge_against_old(runs, rules, call, self._revisions, position), list[Finding]()
            if score:
                rules, left_out = score.rules, left_out_of(score) or left_out
            if score and not score.is_blind:
                findings = findings_of(score, given.case)
                example = example or ((given.case, score) if holds_alone(score) else None)
            if failure := over.add(given, score, findings):
                self._tally.add([*failure, *left_out])
                return None
        self._tally.add([*over.end(), *left_out])
        return example and (example[0], replace(example[1], rules=replace(rules, pools_shares=False)))

    def _run(self, call: FirstCall, run: Run) -> None:
        needs_current = self._runtime.timing or self._is_adopted
        with self._revisions.sides(call, Process("old", 0), *[Process("current", 0)] * needs_current) as sides:
            old, example = sides[0], None
            rules = Rules(self._options, (old.name, self._new.name), names_of(self._new.runner))
            if call.keeps_output and self._is_adopted:
                self._tally.add(note_changed_outputs(rules, (old.first_run.output, sides[1].first_run.output)))
            elif call.keeps_output:
                example = self._outputs(call, (old.first_run, run), rules)
            if self._runtime.timing and not self._tally.failure:
                seconds = self._round(old, sides[1], call.case)
                if example:
                    pair = SidePair[AnySide](old, sides[1], example[1].rules)
                    self._look_again(pair, *example, seconds / len(cases_in(call.case)))
            if self._tally.failure:
                self._explanations = old.stored_code()
                return
        call = call._replace(keeps_output=False)
        while self._rounds and not self._rounds.are_settled:
            number = len(self._rounds)
            with self._revisions.sides(call, Process("old", number), Process("current", number)) as (old, current):
                self._round(old, current, call.case)

    def _look_again(self, pair: SidePair[AnySide], case: Case, score: Score, seconds: float) -> None:
        """What was timed must still give the answer, and follow its input."""
        first, clock = FirstAnswers(score), self._runtime.clock
        later, pair = judge_later_calls(pair, case, score.runs[0], first, seconds, clock)
        self._tally.add(later)
        if not self._tally.failure and self._options.max_regression is not None:
            self._tally.add(last_round(pair, case, first, False, seconds, clock))

    def _round(self, old: RemoteSide, current: RemoteSide, case: Case) -> float:
        """Gives the time of one call of today's code."""
        with self._runtime.own_turn(), on_one_core([old, current]) as shares_core:
            may_overlap = self._revisions.may_overlap
            latest = time_round((old, current), case, self._options, self._runtime, shares_core, may_overlap)
            self._rounds.add(latest)
            if has_failed := self._rounds.are_settled and self._rounds.verdict.speedup.fault:
                self._explanations = self._changes(old, current) if latest.speedup.paired.is_measurable else []
        if has_failed:
            self._explanations += old.stored_code()
        return latest.timing.seconds[1]

    def _changes(self, old: RemoteSide, current: RemoteSide) -> list[Finding]:
        timing = self._rounds.verdict.timing
        seconds = timing.seconds[0], timing.seconds[0] / timing.ratio
        with self._runtime.diagnosing(self._options.diagnosis_budget) as deadline:
            if not deadline.allows(sum(seconds)):
                return []
            return find_changes((old.profile, current.profile), seconds, self._revisions.relative_path)


def regression(assertion: Assertion, revisions: Revisions, runtime: Runtime) -> Conclusion:
    as_gate = replace(CHECKS[assertion.check], limits=("max_regression",), is_comparison=True, purpose=_PURPOSE)
    new = gated_side(assertion, "current code")
    try:
        conclusion = conclude(as_gate, assertion, [new], _Gate(assertion, new, revisions, runtime).find)
    finally:
        if new.random_start:  # The rest of the test draws the same with and without a gate.
            set_random_state(new.random_start)
    return replace(conclusion, sides=(revisions.old_name, new.name))
