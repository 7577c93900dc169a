"""The course of a comparison: outputs first, then memory, then speed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ..arrays.cases import Case, is_large
from ..comparison.every_call import FirstAnswers
from ..comparison.last_round import LastRound
from ..comparison.memory import judge_memory
from ..comparison.outputs import OutputComparison, judge_outputs
from ..comparison.speed import judge_speed, least_speedup
from ..comparison.varied_input import Baseline
from ..comparison.vary import FailingInput, judge_varied_inputs
from ..diagnosis.hot_spots import find_hot_spots
from ..diagnosis.operators import find_operator_times
from ..errors import PerfguardError
from ..findings import Finding, Limit, SideName, has_fault
from ..running.pair import SidePair
from ..running.runtime import Runtime
from ..running.side import Side
from ..running.side_findings import SideRaisedError
from .check import Assertion, Check, Conclusion, conclude, limit_named

__tracebackhide__ = True

SAME_AND_FAST = (
    "runs two implementations on the same inputs. It requires the same answer from both and, where it sets a "
    "limit, a certain speed or use of memory."
)


@dataclass(frozen=True)
class ChangedOtherArguments(Finding):
    """Both sides work in place, but not on the same arguments."""

    sides: tuple[SideName, SideName]
    positions: tuple[tuple[int, ...], tuple[int, ...]]


class _Comparison:
    def __init__(self, pair: SidePair[Side], limit: Limit | None, runtime: Runtime) -> None:
        self._pair, self._limit, self._runtime = pair, limit, runtime
        self._will_time = runtime.timing and bool(limit or pair.options.measure)
        self._of_outputs: list[Finding] = []  # a later look at the outputs may replace these
        self._others: list[Finding] = []

    def find(self, case: Case) -> Iterator[Finding]:
        try:
            self._run(case)
        except SideRaisedError:
            yield from (*self._of_outputs, *self._others)
            raise
        yield from (*self._of_outputs, *self._others)

    @property
    def _has_failed(self) -> bool:
        return has_fault([*self._of_outputs, *self._others])

    def _overturned_by(self, findings: list[Finding]) -> bool:
        if has_fault(findings):
            self._of_outputs = findings
            return True
        self._others += findings
        return False

    def _run(self, case: Case) -> None:
        pair, (reference, candidate) = self._pair, self._pair.sides
        if self._will_time:
            reference.expect_timing()
            candidate.expect_timing()
        self._of_outputs = judge_outputs(pair, case, self._runtime)
        if reference.changed and candidate.changed and reference.changed != candidate.changed:
            self._others.append(ChangedOtherArguments(pair.names, (tuple(reference.changed), tuple(candidate.changed))))
        if has_fault(self._of_outputs):
            return
        shares_memory = candidate.output_memory.overlaps(reference.output_memory)
        looks_again = self._will_time or shares_memory
        first = FirstAnswers.after(pair, case, self._of_outputs, self._runtime) if looks_again else None
        if self._runtime.timing and (memory_limit := limit_named("max_memory_ratio", pair.options)):
            self._others.append(judge_memory(reference, candidate, case, memory_limit))
        baseline = self._baseline() if pair.options.vary else None
        timed_seconds = self._judge_speed(case, first) if self._will_time and not has_fault(self._others) else None
        if first and (shares_memory or timed_seconds is not None) and not self._has_failed:
            self._of_outputs = [_without_large_outputs(finding) for finding in self._of_outputs]
            last_round = LastRound(pair, case, self._runtime, shares_memory, timed_seconds)
            if self._overturned_by(last_round.findings(first)):
                self._others = []
        # After timing, since other shapes can leave a compiler with slower code.
        if baseline and not self._has_failed:
            self._of_outputs = [_without_large_outputs(finding) for finding in self._of_outputs]
            if self._overturned_by(judge_varied_inputs(pair, case, baseline, self._runtime)):
                self._others = []

    def _baseline(self) -> Baseline:
        outputs = next(finding.outputs for finding in self._of_outputs if isinstance(finding, OutputComparison))
        assert outputs
        return Baseline.of(outputs[0])

    def _judge_speed(self, case: Case, first: FirstAnswers | None) -> float | None:
        """Return the seconds of one call of the candidate, if it passed a limit."""
        pair = self._pair
        self._of_outputs = [_without_large_outputs(finding) for finding in self._of_outputs]
        speedup = judge_speed(pair.sides, case, self._limit, pair.options, self._runtime)
        timing = speedup.paired.timing
        if first and self._overturned_by(first.after_timing(timing.seconds[1])):
            return None
        self._others.append(speedup)
        if speedup.fault:
            with self._runtime.diagnosing(pair.options.diagnosis_budget) as deadline:
                self._others += find_hot_spots(pair.candidate, case, timing.seconds[1], deadline)
                self._others += find_operator_times(pair.sides, case, timing.seconds, deadline)
            self._of_outputs = [self._with_outputs_again(finding, case) for finding in self._of_outputs]
        return timing.seconds[1] if self._limit and not speedup.fault else None

    def _with_outputs_again(self, finding: Finding, case: Case) -> Finding:
        """For the bundle."""
        if isinstance(finding, OutputComparison) and finding.outputs is None:
            return replace(finding, outputs=self._pair.run(case))
        return finding


def _without_large_outputs(finding: Finding) -> Finding:
    if isinstance(finding, OutputComparison) and is_large(finding.outputs):
        return replace(finding, outputs=None, compared=None)
    return finding


def compare_sides(
    check: Check, assertion: Assertion, pair: SidePair[Side], speed_limits: Sequence[str], runtime: Runtime
) -> Conclusion:
    """Of several limits on speed, the strictest counts."""
    options = assertion.options
    limit = max(filter(None, (limit_named(name, options) for name in speed_limits)), key=least_speedup, default=None)
    if options.check is False and not (limit or options.measure or options.max_memory_ratio or options.strict):
        raise PerfguardError("with check=False and no limit, nothing is asserted. Set a limit, or measure=True.")
    if options.check is False and options.vary:
        raise PerfguardError("vary compares outputs, which check=False switches off. Give vary=False too.")
    conclusion = conclude(check, assertion, pair.sides, _Comparison(pair, limit, runtime).find)
    if (failing := conclusion.find(FailingInput)) is None:
        return conclusion
    args, kwargs = failing.case
    # A replay needs only that input, unless it was the second call that failed.
    options = replace(failing.options, kwargs=kwargs, vary=("values",) if failing.change.name == "again" else False)
    return replace(conclusion, assertion=replace(assertion, args=args, options=options), case=failing.case)
