"""What goes into a check, and what comes out."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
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
    callables: Mapping[str, Any]  # by parameter name
    args: tuple[Any, ...]
    options: Options
    parameters: Mapping[str, Any] = field(default_factory=dict)  # the check's own, as plain values


@dataclass(frozen=True)
class Runtime:
    """How to run checks, as opposed to what they assert."""

    timing: bool = True
    rerun: bool = True  # after a mismatch, to find its cause and the fewest rows that show it
    clock: Clock = field(default_factory=SystemClock)
    progress: Callable[[float, int, float], None] | None = None  # seconds, pairs, estimate


@dataclass
class Outcome:
    """A ``Result``, with what reports and bundles need besides."""

    inputs: Inputs  # as they were before any call
    verdict: Verdict = "pass"
    failed: bool = False
    message: str = ""
    warnings: list[str] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)  # of the two sides
    backends: list[str] = field(default_factory=list)
    limit: str = ""
    diff: Diff | None = None
    timing: Timing | None = None
    alone: Timing | None = None  # of a call against itself
    new: str | None = None  # why the other revision cannot run the check
    error: Exception | None = None  # what a side raised
    outputs: dict[str, Any] = field(default_factory=dict)  # by role, before ``post``
    compared: tuple[Any, Any] | None = None  # after ``post``
    exports: dict[str, bytes] = field(default_factory=dict)
    smallest: tuple[list[int], Inputs] | None = None  # the fewest rows that still fail

    def fail(self, message: str) -> None:
        self.verdict, self.failed, self.message = "fail", True, message

    @property
    def kind(self) -> str:
        """What went wrong, or "pass"."""
        if self.error is not None:
            return "error"
        return "pass" if not self.failed else "speed" if self.timing else "mismatch"

    def result(self, bundle: Path | None = None) -> Result:
        speedup, interval = (self.timing.ratio, self.timing.interval) if self.timing else (None, None)
        return Result(self.verdict, speedup, interval, self.diff, bundle)
