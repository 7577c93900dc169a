"""What the gate needs from the processes that run each revision."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Literal, NamedTuple, Protocol

from ...arrays.cases import Case
from ...arrays.randomness import RandomState
from ...arrays.runs import Run
from ...errors import PerfguardError
from ...findings import Finding, SideName
from ...running.any_side import AnySide
from ...running.profiling import Profile
from ...timing.together import Overlapping


class NewCheckError(Exception):
    """The old code cannot run a check that was added or changed since. The text says how it fails."""


class CannotGateError(PerfguardError):
    """One test cannot be gated, and nothing excuses that unless the user waives its gate."""

    def __init__(self, reason: str, advice: str) -> None:
        super().__init__(reason)
        self.reason, self.advice = reason, advice


class Process(NamedTuple):
    """Which process a side is to run in."""

    code: Literal["old", "current"]
    pair: int | None = None  # One of a pair lasts from check to check, and any other is fresh.

    @property
    def hash_seed(self) -> str:
        """Two that are compared share one: neither a set's order nor a dict's collisions must tell them apart."""
        return str(1 + (self.pair or 0))


class FirstCall(NamedTuple):
    case: Case
    keeps_output: bool
    seconds: float  # that today's code took, which tells how long to wait
    random_start: RandomState | None = None


class RemoteSide(AnySide, Overlapping, Protocol):
    first_run: Run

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
    may_overlap: bool  # whether the two may make a call at the same time
    seconds_so_far: float  # that the test has taken in this process

    def sides(self, call: FirstCall, *processes: Process) -> AbstractContextManager[Sequence[RemoteSide]]:
        """Each has made its first call. Raises ``NewCheckError`` or ``CannotGateError`` if one does not get so far."""

    def findings(self) -> list[Finding]: ...

    def relative_path(self, file: str) -> str | None:
        """Where a file of either revision lies in the project. ``None`` for a library's."""
