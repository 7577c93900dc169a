"""``compare``: equal outputs, then the speed ratio."""

from ..arrays.cases import Case
from ..comparison.gradients import gradient_plans
from ..errors import PerfguardError
from ..running.batching import Batch
from ..running.pair import SidePair
from ..running.runtime import Runtime
from ..running.side import Side
from .check import Assertion, Check, Conclusion
from .two_sides import SAME_AND_FAST, compare_sides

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
    pair = SidePair(
        Side("reference", reference, options, gradients=plans[0]),
        Side("candidate", candidate, options, gradients=plans[1]),
        options,
        _guess_batch,
        seeks_truth=assertion.parameters.get("seeks_truth", True),
        gradients=plans[0],
    )
    return compare_sides(COMPARE, assertion, pair, ("min_speedup", "max_slowdown"), runtime)


COMPARE = Check(
    name="compare",
    run=_run,
    purpose=SAME_AND_FAST,
    limits=("min_speedup", "max_slowdown", "max_memory_ratio"),
    is_comparison=True,
    candidate=lambda assertion: assertion.callables["candidate"],
)
