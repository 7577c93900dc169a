"""A process is fast or slow by the luck of its memory layout and hash seed, so pairs of processes vote."""

import math

from ..common.speed import Speedup
from .findings import SeveralProcesses

_LEAD = 2
_MOST_ROUNDS = 7
_OVERTIME = 3  # times the budget
_LUCK = 1.1  # the first pair cannot share a hash seed, which moves code that fills a dict by up to this much


def _misses_limit(speedup: Speedup) -> bool:
    timing = speedup.paired.timing
    return timing.limit is not None and timing.ratio < timing.limit


class Rounds:
    """Each is one timing, in a pair of processes of its own."""

    def __init__(self, budget: float) -> None:
        self._budget = budget
        self._speedups: list[Speedup] = []
        self._shared_a_core = True

    def __len__(self) -> int:
        return len(self._speedups)

    def add(self, speedup: Speedup, shared_a_core: bool) -> None:
        self._speedups.append(speedup)
        self._shared_a_core &= shared_a_core

    @property
    def _lead_of_misses(self) -> int:
        return sum(1 if _misses_limit(each) else -1 for each in self._speedups)

    def _shows_no_change(self) -> bool:
        """To hide a regression, luck would have to be as large as it, and cancel it almost exactly."""
        (first,) = self._speedups
        timing = first.paired.timing
        if timing.limit is None:
            return True
        is_near = abs(math.log(timing.ratio)) <= abs(math.log(timing.limit)) / 2
        is_wider_than_luck = timing.limit <= 1 / _LUCK
        return is_near and is_wider_than_luck and self._shared_a_core and not first.fault

    @property
    def are_settled(self) -> bool:
        if len(self) == 1:
            return self._shows_no_change()
        spent = sum(each.paired.timing.elapsed for each in self._speedups)
        is_over = len(self) >= _MOST_ROUNDS or spent > _OVERTIME * self._budget
        return abs(self._lead_of_misses) >= (1 if is_over else _LEAD)

    @property
    def verdict(self) -> Speedup:
        """The middle one of the majority, and of its decided ones if there are any."""
        majority = [each for each in self._speedups if _misses_limit(each) == (self._lead_of_misses > 0)]
        chosen = [each for each in majority if each.is_decided] or majority
        return sorted(chosen, key=lambda each: each.paired.timing.ratio)[len(chosen) // 2]

    def summary(self) -> SeveralProcesses:
        return SeveralProcesses(tuple(each.paired.timing.ratio for each in self._speedups), self._shared_a_core)
