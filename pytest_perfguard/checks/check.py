"""What a check is, what goes into it, and what comes out."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ..arrays.cases import Case, Several, as_given
from ..arrays.randomness import RandomState
from ..backends.onnx_model import OnnxModel
from ..backends.state import limit_threads
from ..comparison.limits import limit_named
from ..findings import Attachment, Fault, Finding, Limit, Raised, SideName, SomeFinding, first_of, has_fault
from ..inputs.given import GivenCases
from ..options import Options
from ..results import Result, Verdict
from ..running.blame import SideRaisedError
from ..running.broken_device import BrokenDevice, DeviceBrokenError, is_broken
from ..running.recorded import RecordedSide
from ..running.runtime import Runtime
from ..running.side import Side

__tracebackhide__ = True


@dataclass(frozen=True)
class Assertion:
    """One call of a check, as the user made it."""

    check: str
    callables: Mapping[str, Any]  # by parameter name; also whatever else only a pickle can store
    args: tuple[Any, ...]
    options: Options
    parameters: Mapping[str, Any] = field(default_factory=dict)  # the check's own, as plain values
    cases: GivenCases | None = None  # These take the place of ``args``, and already hold the keywords.

    @property
    def case(self) -> Case:
        """All of its inputs, which reads all cases."""
        return self.cases.as_one() if self.cases else Case(self.args, dict(self.options.kwargs))

    def with_case(self, case: Case) -> "Assertion":
        if isinstance(case, Several):
            return replace(self, args=(), options=replace(self.options, kwargs={}), cases=GivenCases.saved(case))
        return replace(self, args=case.args, options=replace(self.options, kwargs=case.kwargs), cases=None)


@dataclass(frozen=True)
class Conclusion:
    assertion: Assertion  # what a bundle replays: the check's own, or a smaller one that shows the same failure
    case: Case  # as they were before any call
    sides: tuple[SideName, ...]
    backends: tuple[str, ...]
    limits: tuple[Limit, ...]
    is_comparison: bool
    findings: tuple[Finding, ...]
    purpose: str

    @property
    def fault(self) -> Fault | None:
        return next((finding.fault for finding in self.findings if finding.fault), None)

    @property
    def verdict(self) -> Verdict:
        """An undecided finding can be a fault too, under ``on_inconclusive``."""
        if any(finding.fault and finding.is_decided for finding in self.findings):
            return "fail"
        return "pass" if all(finding.is_decided for finding in self.findings) else "inconclusive"

    @property
    def result(self) -> Result:
        fields: dict[str, Any] = {name: value for each in self.findings for name, value in each.result_fields.items()}
        return Result(self.verdict, **fields)

    def find(self, kind: type[SomeFinding]) -> SomeFinding | None:
        return first_of(kind, self.findings)


@dataclass(frozen=True)
class Check:
    """All that the rest of the package knows about a check."""

    name: str
    run: Callable[[Assertion, Runtime], Conclusion]
    purpose: str  # ends the sentence "The test ...", on a failure's page
    limits: tuple[str, ...] = ()
    is_comparison: bool = False  # it asserts something even with no limit
    always_times: bool = False
    candidate: Callable[[Assertion], object] | None = None  # gives the side that is also gated against another revision
    only_gates: bool = False  # against another revision, that gate takes its place
    is_adopted: bool = False  # written for another tool: only its time is judged, and it gives no warnings
    bundled_as: str | None = None  # the other check that its bundle may be of

    @property
    def accepted_limits(self) -> tuple[str, ...]:
        return (*self.limits, "max_regression") if self.candidate else self.limits

    def limits_in(self, options: Options) -> tuple[Limit, ...]:
        return tuple(limit for name in self.limits if (limit := limit_named(name, options)))


@dataclass(frozen=True)
class ExportedModel(Finding):
    role: str
    model: OnnxModel

    @property
    def attachment(self) -> Attachment:
        return Attachment(f"the {self.role}'s ONNX export", f"models/{self.role}-export.onnx", self.model)


@dataclass(frozen=True)
class RandomStart(Finding):
    """A side drew from the global random state, so a replay has to begin where the check did."""

    state: RandomState

    @property
    def attachment(self) -> Attachment:
        return Attachment("the random state", "random", self.state.by_library)


@dataclass(frozen=True)
class Marked(Finding):
    """A side is not simply the user's own callable."""

    text: str


def _about_sides(sides: Sequence[Side], has_failed: bool) -> Iterator[Finding]:
    if has_failed and (start := next((side.random_start for side in sides if side.has_drawn), None)):
        yield RandomStart(start)
    for side in sides[-2:]:  # scaling has one for each size
        yield from side.findings()
        if isinstance(side, RecordedSide):
            yield Marked(side.name.role)
        elif side.adapter and side.adapter.conversions:
            yield Marked(f"adapted {side.name.role}")
        if exported := side.runner.exported():
            yield ExportedModel("candidate" if side is sides[-1] else "reference", exported)


def conclude(
    check: Check, assertion: Assertion, sides: Sequence[Side], find: Callable[[Case], Iterable[Finding]]
) -> Conclusion:
    """Run ``find`` on a copy of the inputs, and close the sides. An exception from a side is the last finding."""
    case = assertion.case if assertion.cases else as_given(assertion.case)  # Cases that are kept are copies.
    findings = []
    try:
        with limit_threads(assertion.options.threads):
            for finding in find(case):
                findings.append(finding)  # one by one, so that those before an exception stay
    except SideRaisedError as raised:
        findings.append(Raised(raised.side, raised.error))
    except DeviceBrokenError as broken:
        findings += broken.findings
        if broken.case and check.name == "compare":  # The sides of other checks get parts of their inputs.
            case = broken.case
    except RuntimeError as error:
        if isinstance(error.__cause__, StopIteration):  # It may come from post=. Python lets none out of a generator.
            raise error.__cause__ from None
        raise
    finally:
        for side in sides:
            side.close()
    if has_fault(findings) and not first_of(BrokenDevice, findings) and is_broken():  # Diagnosis may have done it.
        findings.append(BrokenDevice())
    return Conclusion(
        assertion,
        case,
        sides=tuple(side.name for side in sides),
        backends=tuple(side.name.backend for side in sides if side.name.backend),
        limits=check.limits_in(assertion.options),
        is_comparison=check.is_comparison,
        findings=(*findings, *_about_sides(sides, has_fault(findings))),
        purpose=check.purpose,
    )
