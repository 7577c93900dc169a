"""Pairs of blocks of one size, and what they show.

The verdict comes from a sign test that stays valid however often it is looked at. It bets a fraction of its wealth on
each pair falling on one side of the limit. If the median lies on the other side, the wealth ever reaches 1/alpha with
probability at most alpha (Ville's inequality). See Waudby-Smith and Ramdas, arXiv:2010.09686.
"""

import bisect
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from ..caches import cached
from ..results import Verdict
from .blocks import Block

ENOUGH_CALLS, ENOUGH_SECONDS = 100, 0.25  # A side has to be timed for one of these, so that its stalls can show.
_LARGE_GAP = 0.2  # The log ratios of the totals and of the medians differ by more than this only through stalls.
_NEGLIGIBLE_GAP = 0.01  # A smaller gap is noise, however near the limit is.
_FEWEST_FOR_STALLS = 3  # With fewer pairs, leaving one out leaves nothing to compare.
_MOST_PAIRS = 100_000  # No budget is suggested for a verdict that needs more.
_SHORTEST = 1e-12  # This keeps a block that took no time from dividing by zero.
_BETS = [(math.log1p(stake), math.log1p(-stake)) for stake in (0.1, 0.2, 0.4, 0.6, 0.8, 0.95)]


def _is_settled(wins: float, losses: float, alpha: float) -> bool:
    logs = [wins * gain + losses * loss for gain, loss in _BETS]
    top = max(logs)
    return top + math.log(sum(math.exp(each - top) for each in logs) / len(logs)) >= -math.log(alpha)


@cached(maxsize=4096)
def wins_needed(pairs: int, alpha: float) -> int:
    """Return how many of ``pairs`` must fall on one side to settle the test, or ``pairs + 1`` if all would not."""
    return bisect.bisect_left(range(pairs + 1), True, key=lambda wins: _is_settled(wins, pairs - wins, alpha))


def interval(ordered: Sequence[float], alpha: float) -> tuple[float, float]:
    """Return the limits that these sorted ratios can neither clear nor miss. Each end errs at most ``alpha``."""
    needed = wins_needed(len(ordered), alpha)
    if needed > len(ordered):
        return 0.0, math.inf
    return ordered[len(ordered) - needed], ordered[needed - 1]


def pairs_needed(share: float, alpha: float) -> int | None:
    """Return how many pairs settle the test if this share keeps falling on one side, or None for too many."""
    share = max(share, 1 - share)
    pairs = bisect.bisect_left(range(_MOST_PAIRS), True, key=lambda n: _is_settled(n * share, n * (1 - share), alpha))
    return pairs if pairs < _MOST_PAIRS else None


def _median(ordered: list[float]) -> float:
    return math.sqrt(ordered[len(ordered) // 2] * ordered[(len(ordered) - 1) // 2])


@dataclass
class Series:
    """A ratio is the first side's time per call over the second's."""

    calls: tuple[int, int]  # Each side makes this many calls in a block.
    alpha: float
    sleeps_only_in_stalls: bool = False  # Shorter blocks have shown this.
    pairs: list[tuple[float, float]] = field(default_factory=list)  # These are seconds per call.
    blocks: list[tuple[Block, Block]] = field(default_factory=list)
    ordered: list[float] = field(default_factory=list)
    # Totals are there to show stalls. A neighbour's turns on the core would pass for stalls, and drown real ones.
    unqueued: list[tuple[float, float]] = field(default_factory=list)
    made: tuple[int, int] = (0, 0)  # Each side has made this many calls, with those of the lead-in.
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
        bisect.insort(self._unqueued_ordered, one / other)
        one, other = (max(block.mean_of_all_calls, _SHORTEST) for block in (first, second))
        self.unqueued.append((one, other))
        self.made = self.made[0] + first.calls + first.lead_in_calls, self.made[1] + second.calls + second.lead_in_calls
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
        """This is the median, moved as much as stalls move the totals. Queueing that hits one side more cancels out."""
        return self.median * self._totals[0] / self._totals[1] / _median(self._unqueued_ordered)

    @property
    def interval(self) -> tuple[float, float]:
        return interval(self.ordered, self.alpha)

    @property
    def saw_enough(self) -> bool:
        """Tell whether stalls would have shown, but for those that the sampler looks for after a pass."""
        return all(
            made >= ENOUGH_CALLS or made * total >= ENOUGH_SECONDS * len(self) > 0
            for made, total in zip(self.made, self._totals, strict=True)
        )

    def share_clearing(self, limit: float) -> float:
        return 1 - bisect.bisect_left(self.ordered, limit) / len(self)

    def verdict_of_median(self, limit: float) -> Verdict:
        low, high = self.interval
        return "pass" if low >= limit else "fail" if high < limit else "inconclusive"

    def totals_contradict(self, limit: float) -> bool:
        return (self.total_ratio >= limit) != (self.median >= limit)

    def totals_disagree(self, limit: float | None) -> bool:
        """Tell whether the totals stray far from the median, or more than half-way from it to the limit."""
        gap = math.log(self.total_ratio / self.median)
        if abs(gap) > _LARGE_GAP:
            return True
        if limit is None:
            return False
        room = math.log(limit / self.median)
        return gap * room > 0 and abs(gap) > max(abs(room) / 2, _NEGLIGIBLE_GAP)

    def stalls_recur(self) -> bool:
        """Tell whether a large gap remains without the one pair that adds most to it."""
        if len(self) < _FEWEST_FOR_STALLS:
            return False
        median, (one, other) = _median(self._unqueued_ordered), self._totals
        direction = 1 if one / other > median else -1
        worst = max(self.unqueued, key=lambda pair: direction * (pair[0] - median * pair[1]))
        return direction * math.log((one - worst[0]) / (other - worst[1]) / median) > _LARGE_GAP
