"""What the sampler found."""

from dataclasses import dataclass

from ..results import Verdict
from .trend import Slowing

CLEAR_MARGIN = 2


@dataclass(frozen=True)
class Timing:
    """A ratio is the first side's time per call over the second's."""

    verdict: Verdict
    ratio: float
    interval: tuple[float, float]
    limit: float | None
    alpha: float
    seconds: tuple[float, float]  # per call
    pairs: tuple[tuple[float, float], ...]
    calls: tuple[int, int]  # per block
    elapsed: float
    cores: tuple[float, float]  # how many each side kept busy
    has_stalls: bool  # if so, ``ratio`` is that of the totals
    threads_rested: bool
    budget_needed: float | None  # for an inconclusive one; None if none would do
    stopped_early: bool  # on a few slow pairs far from the limit, which ``alpha`` does not cover
    slowing: Slowing | None

    @property
    def clears_widely(self) -> bool:
        least = CLEAR_MARGIN * (self.limit or 0)
        return all(one / other >= least for one, other in self.pairs)
