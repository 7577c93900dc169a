"""``track`` on its own: with no other revision to compare with, it only measures."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from ..arrays.cases import Case
from ..findings import Finding
from ..running.runtime import Runtime
from ..running.sampling import time_as_it_is
from ..running.side import Side
from ..timing.result import Timing
from .check import Assertion, Check, Conclusion, conclude

__tracebackhide__ = True

_LONGEST_BUDGET = 1.0


@dataclass(frozen=True)
class Duration(Finding):
    timing: Timing  # of the side against itself, so that it stops on the usual rule of precision


def measure(check: Check, assertion: Assertion, runtime: Runtime) -> Conclusion:
    assert check.candidate
    side = Side("tracked call", check.candidate(assertion), assertion.options, will_be_timed=True)

    def find(case: Case) -> Iterator[Finding]:
        side.run(case, keep=False)
        if runtime.timing:
            briefly = replace(assertion.options, budget=min(assertion.options.budget, _LONGEST_BUDGET))
            yield Duration(time_as_it_is((side, side), (case, case), None, briefly, runtime).timing)

    return conclude(check, assertion, [side], find)


def _run(assertion: Assertion, runtime: Runtime) -> Conclusion:
    return measure(TRACK, assertion, runtime)


TRACK = Check(
    name="track",
    run=_run,
    purpose="measures a function, which must give the same answer as at another revision, and take no longer.",
    always_times=True,
    candidate=lambda assertion: assertion.callables["fn"],
    only_gates=True,
)
