"""What a check is, what goes into it, and what comes out."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from ...findings import Fault, Finding, Limit, SideName
from ...options import Options
from ...results import Verdict
from ...running.inputs import Inputs
from ...running.runtime import Runtime

Kind = TypeVar("Kind", bound=Finding)


@dataclass(frozen=True)
class Case:
    check: str
    callables: Mapping[str, Any]  # by parameter name; also whatever else only a pickle can store
    args: tuple[Any, ...]
    options: Options
    parameters: Mapping[str, Any] = field(default_factory=dict)  # the check's own, as plain values


@dataclass(frozen=True)
class Conclusion:
    case: Case  # what a bundle replays: the check's own, or a smaller one that shows the same failure
    inputs: Inputs  # as they were before any call
    sides: tuple[SideName, ...]
    backends: tuple[str, ...]
    limits: tuple[Limit, ...]
    is_comparison: bool
    findings: tuple[Finding, ...]

    @property
    def fault(self) -> Fault | None:
        return next((finding.fault for finding in self.findings if finding.fault), None)

    @property
    def verdict(self) -> Verdict:
        """An undecided finding can be a fault too, under ``on_inconclusive``."""
        if any(finding.fault and finding.is_decided for finding in self.findings):
            return "fail"
        return "pass" if all(finding.is_decided for finding in self.findings) else "inconclusive"

    def find(self, kind: type[Kind]) -> Kind | None:
        return next((finding for finding in self.findings if isinstance(finding, kind)), None)


@dataclass(frozen=True)
class Check:
    """All that the rest of the package knows about a check."""

    name: str
    run: Callable[[Case, Runtime], Conclusion]
    purpose: str  # ends the sentence "The test ...", on a failure's page
    limits: tuple[str, ...] = ()
    is_comparison: bool = False  # it asserts something even with no limit
    always_times: bool = False
    candidate: Callable[[Case], object] | None = None  # gives the side that is also gated against another revision
    only_gates: bool = False  # against another revision, that gate takes its place
    is_adopted: bool = False  # written for another tool: only its time is judged, and it gives no warnings
    bundled_as: str | None = None  # the other check that its bundle may be of

    @property
    def accepted_limits(self) -> tuple[str, ...]:
        return (*self.limits, "max_regression") if self.candidate else self.limits

    def limits_in(self, options: Options) -> tuple[Limit, ...]:
        return tuple(limit for name in self.limits if (limit := limit_named(name, options)))


def limit_named(name: str, options: Options) -> Limit | None:
    value = getattr(options, name)
    return None if value is None else Limit(name, value)
