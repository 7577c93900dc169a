"""The course of a comparison. ``Course.run`` lists every call that a side gets before a failure is diagnosed."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

from ..arrays.cases import Case, arguments_of, cases_in, name_of
from ..arrays.copies import copy_inputs
from ..arrays.randomness import random_state, set_random_state
from ..arrays.runs import OutputMemory, Run
from ..arrays.to_numpy import size_of
from ..equivalence.judge import Score, judge
from ..equivalence.per_output import Refusals, refuse, unknown_changes, unknown_outputs
from ..errors import add_note
from ..findings import Finding, Hint, Limit, Raised, has_fault
from ..inputs.given import Buffers, GivenCase, GivenCases, Start, as_several, case_text
from ..options import Options
from ..running.blame import SideRaisedError
from ..running.broken_device import DeviceBrokenError
from ..running.runtime import CasesTried, Runtime
from ..running.side import Side
from .evidence import with_evidence
from .float64 import confirm_in_float64
from .gradients import about_gradients, refuse_if_no_gradient
from .last_round import last_round
from .later_calls import FirstAnswers, judge_later_calls
from .limits import Speedup, judge_memory, judge_speed, limit_named
from .outputs import OutputComparison, findings_of, refuse_idle_ratio
from .over_cases import CasesCompared, OverCases, holds_alone
from .pair import SidePair
from .strict import strict_breaches
from .varied import Baseline, FailingInput, baselines_of, judge_varied_cases

__tracebackhide__ = True

_NO_BUFFERS: tuple[Buffers, Buffers] = {}, {}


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
        passed = [each for each in self.passed if not (has_own_case and isinstance(each, OutputComparison))]
        # The case whose outputs lie furthest apart is not the one to blame for a later failure.
        passed = [replace(each, name=None) if failure and isinstance(each, CasesCompared) else each for each in passed]
        return [*passed, *failure]


def will_time(options: Options, limit: Limit | None, runtime: Runtime) -> bool:
    return runtime.timing and bool(limit or options.measure)


class Course:
    def __init__(self, pair: SidePair[Side], limit: Limit | None, runtime: Runtime) -> None:
        self.pair, self._limit, self._runtime = pair, limit, runtime
        self._will_time = will_time(pair.options, limit, runtime)
        self._memory_limit = limit_named("max_memory_ratio", pair.options) if runtime.timing else None
        self.random_end = pair.reference.random_start  # This is what the reference's judged calls have left.
        # A failure is about this case, and a bundle holds the other. Either may stand for several.
        self.subject = self.to_replay = Case((), {})
        # The later steps need these of the first case, or of the first that reaches its shares by itself.
        self._example: GivenCase | None = None
        self._is_example_sound = False
        self._reference: Run | None = None
        self._first: FirstAnswers | None = None
        self._baselines: Mapping[str, Baseline] = {}
        self._unfitting: Refusals | None = None  # These keys of per_output have fitted in no case so far.
        self._output_bytes = 0
        self._shares_memory = False
        self._speedup: Speedup | None = None

    def run(self, cases: Case | GivenCases) -> Tally:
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
        if isinstance(cases, GivenCases) and (self._memory_limit or self._will_time):
            cases.keep(speed_option if self._will_time else "max_memory_ratio")
        # Each side is called once for each case, and for outputs of 16 bits once more in float64.
        tally.add(self._compare_each(cases) if isinstance(cases, GivenCases) else self._compare_one(cases))
        for option, is_asked, step in steps:
            if is_asked and tally.failure:
                not_run += filter(None, [option])
            elif is_asked and self._example:
                self._turn_to(cases, is_for_all=step in (self._memory, self._speed))
                tally.add(_caught(step, self.subject))
        tally.failure += [NotRun(tuple(not_run))] if not_run else []
        return tally

    def _start_from(self, start: Start) -> None:
        for side, buffers in zip(self.pair.sides, start.buffers, strict=True):
            side.start_from(start.random or side.random_start, buffers)

    def _turn_to(self, cases: Case | GivenCases, is_for_all: bool) -> None:
        """Limits are about one pass over all cases, and the other steps about the example."""
        if isinstance(cases, GivenCases) and self._example and self._example.start:
            self._start_from(Start(None, _NO_BUFFERS) if is_for_all else self._example.start)
            is_kept = self._will_time or self._memory_limit
            self.to_replay = cases.as_one() if is_kept else as_several([self._example])
            self.subject = self.to_replay if is_for_all else self._example.case

    def _compare_one(self, case: Case) -> list[Finding]:
        self.subject = self.to_replay = case
        return self._compare(GivenCase(None, case), self.pair)[0]

    def _compare_each(self, cases: GivenCases) -> list[Finding]:
        self.pair = replace(self.pair, rules=replace(self.pair.rules, is_among_cases=True))
        pair = replace(self.pair, rules=replace(self.pair.rules, pools_shares=True))
        over, clock, buffers = OverCases(cases.agreed), self._runtime.clock, _NO_BUFFERS
        began, failure = clock.now(), list[Finding]()
        for number, given in enumerate(cases):
            self._runtime.progress(CasesTried(number, cases.total), clock.now() - began)
            start = Start(random_state(self.random_end), buffers)  # The user's generator may have drawn meanwhile.
            start = Start(given.start.random or start.random, given.start.buffers) if given.start else start
            self._start_from(start)
            self.random_end = start.random
            try:
                findings, score = self._compare(given._replace(start=start), pair)
            except (Exception, DeviceBrokenError) as error:
                add_note(
                    error.error if isinstance(error, DeviceBrokenError) else error,
                    f"perfguard: this was on {case_text(given.name)}",
                )
                raise
            has_drawn = any(side.has_drawn for side in pair.sides)
            given = given._replace(start=start if has_drawn else start._replace(random=None))
            if failure := over.add(given, score, findings):
                break
            if score:
                one, other = ({**old, **run.new_buffers} for old, run in zip(start.buffers, score.runs, strict=True))
                buffers = one, other
            if self.random_end:
                set_random_state(self.random_end)
            del given, findings, score  # They may be large, and go before the next case is made.
        if not (failure or cases.are_saved):  # A bundle may lack the case that a key is for.
            refuse(self._unfitting or {})
        findings = [*failure, *map(Hint, (self._unfitting or {}).values())] if failure else over.end()
        if over.failing and over.failing.start:
            self.subject, self.to_replay = over.failing.case, over.to_replay()
            if not failure:
                self._start_from(over.failing.start)
        return findings

    def _compare(self, given: GivenCase, pair: SidePair[Side]) -> tuple[list[Finding], Score | None]:
        try:
            return self._judge(given, pair)
        except SideRaisedError as raised:
            return [Raised(raised.side, raised.error)], None

    def _judge(self, given: GivenCase, pair: SidePair[Side]) -> tuple[list[Finding], Score | None]:
        case, options, clock = given.case, pair.options, self._runtime.clock
        if options.check is False and "dtype" not in options.strict:
            runs = pair.reference.run(case, keep=False), pair.candidate.run(case, keep=False)
        else:
            runs = pair.run(case)
        self.random_end = runs[0].random_end
        findings = list(strict_breaches(pair, runs))
        if options.check is False:
            self._example = self._example or given
            return findings, None
        if options.grad:
            refuse_if_no_gradient(pair.reference, runs[0])
        start = clock.now()
        score = judge(*runs, pair.rules)
        seconds = clock.now() - start + sum(run.seconds for run in runs)
        if options.per_output:
            self._look_at_keys(case, score)
        if given.start and score.is_blind:  # An empty batch, say, is no error if another case has values.
            return findings, score
        if pair.weighs_noise:
            refuse_idle_ratio(score)
        score = with_evidence(pair, case, score)
        of_outputs = [*findings_of(score, case, seconds), *confirm_in_float64(pair, case, score)]
        if options.grad:
            of_outputs += about_gradients(pair.sides, score)
        if score.ok and not self._is_example_sound and ((is_sound := holds_alone(score)) or not self._example):
            self._is_example_sound = is_sound
            self._remember(given, runs, score)
        return [*of_outputs, *findings], score

    def _look_at_keys(self, case: Case, score: Score) -> None:
        """Among cases, a key of per_output has to fit in only one of them."""
        per_output, (one, other) = score.rules.options.per_output, score.runs
        names = (name_of(argument, score.rules.argument_names) for argument in arguments_of(case))
        found = unknown_changes(per_output, [*names, *sorted(one.buffers | other.buffers)])
        if not score.rules.is_among_cases:
            refuse(found)
            return
        found |= unknown_outputs(per_output, [leaf.pair for leaf in score.leaves]) if score.leaves else {}
        self._unfitting = {
            key: text for key, text in found.items() if self._unfitting is None or key in self._unfitting
        }

    def _remember(self, given: GivenCase, runs: tuple[Run, Run], score: Score) -> None:
        self._shares_memory = runs[1].memory.overlaps(runs[0].memory)
        is_needed = self._will_time or self._shares_memory or self.pair.options.vary
        # A generator may go on to change what it has given.
        self._example = given._replace(case=copy_inputs(given.case)) if given.start and is_needed else given
        if self._will_time:
            self._reference = runs[0]._replace(memory=OutputMemory())
        if self._will_time or self._shares_memory:
            self._first = FirstAnswers(score)
        if self.pair.options.vary:
            self._baselines, self._output_bytes = baselines_of(score), size_of(runs[0].output)

    def _memory(self, case: Case) -> list[Finding]:
        return [judge_memory(*self.pair.sides, case, self._memory_limit)] if self._memory_limit else []

    def _speed(self, case: Case) -> list[Finding]:
        self._speedup = judge_speed(self.pair.sides, case, self._limit, self.pair.options, self._runtime)
        return [self._speedup]

    def _seconds_of_a_call(self, speedup: Speedup) -> float:
        return speedup.seconds / len(cases_in(self.to_replay))

    def _later_calls(self, case: Case) -> list[Finding]:
        reference, self._reference = self._reference, None
        if not (reference and self._first and self._speedup):
            return []
        seconds, clock = self._seconds_of_a_call(self._speedup), self._runtime.clock
        findings, self.pair = judge_later_calls(self.pair, case, reference, self._first, seconds, clock)
        return findings

    def _last_round(self, case: Case) -> list[Finding]:
        timed = self._seconds_of_a_call(self._speedup) if self._speedup and self._limit else None
        if self._first is None or not (self._shares_memory or timed is not None):
            return []
        return last_round(self.pair, case, self._first, self._shares_memory, timed, self._runtime.clock)

    def _varied_cases(self, case: Case) -> list[Finding]:
        return judge_varied_cases(self.pair, case, self._baselines, self._output_bytes, self._runtime)


def _caught(step: Callable[[Case], list[Finding]], case: Case) -> list[Finding]:
    try:
        return step(case)
    except SideRaisedError as raised:
        return [Raised(raised.side, raised.error)]
