"""``track`` on its own: with no other revision to compare with, it only measures."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from ..findings import Finding
from ..running.inputs import Inputs
from ..running.runtime import Runtime
from ..running.sampling import time_in_pairs
from ..running.side import Side
from ..timing.result import Timing
from .common.check import Case, Check, Conclusion
from .common.concluding import conclude
from .common.two_sides import SAME_AND_FAST

_LONGEST_BUDGET = 1.0


@dataclass(frozen=True)
class Duration(Finding):
    timing: Timing  # of the side against itself, so that it stops on the usual rule of precision


def measure(check: Check, case: Case, runtime: Runtime) -> Conclusion:
    __tracebackhide__ = True
    assert check.candidate
    side = Side("tracked call", check.candidate(case), case.options)

    def find(inputs: Inputs) -> Iterator[Finding]:
        __tracebackhide__ = True
        side.expect_timing()
        side.output(inputs, keep=False)
        if runtime.timing:
            briefly = replace(case.options, budget=min(case.options.budget, _LONGEST_BUDGET))
            yield Duration(time_in_pairs((side, side), inputs, None, briefly, runtime).timing)

    return conclude(check, case, [side], find)


def _run(case: Case, runtime: Runtime) -> Conclusion:
    __tracebackhide__ = True
    return measure(TRACK, case, runtime)


TRACK = Check(
    name="track",
    run=_run,
    purpose=SAME_AND_FAST,
    always_times=True,
    candidate=lambda case: case.callables["fn"],
    only_gates=True,
)
