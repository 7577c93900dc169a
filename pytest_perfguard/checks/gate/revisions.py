"""What the gate needs from the processes that run each revision."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal, NamedTuple, Protocol

from ...findings import Finding, SideName
from ...running.inputs import Inputs
from ...running.profiling import Profile
from ...running.side import AnySide


class CannotRunThereError(Exception):
    """The old code does not get through today's test to the end of its first call."""


class Unreadable(NamedTuple):
    """In place of an output that could not be brought into this process."""

    why: str


class Process(NamedTuple):
    """Which process a side is to run in."""

    code: Literal["old", "current"]
    number: int | None = None  # one with a number lasts from check to check; one without is fresh


class FirstCall(NamedTuple):
    inputs: Inputs
    keeps_output: bool
    seconds: float  # that today's code took, which tells how long to wait


class RemoteSide(AnySide, Protocol):
    first_output: Any

    def ping(self) -> None: ...

    def rest(self) -> bool: ...

    def cores(self) -> set[int]:
        """Those that it can be pinned to."""

    def pinned(self, core: int) -> AbstractContextManager[None]: ...

    def profile(self, seconds: float) -> Profile: ...

    def stored_code(self) -> list[Finding]:
        """The side as a bundle would hold it."""


class Revisions(Protocol):
    """Runs the current check's candidate in other processes."""

    old_name: SideName
    new_checks_fail: bool

    def sides(self, call: FirstCall, *processes: Process) -> AbstractContextManager[Sequence[RemoteSide]]:
        """Each has made its first call. Trouble after that is a ``PerfguardError``."""

    def refuse_if_not_new(self, call: FirstCall, reason: str) -> None:
        """Raise if it is not the old code's doing that it cannot run."""

    def findings(self) -> list[Finding]: ...

    def relative_path(self, file: str) -> str | None:
        """Where a file of either revision lies in the project. ``None`` for a library's."""
