"""What the sampler found."""

import itertools
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..results import Verdict

CLEAR_MARGIN = 2  # Noise does not put every pair this factor away from the limit.
_PARTS, _FEWEST_PAIRS = 4, 12  # A trend is judged on the medians of this many parts, of at least three pairs each.
_LEAST_GROWTH = 1.3  # The last part has to be this many times as slow as the first.
_LEAST_STEP = 0.15  # Each part has to add this share of the growth, since a machine changes its pace in one step.


class Slowing(NamedTuple):
    """A side gets slower with every call, as when it appends to what it also reads. Times are per call."""

    side: int
    first_seconds: float
    last_seconds: float


def _medians_of_parts(values: Sequence[float]) -> list[float]:
    ends = [len(values) * part // _PARTS for part in range(_PARTS + 1)]
    return [statistics.median(values[start:end]) for start, end in itertools.pairwise(ends)]


def _rises_steadily(values: Sequence[float]) -> bool:
    medians = _medians_of_parts(values)
    steps = [later - earlier for earlier, later in itertools.pairwise(medians)]
    return medians[-1] >= _LEAST_GROWTH * medians[0] and min(steps) >= _LEAST_STEP * sum(steps)


def find_slowing(pairs: Sequence[tuple[float, float]]) -> Slowing | None:
    """A side has to slow down against the other side too, or the machine may be the cause."""
    if len(pairs) < _FEWEST_PAIRS:
        return None
    for side in (0, 1):
        own = [pair[side] for pair in pairs]
        if _rises_steadily(own) and _rises_steadily([pair[side] / pair[1 - side] for pair in pairs]):
            medians = _medians_of_parts(own)
            return Slowing(side, medians[0], medians[-1])
    return None


@dataclass(frozen=True)
class Timing:
    """A ratio is the first side's time per call over the second's."""

    verdict: Verdict
    ratio: float
    interval: tuple[float, float]
    limit: float | None
    alpha: float
    seconds: tuple[float, float]  # These are per call.
    pairs: tuple[tuple[float, float], ...]
    calls: tuple[int, int]  # Each side makes this many calls in a block.
    elapsed: float
    cores: tuple[float, float]  # Each side kept this many busy.
    has_stalls: bool  # If so, ``ratio`` is that of the totals.
    threads_rested: bool
    budget_needed: float | None  # This budget would settle an inconclusive timing. It is None if none would.
    stopped_early: bool  # It stopped on a few slow pairs far from the limit, which ``alpha`` does not cover.
    slowing: Slowing | None
    uses_threads: bool = False
    # If this is set, the pairs are those in which threads waited for cores. It says how many each side kept busy.
    starved_threads: tuple[float, float] | None = None

    @property
    def clears_widely(self) -> bool:
        least = CLEAR_MARGIN * (self.limit or 0)
        return all(one / other >= least for one, other in self.pairs)
