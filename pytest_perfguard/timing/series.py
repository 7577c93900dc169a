"""Pairs of blocks of one size, and what they show."""

import bisect
import math
from dataclasses import dataclass, field

from ..results import Verdict
from . import betting
from .blocks import Block

ENOUGH_CALLS = 100
ENOUGH_SECONDS = 0.25
_LARGE_GAP = 0.2  # between the log ratios of totals and of medians
_NEGLIGIBLE_GAP = 0.01
_SHORTEST = 1e-12


def _median(ordered: list[float]) -> float:
    return math.sqrt(ordered[len(ordered) // 2] * ordered[(len(ordered) - 1) // 2])


@dataclass
class Series:
    """A ratio is the first side's time per call over the second's."""

    calls: tuple[int, int]  # per block
    alpha: float
    sleeps_only_in_stalls: bool = False  # as shorter blocks have shown
    pairs: list[tuple[float, float]] = field(default_factory=list)  # seconds per call
    blocks: list[tuple[Block, Block]] = field(default_factory=list)
    ordered: list[float] = field(default_factory=list)
    # Totals are there to show stalls. A neighbour's turns on the core would pass for stalls, and drown real ones.
    unqueued: list[tuple[float, float]] = field(default_factory=list)
    _unqueued_ordered: list[float] = field(default_factory=list)
    _totals: list[float] = field(default_factory=lambda: [0.0, 0.0])

    def add(self, first: Block, second: Block) -> None:
        # Time spent waiting for a core belongs to a neighbour. It is left out for both sides or neither.
        discount = self.sleeps_only_in_stalls or (first.only_computed and second.only_computed)
        one, other = (
            max(block.unqueued_seconds if discount else block.wall, _SHORTEST) / block.calls
            for block in (first, second)
        )
        self.blocks.append((first, second))
        self.pairs.append((one, other))
        bisect.insort(self.ordered, one / other)
        one, other = (max(block.unqueued_seconds, _SHORTEST) / block.calls for block in (first, second))
        self.unqueued.append((one, other))
        bisect.insort(self._unqueued_ordered, one / other)
        self._totals = [self._totals[0] + one, self._totals[1] + other]

    def __len__(self) -> int:
        return len(self.pairs)

    @property
    def mostly_computes(self) -> bool:
        computed = sum(first.only_computed and second.only_computed for first, second in self.blocks)
        return self.sleeps_only_in_stalls or computed > len(self) / 2

    @property
    def median(self) -> float:
        return _median(self.ordered)

    @property
    def total_ratio(self) -> float:
        """The median, moved by as much as stalls move the totals. Queueing that hits one side more cancels out."""
        return self.median * self._totals[0] / self._totals[1] / _median(self._unqueued_ordered)

    @property
    def interval(self) -> tuple[float, float]:
        return betting.interval(self.ordered, self.alpha)

    @property
    def saw_enough(self) -> bool:
        """Whether stalls would have shown, but for those that ``stalls.py`` looks for afterwards."""
        return all(
            calls * len(self) >= ENOUGH_CALLS or calls * total >= ENOUGH_SECONDS
            for calls, total in zip(self.calls, self._totals, strict=True)
        )

    def share_clearing(self, limit: float) -> float:
        return 1 - bisect.bisect_left(self.ordered, limit) / len(self)

    def verdict_of_median(self, limit: float) -> Verdict:
        low, high = self.interval
        return "pass" if low >= limit else "fail" if high < limit else "inconclusive"

    def totals_contradict(self, limit: float) -> bool:
        return (self.total_ratio >= limit) != (self.median >= limit)

    def totals_disagree(self, limit: float | None) -> bool:
        """Whether totals stray far from the median, or more than half-way from it to the limit."""
        gap = math.log(self.total_ratio / self.median)
        if abs(gap) > _LARGE_GAP:
            return True
        if limit is None:
            return False
        room = math.log(limit / self.median)
        return gap * room > 0 and abs(gap) > max(abs(room) / 2, _NEGLIGIBLE_GAP)

    def stalls_recur(self) -> bool:
        """Whether a large gap remains without the one pair that adds most to it."""
        if len(self) < 3:
            return False
        median, (one, other) = _median(self._unqueued_ordered), self._totals
        direction = 1 if one / other > median else -1
        worst = max(self.unqueued, key=lambda pair: direction * (pair[0] - median * pair[1]))
        return direction * math.log((one - worst[0]) / (other - worst[1]) / median) > _LARGE_GAP
