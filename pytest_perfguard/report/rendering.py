"""What one finding adds to the messages, the reports and the ``Result``."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypedDict

from ..findings import Finding, Limit
from ..results import Diff
from .records import Figures


class ResultFields(TypedDict, total=False):
    speedup: float
    interval: tuple[float, float]
    diff: Diff | None
    exponent: float
    compiles: int | None
    best: Mapping[str, Any]
    error_ratio: float
    layer: str | None


@dataclass(frozen=True)
class Rendering:
    lines: Sequence[str] = ()  # of the message, whose first line is its headline
    circumstance: str = ""  # This ends that headline.
    error_notes: Sequence[str] = ()  # If a side raised, these are added to its exception.
    hints: Sequence[str] = ()  # on a mismatch: lines of the message, and of ``Result.diff``
    warnings: Sequence[str] = ()
    notes: Sequence[str] = ()  # for the summary and the reports, and a failure's message
    measured: Sequence[str] = ()  # for the summary's column of that name
    figures: Figures = field(default_factory=lambda: Figures())
    result: ResultFields = field(default_factory=lambda: ResultFields())


@functools.singledispatch
def render(finding: Finding) -> Rendering:
    raise NotImplementedError(f"{type(finding).__name__} has no rendering in report/findings")


def limit_text(limit: Limit) -> str:
    return f"{limit.name}={limit.value:g}"


def indented(lines: Iterable[str]) -> str:
    """A headline, with the other lines under it."""
    return "\n  ".join(lines)
