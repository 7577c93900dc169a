"""How to run checks, as opposed to what they assert."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import NamedTuple

from ..timing.blocks import Clock, SystemClock
from ..timing.turns import own_turn


class PairsTimed(NamedTuple):
    pairs: int
    ratio: float


class SettingsTried(NamedTuple):
    tried: int
    total: int


class InputsTried(NamedTuple):
    tried: int
    total: int


class WaitingForTurn:
    """Another process on this machine is timing."""


Step = PairsTimed | SettingsTried | InputsTried | WaitingForTurn


def _show_nothing(step: Step, seconds: float) -> None:
    pass


@dataclass(frozen=True)
class Runtime:
    timing: bool = True
    rerun: bool = True  # after a mismatch, to find its cause and the fewest rows that show it
    clock: Clock = field(default_factory=SystemClock)
    progress: Callable[[Step, float], None] = _show_nothing  # how far it is, and after how many seconds

    def own_turn(self) -> AbstractContextManager[None]:
        return own_turn(lambda seconds: self.progress(WaitingForTurn(), seconds))
