"""``compare``: equal outputs, then the speed ratio."""

from ..arrays.cases import Case
from ..arrays.randomness import random_state
from ..backends.runners import names_of
from ..comparison.course import will_time
from ..comparison.gradients import gradient_plans
from ..comparison.pair import SidePair
from ..equivalence.judge import Rules
from ..errors import PerfguardError
from ..running.batching import Batch
from ..running.runtime import Runtime
from ..running.side import Side
from .check import Assertion, Check, Conclusion
from .two_sides import SAME_AND_FAST, compare_sides, strictest_speed_limit

__tracebackhide__ = True


def _guess_batch(case: Case) -> Batch:
    """All arguments along axis 0 or, where their lengths differ, the first alone."""
    number = len(case[0])
    try:
        return Batch(case, [0] * number)
    except PerfguardError:
        return Batch(case, [0 if position == 0 else None for position in range(number)])


def _run(assertion: Assertion, runtime: Runtime) -> Conclusion:
    options, reference, candidate = (
        assertion.options,
        assertion.callables["reference"],
        assertion.callables["candidate"],
    )
    plans = gradient_plans(reference, candidate, options)
    limit = strictest_speed_limit(("min_speedup", "max_slowdown"), options)
    is_timed, start = will_time(options, limit, runtime), random_state()
    one = Side("reference", reference, options, gradients=plans[0], will_be_timed=is_timed, random_start=start)
    other = Side("candidate", candidate, options, gradients=plans[1], will_be_timed=is_timed, random_start=start)
    weighs_noise = assertion.parameters.get("seeks_truth", True)
    rules = Rules(options, (one.name, other.name), names_of(one.runner, other.runner))
    pair = SidePair(one, other, rules, _guess_batch, weighs_noise=weighs_noise)
    return compare_sides(COMPARE, assertion, pair, limit, runtime)


COMPARE = Check(
    name="compare",
    run=_run,
    purpose=SAME_AND_FAST,
    limits=("min_speedup", "max_slowdown", "max_memory_ratio"),
    is_comparison=True,
    candidate=lambda assertion: assertion.callables["candidate"],
)
