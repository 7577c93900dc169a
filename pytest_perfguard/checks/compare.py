"""``compare``: equal outputs, then the speed ratio."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..arrays.cases import Case
from ..arrays.randomness import random_state
from ..backends.runners import names_of
from ..comparison.course import will_time
from ..comparison.gradients import gradient_plans
from ..comparison.pair import SidePair
from ..equivalence.judge import Rules
from ..errors import PerfguardError
from ..findings import Note
from ..inputs.given import GivenCase, GivenCases
from ..running.batching import Batch
from ..running.differentiating import GradientPlan
from ..running.recorded import RecordedSide, Recording
from ..running.runtime import Runtime
from ..running.side import Side
from .check import Assertion, Check, Conclusion
from .two_sides import compare_sides, strictest_speed_limit

__tracebackhide__ = True

_SPEED_LIMITS = "min_speedup", "max_slowdown"


def _guess_batch(case: Case) -> Batch:
    """All arguments along axis 0 or, where their lengths differ, the first alone."""
    number = len(case[0])
    try:
        return Batch(case, [0] * number)
    except PerfguardError:
        return Batch(case, [0 if position == 0 else None for position in range(number)])


def _compare(assertion: Assertion, one: Side, plan: GradientPlan, names: Sequence[str], runtime: Runtime) -> Conclusion:
    options, candidate = assertion.options, assertion.callables["candidate"]
    limit = strictest_speed_limit(_SPEED_LIMITS, options)
    is_timed, start = will_time(options, limit, runtime), random_state()
    other = Side("candidate", candidate, options, gradients=plan, will_be_timed=is_timed, random_start=start)
    one.start_from(start, {})
    weighs_noise = assertion.parameters.get("seeks_truth", True)
    rules = Rules(options, (one.name, other.name), names or names_of(other.runner))
    pair = SidePair(one, other, rules, _guess_batch, weighs_noise=weighs_noise)
    return compare_sides(COMPARE, assertion, pair, limit, runtime)


def _followed(cases: GivenCases, side: RecordedSide, recording: Recording) -> Iterator[GivenCase]:
    for given in cases:
        yield given._replace(case=side.turn_to(given.name, given.case))
        side.leave_case()
        del given  # It may be large, and goes before the next one is made.
    recording.end()


def _against_recording(assertion: Assertion, recording: Recording, runtime: Runtime) -> Conclusion:
    plans = gradient_plans(recording, assertion.callables["candidate"], assertion.options)
    side, names = RecordedSide(recording, assertion.options, plans[0]), recording.original.argument_names
    if assertion.cases is None:
        assertion = assertion.with_case(side.turn_to(None, assertion.case))
        recording.end()
        return _compare(assertion, side, plans[1], names, runtime)
    unread = _followed(assertion.cases, side, recording)

    def record_the_rest() -> None:
        for _ in unread if recording.is_being_made else ():
            pass

    try:
        conclusion = _compare(replace(assertion, cases=assertion.cases.through(unread)), side, plans[1], names, runtime)
    except Exception:
        record_the_rest()
        raise
    record_the_rest()
    return conclusion


def _run(assertion: Assertion, runtime: Runtime) -> Conclusion:
    options, reference = assertion.options, assertion.callables["reference"]
    if isinstance(reference, Recording):
        conclusion = _against_recording(replace(assertion, options=replace(options, measure=False)), reference, runtime)
        untimed = [Note("measure=True has timed nothing, since the reference is a recording")] * options.measure
        return replace(conclusion, findings=(*conclusion.findings, *untimed))
    plans = gradient_plans(reference, assertion.callables["candidate"], options)
    is_timed = will_time(options, strictest_speed_limit(_SPEED_LIMITS, options), runtime)
    side = Side("reference", reference, options, gradients=plans[0], will_be_timed=is_timed)
    return _compare(assertion, side, plans[1], names_of(side.runner), runtime)


COMPARE = Check(
    name="compare",
    run=_run,
    purpose="runs two implementations on the same inputs. It requires the same answer from both and, where it sets a "
    "limit, a certain speed or use of memory.",
    limits=(*_SPEED_LIMITS, "max_memory_ratio"),
    is_comparison=True,
    candidate=lambda assertion: assertion.callables["candidate"],
)
