"""What only the gate finds."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ...findings import Fault, Finding, SideName


@dataclass(frozen=True)
class NewCheck(Finding):
    side: SideName
    reason: str  # why that side cannot run it
    is_failure: bool

    @property
    def fault(self) -> Fault | None:
        return "new" if self.is_failure else None

    @property
    def is_decided(self) -> bool:
        return self.is_failure


@dataclass(frozen=True)
class LeftOut(Finding):
    """Leaves of the output that were not compared."""

    side: SideName
    varying: tuple[str, ...]  # Even two runs of the old code differ in these.
    unreadable: Mapping[str, str]  # These cannot be brought into this process, each for its reason.


@dataclass(frozen=True)
class TimedTogether(Finding):
    """Both sides made each call at the same time, and their CPU times were compared."""


@dataclass(frozen=True)
class Imported(Finding):
    """The file behind each of the project's top-level modules, on each side."""

    old: Mapping[str, str]
    current: Mapping[str, str]
    is_built_apart: bool  # whether each side has a compiled extension of its own


@dataclass(frozen=True)
class SeveralProcesses(Finding):
    speedups: tuple[float, ...]  # one for each pair of processes
    shared_a_core: bool


@dataclass(frozen=True)
class OldCode(Finding):
    """The old side, which its own process has stored for the bundle."""

    folder: Path
    description: str  # the keys of a manifest that tell how to restore it, as JSON
