"""``compare``: equal outputs, then the speed ratio."""

from ..errors import PerfguardError
from ..running.batching import Batch
from ..running.inputs import Inputs
from ..running.pair import SidePair
from ..running.runtime import Runtime
from ..running.side import Side
from .common.check import Case, Check, Conclusion
from .common.gradients import gradient_plans
from .common.two_sides import SAME_AND_FAST, compare_sides


def _guess_batch(inputs: Inputs) -> Batch:
    """All arguments along axis 0 or, where their lengths differ, the first alone."""
    number = len(inputs[0])
    try:
        return Batch(inputs, [0] * number)
    except PerfguardError:
        return Batch(inputs, [0 if position == 0 else None for position in range(number)])


def _run(case: Case, runtime: Runtime) -> Conclusion:
    __tracebackhide__ = True
    options, reference, candidate = case.options, case.callables["reference"], case.callables["candidate"]
    plans = gradient_plans(reference, candidate, options)
    pair = SidePair(
        Side("reference", reference, options, gradients=plans[0]),
        Side("candidate", candidate, options, gradients=plans[1]),
        options,
        _guess_batch,
        seeks_truth=case.parameters.get("seeks_truth", True),
        gradients=plans[0],
    )
    return compare_sides(COMPARE, case, pair, ("min_speedup", "max_slowdown"), runtime)


COMPARE = Check(
    name="compare",
    run=_run,
    purpose=SAME_AND_FAST,
    limits=("min_speedup", "max_slowdown", "max_memory_ratio"),
    is_comparison=True,
    candidate=lambda case: case.callables["candidate"],
)
