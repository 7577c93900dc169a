"""What one finding adds to the messages and the reports."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from ..findings import Doubt, Finding, Hint, Limit, Note, Remark
from .records import Figures


@dataclass(frozen=True)
class Rendering:
    lines: Sequence[str] = ()  # of the message, whose first line is its headline
    circumstance: str = ""  # This ends that headline.
    error_notes: Sequence[str] = ()  # If a side raised, these are added to its exception.
    hints: Sequence[str] = ()  # on a mismatch: lines of the message, and of ``Result.diff``
    warnings: Sequence[str] = ()
    notes: Sequence[str] = ()  # for the summary and the reports, and a failure's message
    measured: Sequence[str] = ()  # for the summary's column of that name
    judged: Mapping[str, str] = field(default_factory=dict)  # This is the figure for each limit, by the limit's name.
    marks: Sequence[str] = ()
    figures: Figures = field(default_factory=lambda: Figures())


@functools.singledispatch
def render(finding: Finding) -> Rendering:
    raise NotImplementedError(f"{type(finding).__name__} has no rendering in report/findings")


@render.register
def _remark(remark: Remark) -> Rendering:
    if isinstance(remark, Hint):
        return Rendering(hints=[remark.text])
    if isinstance(remark, Note):
        return Rendering(notes=[remark.text])
    return Rendering(warnings=[remark.text]) if isinstance(remark, Doubt) else Rendering(remark.text.splitlines())


def limit_text(limit: Limit) -> str:
    return f"{limit.name}={limit.value:g}"


def indented(lines: Iterable[str]) -> str:
    """A headline, with the other lines under it."""
    return "\n  ".join(lines)
