"""What every finding shares, and the findings that are only words. Others stand beside the code that finds them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeVar

Fault = Literal["mismatch", "error", "speed", "memory", "compiles", "new"]


class SideName(NamedTuple):
    role: str
    backend: str | None = None

    @property
    def label(self) -> str:
        return f"{self.role} ({self.backend})" if self.backend else self.role


class Limit(NamedTuple):
    """A limit as the user gave it."""

    name: str
    value: float


class Files(dict[str, bytes]):
    """By name."""


class Attachment(NamedTuple):
    """Something for a bundle: the bytes of a file, an ONNX model, or files or named values for a folder."""

    description: str
    path: str
    content: object


@dataclass(frozen=True)
class Finding:
    """One thing that a check found out. Unless it is a ``Remark``, it holds data, which ``report`` puts into words."""

    @property
    def fault(self) -> Fault | None:
        """Why this fails the check, if it does."""
        return None

    @property
    def is_decided(self) -> bool:
        return True

    @property
    def result_fields(self) -> Mapping[str, object]:
        """What this adds to the check's ``Result``."""
        return {}

    @property
    def attachment(self) -> Attachment | None:
        return None


@dataclass(frozen=True)
class Remark(Finding):
    text: str


class Line(Remark):
    """This stands in the check's message."""


class Breach(Line):
    """This is a mismatch that the outputs' values do not show."""

    @property
    def fault(self) -> Fault:
        return "mismatch"


class Hint(Remark):
    """This stands under a mismatch, in the message and in ``Result.diff``."""


class Cause(Hint):
    """This hint explains the mismatch, so nothing searches further."""


class Note(Remark):
    """This stands in the summary and the reports, also for a pass."""


class Doubt(Remark):
    """This becomes a warning."""


@dataclass(frozen=True)
class Raised(Finding):
    """An exception from the user's code."""

    side: SideName
    error: Exception

    @property
    def fault(self) -> Fault:
        return "error"


SomeFinding = TypeVar("SomeFinding", bound=Finding)


def first_of(kind: type[SomeFinding], findings: Iterable[Finding]) -> SomeFinding | None:
    return next((finding for finding in findings if isinstance(finding, kind)), None)


def has_fault(findings: Iterable[Finding]) -> bool:
    return any(finding.fault for finding in findings)
