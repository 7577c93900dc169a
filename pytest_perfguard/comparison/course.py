"""The course of a comparison. ``Course.run`` lists every call that a side gets before a failure is diagnosed."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from ..arrays.cases import Case, arguments_of, name_of
from ..arrays.runs import OutputMemory, Run
from ..equivalence.judge import Score, judge
from ..equivalence.per_output import refuse_unknown_changes
from ..findings import Finding, Limit, Raised, has_fault
from ..options import Options
from ..running.blame import SideRaisedError
from ..running.runtime import Runtime
from ..running.side import Side
from .evidence import with_evidence
from .float64 import confirm_in_float64
from .gradients import about_gradients, refuse_if_no_gradient
from .last_round import last_round
from .later_calls import FirstAnswers, judge_later_calls
from .limits import Speedup, judge_memory, judge_speed, limit_named
from .outputs import OutputComparison, findings_of, refuse_idle_ratio
from .pair import SidePair
from .strict import strict_breaches
from .varied import Baseline, FailingInput, baselines_of, judge_varied_cases

__tracebackhide__ = True


@dataclass(frozen=True)
class NotRun(Finding):
    """The user asked for these, but a failure came first."""

    options: tuple[str, ...]


class Tally:
    """The findings so far. The first step that has a fault is the failure, and no step comes after it."""

    def __init__(self) -> None:
        self.passed: list[Finding] = []
        self.failure: list[Finding] = []

    def add(self, findings: Iterable[Finding]) -> None:
        findings = list(findings)
        (self.failure if has_fault(findings) else self.passed).extend(findings)

    def with_failure(self, failure: list[Finding]) -> list[Finding]:
        """A report has the outputs of one case, which is the failing one if there is any."""
        has_own_case = any(isinstance(each, OutputComparison | FailingInput) for each in failure)
        return [*(each for each in self.passed if not (has_own_case and isinstance(each, OutputComparison))), *failure]


def will_time(options: Options, limit: Limit | None, runtime: Runtime) -> bool:
    return runtime.timing and bool(limit or options.measure)


class Course:
    def __init__(self, pair: SidePair[Side], limit: Limit | None, runtime: Runtime) -> None:
        self.pair, self._limit, self._runtime = pair, limit, runtime
        self._will_time = will_time(pair.options, limit, runtime)
        self._memory_limit = limit_named("max_memory_ratio", pair.options) if runtime.timing else None
        self.random_end = pair.reference.random_start  # This is what the reference's judged calls have left.
        # The later steps need these of the first case.
        self._case: Case | None = None
        self._reference: Run | None = None
        self._first: FirstAnswers | None = None
        self._baselines: Mapping[str, Baseline] = {}
        self._shares_memory = False
        self._speedup: Speedup | None = None

    def run(self, cases: Iterable[Case]) -> Tally:
        options, tally, not_run = self.pair.options, Tally(), list[str]()
        speed_option = self._limit.name if self._limit else "measure"
        # Wherever outputs differ, the reference also gets the calls that evidence.py lists.
        steps: list[tuple[str | None, object, Callable[[Case], list[Finding]]]] = [
            # Each side is called once for a profile, and once for each allocator.
            ("max_memory_ratio", self._memory_limit, self._memory),
            # Each side is called in blocks, until the ratio is settled or the budget is spent.
            (speed_option, self._will_time, self._speed),
            # The candidate is called once more, or twice if it is quick.
            (None, self._will_time, self._later_calls),
            # Each side is called once on moved inputs. A stale answer or a cache is then confirmed by more calls.
            (None, True, self._last_round),
            # Each side is called once for each varied case. This is last, as other shapes can slow a compiler's code.
            ("vary", options.vary, self._varied_cases),
        ]
        for case in cases:  # Each side is called once, and for outputs of 16 bits once more in float64.
            tally.add(_caught(self._compare, case))
            if tally.failure:
                break
        for option, is_asked, step in steps:
            if is_asked and tally.failure:
                not_run += filter(None, [option])
            elif is_asked and self._case:
                tally.add(_caught(step, self._case))
        tally.failure += [NotRun(tuple(not_run))] if not_run else []
        return tally

    def _compare(self, case: Case) -> list[Finding]:
        pair, options, clock = self.pair, self.pair.options, self._runtime.clock
        if options.check is False and "dtype" not in options.strict:
            runs = pair.reference.run(case, keep=False), pair.candidate.run(case, keep=False)
        else:
            runs = pair.run(case)
        self.random_end = runs[0].random_end
        findings = list(strict_breaches(pair, runs))
        if options.check is False:
            self._case = self._case or case
            return findings
        if options.grad:
            refuse_if_no_gradient(pair.reference, runs[0])
        if options.per_output:
            names = (name_of(argument, pair.rules.argument_names) for argument in arguments_of(case))
            refuse_unknown_changes(options.per_output, [*names, *sorted(runs[0].buffers | runs[1].buffers)])
        start = clock.now()
        score = judge(*runs, pair.rules)
        seconds = clock.now() - start + sum(run.seconds for run in runs)
        if pair.weighs_noise:
            refuse_idle_ratio(score)
        score = with_evidence(pair, case, score)
        of_outputs = [*findings_of(score, case, seconds), *confirm_in_float64(pair, case, score)]
        if options.grad:
            of_outputs += about_gradients(pair.sides, score)
        if self._case is None and score.ok:
            self._remember(case, runs, score)
        return [*of_outputs, *findings]

    def _remember(self, case: Case, runs: tuple[Run, Run], score: Score) -> None:
        self._case, self._shares_memory = case, runs[1].memory.overlaps(runs[0].memory)
        if self._will_time:
            self._reference = runs[0]._replace(memory=OutputMemory())
        if self._will_time or self._shares_memory:
            self._first = FirstAnswers(score)
        if self.pair.options.vary:
            self._baselines = baselines_of(score)

    def _memory(self, case: Case) -> list[Finding]:
        return [judge_memory(*self.pair.sides, case, self._memory_limit)] if self._memory_limit else []

    def _speed(self, case: Case) -> list[Finding]:
        self._speedup = judge_speed(self.pair.sides, case, self._limit, self.pair.options, self._runtime)
        return [self._speedup]

    def _later_calls(self, case: Case) -> list[Finding]:
        reference, self._reference = self._reference, None
        if not (reference and self._first and self._speedup):
            return []
        seconds, clock = self._speedup.seconds, self._runtime.clock
        findings, self.pair = judge_later_calls(self.pair, case, reference, self._first, seconds, clock)
        return findings

    def _last_round(self, case: Case) -> list[Finding]:
        timed = self._speedup.seconds if self._speedup and self._limit else None
        if self._first is None or not (self._shares_memory or timed is not None):
            return []
        return last_round(self.pair, case, self._first, self._shares_memory, timed, self._runtime.clock)

    def _varied_cases(self, case: Case) -> list[Finding]:
        return judge_varied_cases(self.pair, case, self._baselines, self._runtime)


def _caught(step: Callable[[Case], list[Finding]], case: Case) -> list[Finding]:
    try:
        return step(case)
    except SideRaisedError as raised:
        return [Raised(raised.side, raised.error)]
