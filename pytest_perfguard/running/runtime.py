"""How to run checks, as opposed to what they assert."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from ..timing.blocks import Clock, SystemClock
from ..timing.quiet import own_turn

_FULL_BUDGETS = 3  # A run with many failures must not take that many whole budgets.


class PairsTimed(NamedTuple):
    pairs: int
    ratio: float


class SettingsTried(NamedTuple):
    tried: int
    total: int


class InputsTried(NamedTuple):
    tried: int
    total: int


class CasesTried(NamedTuple):
    tried: int
    total: int | None


class WaitingForTurn:
    """Another process on this machine is timing."""


Step = PairsTimed | SettingsTried | InputsTried | CasesTried | WaitingForTurn


def _show_nothing(step: Step, seconds: float) -> None:
    pass


class Deadline:
    def __init__(self, clock: Clock, seconds: float) -> None:
        self.seconds, self._clock, self._end = seconds, clock, clock.now() + seconds

    def allows(self, seconds: float) -> bool:
        return self._clock.now() + seconds < self._end

    def has_passed(self) -> bool:
        return not self.allows(0)

    def at_most(self, seconds: float) -> "Deadline":
        """For one of several searches."""
        return Deadline(self._clock, min(seconds, self._end - self._clock.now()))

    def share(self, share: float) -> "Deadline":
        """Give this share of the time that is left."""
        return Deadline(self._clock, share * max(self._end - self._clock.now(), 0.0))


@dataclass
class DiagnosisTime:
    """The seconds that went into finding the causes of failures."""

    earlier: float = 0.0  # in the run's other checks
    spent: float = 0.0
    was_interrupted: bool = False

    def left_of(self, budget: float) -> float:
        """The first few failures of a run get the whole budget, and later ones ever less."""
        share = min(1.0, _FULL_BUDGETS * budget / self.earlier) ** 2 if self.earlier else 1.0
        return max(share * budget - self.spent, 0.0)


@dataclass(frozen=True)
class Runtime:
    timing: bool = True
    diagnoses: bool = True  # False for a failure that nobody will read.
    diagnosis: DiagnosisTime = field(default_factory=DiagnosisTime)
    clock: Clock = field(default_factory=SystemClock)
    progress: Callable[[Step, float], None] = _show_nothing  # how far it is, and after how many seconds

    @contextmanager
    def diagnosing(self, budget: float) -> Iterator[Deadline]:
        start = self.clock.now()
        try:
            yield Deadline(self.clock, self.diagnosis.left_of(budget) if self.diagnoses else 0.0)
        finally:
            self.diagnosis.spent += self.clock.now() - start if self.diagnoses else 0.0

    def own_turn(self) -> AbstractContextManager[None]:
        return own_turn(lambda seconds: self.progress(WaitingForTurn(), seconds))
