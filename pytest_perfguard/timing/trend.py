"""Tell whether a side gets slower with every call, as when it appends to something that it also reads."""

import itertools
import statistics
from collections.abc import Sequence
from typing import NamedTuple

_FEWEST_PAIRS = 12
_PARTS = 4
_LEAST_GROWTH = 1.3


class Slowing(NamedTuple):
    side: int
    first_seconds: float  # per call
    last_seconds: float


def _medians_of_parts(values: Sequence[float]) -> list[float]:
    ends = [len(values) * part // _PARTS for part in range(_PARTS + 1)]
    return [statistics.median(values[start:end]) for start, end in itertools.pairwise(ends)]


def _rises(values: Sequence[float]) -> bool:
    """Steadily: a machine that changes its pace does so in one step."""
    medians = _medians_of_parts(values)
    steps = [later - earlier for earlier, later in itertools.pairwise(medians)]
    return medians[-1] >= _LEAST_GROWTH * medians[0] and min(steps) >= 0.15 * sum(steps)


def find_slowing(pairs: Sequence[tuple[float, float]]) -> Slowing | None:
    """It has to slow down against the other side too, or the machine may be the cause."""
    if len(pairs) < _FEWEST_PAIRS:
        return None
    for side in (0, 1):
        own = [pair[side] for pair in pairs]
        if _rises(own) and _rises([pair[side] / pair[1 - side] for pair in pairs]):
            medians = _medians_of_parts(own)
            return Slowing(side, medians[0], medians[-1])
    return None
