"""A sign test that stays valid however often it is looked at.

Bet a fraction of the wealth on each pair falling on one side of the limit. If the median lies on the other
side, the wealth ever reaches 1/alpha with probability at most alpha (Ville's inequality).
See Waudby-Smith and Ramdas, arXiv:2010.09686.
"""

import bisect
import math
from collections.abc import Sequence

from ..caches import cached

_BETS = [(math.log1p(stake), math.log1p(-stake)) for stake in (0.1, 0.2, 0.4, 0.6, 0.8, 0.95)]


def _is_rich(wins: float, losses: float, alpha: float) -> bool:
    logs = [wins * gain + losses * loss for gain, loss in _BETS]
    top = max(logs)
    return top + math.log(sum(math.exp(each - top) for each in logs) / len(logs)) >= -math.log(alpha)


@cached(maxsize=4096)
def wins_needed(pairs: int, alpha: float) -> int:
    """How many of ``pairs`` must fall on one side to settle it; ``pairs + 1`` if even all would not."""
    return bisect.bisect_left(range(pairs + 1), True, key=lambda wins: _is_rich(wins, pairs - wins, alpha))


def interval(ordered: Sequence[float], alpha: float) -> tuple[float, float]:
    """The limits that these sorted ratios can neither clear nor miss. Each end is wrong at most ``alpha``."""
    needed = wins_needed(len(ordered), alpha)
    if needed > len(ordered):
        return 0.0, math.inf
    return ordered[len(ordered) - needed], ordered[needed - 1]


def pairs_needed(share: float, alpha: float) -> int | None:
    """How many pairs settle it if this share keeps falling on one side; ``None`` for over 100,000."""
    share, most = max(share, 1 - share), 100_000
    pairs = bisect.bisect_left(range(most), True, key=lambda n: _is_rich(n * share, n * (1 - share), alpha))
    return pairs if pairs < most else None
