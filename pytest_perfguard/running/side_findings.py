"""What there is to find out about one side."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from ..backends.compilers import Compilation
from ..backends.onnx_model import OnnxModel
from ..findings import Attachment, Fault, Finding, SideName
from ..wording import error_line


@dataclass(frozen=True)
class Raised(Finding):
    """An exception from the user's code."""

    side: SideName
    error: Exception

    @property
    def fault(self) -> Fault:
        return "error"


@dataclass(frozen=True)
class NarrowedInput(Finding):
    """A library computed with less precision than an input has."""

    side: SideName
    advice: str  # the library's own


@dataclass(frozen=True)
class ExportedModel(Finding):
    role: str
    model: OnnxModel

    @property
    def attachment(self) -> Attachment:
        return Attachment(f"the {self.role}'s ONNX export", f"models/{self.role}-export.onnx", self.model)


@dataclass(frozen=True)
class DeferredWork(Finding):
    """A side returns before its work is done, so the rest was waited for and counted."""

    side: SideName
    where: Literal["output", "background"]


class Recompiling(NamedTuple):
    """A side kept compiling while it was timed."""

    side: SideName
    times: int
    last: Compilation


class SideRaisedError(Exception):
    """Carries a user's exception out of a check."""

    def __init__(self, side: SideName, error: Exception) -> None:
        super().__init__(f"the {side.label} raised {error_line(error)}")
        self.side, self.error = side, error
