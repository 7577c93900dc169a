"""What ``compare`` and ``batch_vs_loop`` share: the course, then the diagnosis of a failure, then its replay."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..arrays.cases import Case
from ..arrays.randomness import set_random_state
from ..comparison.course import Course
from ..comparison.limits import least_speedup, limit_named
from ..comparison.over_cases import CasesCompared
from ..comparison.pair import SidePair
from ..comparison.varied import FailingInput, VariedCase, attempt
from ..diagnosis.causes import RunAgain
from ..diagnosis.entry import diagnosed
from ..equivalence.judge import Leeway
from ..errors import PerfguardError
from ..findings import Finding, Limit, Raised, SideName
from ..options import Options
from ..running.broken_device import BrokenDevice
from ..running.runtime import Runtime
from ..running.side import Side
from .check import Assertion, Check, Conclusion, conclude

__tracebackhide__ = True

VARIED = "varied"  # In a bundle's parameters, this says that its case is a varied one, and how to judge it.


def strictest_speed_limit(names: Sequence[str], options: Options) -> Limit | None:
    return max(filter(None, (limit_named(name, options) for name in names)), key=least_speedup, default=None)


def _refuse_if_idle(options: Options, limit: Limit | None) -> None:
    if options.check is False and not (limit or options.measure or options.max_memory_ratio or options.strict):
        raise PerfguardError("with check=False and no limit, nothing is asserted. Set a limit, or measure=True.")
    if options.constrain and not options.vary:
        raise PerfguardError("constrain= is for varied inputs, and there are none. Give vary=True too.")
    if options.check is False and options.vary:
        raise PerfguardError("vary compares outputs, which check=False switches off. Give vary=False too.")


def _replay_varied(pair: SidePair[Side], case: Case, stored: Mapping[str, Any], runtime: Runtime) -> list[Finding]:
    """Judge the case as it was judged when it failed. The user's limits were meant for another one."""
    leeway = {name: Leeway(*values) for name, *values in stored["leeway"]}
    for _ in range(2):  # It may have been the second call that failed.
        found = attempt(pair, VariedCase(case, stored["words"], leeway, mask_at=stored.get("mask_at")), runtime.clock)
        if found.dropped:
            raise PerfguardError("the reference now refuses the saved input, or has no stable answer to it.")
        if found.findings:
            return found.findings
    return []


@dataclass(frozen=True)
class StateNotStored(Finding):
    """A bundle holds these sides as they are after the check, and not as they were before the failing case."""

    sides: tuple[SideName, ...]


def _state_not_stored(conclusion: Conclusion, pair: SidePair[Side]) -> list[Finding]:
    """Diagnosis has run the sides again, which shows whether they have state that matters."""
    cases = conclusion.find(CasesCompared)
    if not (cases and cases.has_failed and cases.compared > 1):
        return []
    again = conclusion.find(RunAgain)
    sides = again.unstable if again else tuple(side.name for side in pair.sides if not side.runner.is_a_model)
    return [StateNotStored(sides)] if sides else []


def compare_sides(
    check: Check, assertion: Assertion, pair: SidePair[Side], limit: Limit | None, runtime: Runtime
) -> Conclusion:
    _refuse_if_idle(assertion.options, limit)

    course = Course(pair, limit, runtime)

    def find(case: Case) -> list[Finding]:
        if stored := assertion.parameters.get(VARIED):
            return diagnosed(pair, case, _replay_varied(pair, case, stored, runtime), runtime)
        tally = course.run(assertion.cases or case)
        return tally.with_failure(diagnosed(course.pair, course.subject, tally.failure, runtime))

    try:
        # The course reads the cases itself, one at a time.
        conclusion = conclude(check, replace(assertion, cases=None), pair.sides, find)
    finally:
        if course.random_end:
            set_random_state(course.random_end)
    if assertion.cases and not (conclusion.find(Raised) and conclusion.find(BrokenDevice)):
        findings = (*conclusion.findings, *_state_not_stored(conclusion, pair))
        conclusion = replace(conclusion, case=course.to_replay, findings=findings)
    if (failing := conclusion.find(FailingInput)) is None:
        return conclusion
    case, words, leeway, _, mask_at = failing.varied
    stored = {"words": words, "leeway": [[name, *values] for name, values in leeway.items()], "mask_at": mask_at}
    replayed = replace(assertion.with_case(case), parameters={**assertion.parameters, VARIED: stored})
    return replace(conclusion, assertion=replayed, case=case)
