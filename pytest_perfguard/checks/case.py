"""What goes into a check, and what comes out."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..options import Options
from ..results import Diff, Result, Verdict
from ..timing.blocks import Clock, SystemClock
from ..timing.sampler import Timing

Inputs = tuple[tuple[Any, ...], Mapping[str, Any]]


@dataclass(frozen=True)
class Case:
    check: str
    callables: Mapping[str, Any]  # by parameter name; also whatever else only a pickle can store
    args: tuple[Any, ...]
    options: Options
    parameters: Mapping[str, Any] = field(default_factory=dict)  # the check's own, as plain values


@dataclass(frozen=True)
class Runtime:
    """How to run checks, as opposed to what they assert."""

    timing: bool = True
    rerun: bool = True  # after a mismatch, to find its cause and the fewest rows that show it
    clock: Clock = field(default_factory=SystemClock)
    progress: Callable[[str, float], None] | None = None  # how far it is, and after how many seconds


@dataclass
class Outcome:
    """A ``Result``, with what reports and bundles need besides."""

    inputs: Inputs  # as they were before any call
    verdict: Verdict = "pass"
    kind: str = "pass"  # or what went wrong: "mismatch", "error", "speed", "memory", "compiles"
    message: str = ""
    warnings: list[str] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)  # of the two sides
    backends: list[str] = field(default_factory=list)
    limit: str = ""
    diff: Diff | None = None
    timing: Timing | None = None
    is_comparison: bool = True  # whether the ratio in ``timing`` is a speedup
    found: str = ""  # what else was measured, for the summary
    memory: tuple[int, int] | None = None  # each side's peak, in bytes
    exponent: tuple[float, float, float] | None = None  # the estimate, and its interval
    by_size: list[tuple[float, float]] | None = None  # seconds per call
    compiles: int | None = None
    cold_pass: dict[str, float] | None = None
    best: dict[str, Any] | None = None
    ranking: list[list[str]] | None = None  # rank, setting, time, against the best, note
    replay_as: Case | None = None  # a smaller case that shows the same failure
    profile: bytes | None = None  # in pstats' format
    new: str | None = None  # why the other revision cannot run the check
    error: Exception | None = None  # what a side raised
    outputs: dict[str, Any] = field(default_factory=dict)  # by role, before ``post``
    compared: tuple[Any, Any] | None = None  # after ``post``
    exports: dict[str, bytes] = field(default_factory=dict)
    smallest: tuple[list[int], Inputs] | None = None  # the fewest rows that still fail

    def fail(self, message: str, kind: str) -> None:
        self.verdict, self.kind, self.message = "fail", kind, message

    @property
    def failed(self) -> bool:
        return self.kind != "pass"

    def result(self, bundle: Path | None = None) -> Result:
        result = Result(self.verdict, diff=self.diff, bundle=bundle, compiles=self.compiles, best=self.best)
        if self.exponent:
            return replace(result, exponent=self.exponent[0], interval=self.exponent[1:])
        if self.timing and self.is_comparison:
            return replace(result, speedup=self.timing.ratio, interval=self.timing.interval)
        return result
