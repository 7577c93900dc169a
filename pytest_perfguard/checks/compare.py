"""``compare``: equal outputs, then the speed ratio."""

from ..errors import PerfguardError
from ..running.batching import Batch
from ..running.inputs import Inputs
from ..running.pair import SidePair
from ..running.runtime import Runtime
from ..running.side import Side
from .common.check import Case, Check, Conclusion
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
    reference = Side("reference", case.callables["reference"], case.options)
    candidate = Side("candidate", case.callables["candidate"], case.options)
    pair = SidePair(reference, candidate, case.options, _guess_batch)
    return compare_sides(COMPARE, case, pair, ("min_speedup", "max_slowdown"), runtime)


COMPARE = Check(
    name="compare",
    run=_run,
    purpose=SAME_AND_FAST,
    limits=("min_speedup", "max_slowdown", "max_memory_ratio"),
    is_comparison=True,
    candidate=lambda case: case.callables["candidate"],
)
