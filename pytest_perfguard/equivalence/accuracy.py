"""How far the reference and the candidate each lie from the truth, for one output."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..arrays.libraries import Array
from .chunks import chunks
from .tolerance import GivenTolerances, precision_of, tolerance_at, widened

_MOST_RANKED = 1024  # So many of each side's largest errors are compared rank by rank.
_WORST_IS_LUCKIER = 2  # Between two honest sides, single elements differ by this much more than all of them do.
_NEGLIGIBLE = 0.25  # An error below this share of the tolerance is not ranked.
_TINY, _HUGE = 1e-300, 1e150  # These keep a quotient and its square finite.


class Errors(NamedTuple):
    """Each element's error counts against its own size, so that large values do not hide the small ones."""

    overall: float  # The candidate's root mean square over the reference's.
    worst: float  # The most by which its n-th largest error exceeds the reference's n-th largest.
    is_reference_exact: bool  # True if the reference equals the truth to the bit.

    @property
    def ratio(self) -> float:
        return max(self.overall, self.worst / _WORST_IS_LUCKIER)

    @property
    def shows_in_few(self) -> bool:
        return self.ratio > self.overall


@dataclass
class _Tally:
    squares: float = 0.0
    largest: Array = field(default_factory=lambda: np.empty(0))

    def add(self, errors: Array) -> None:
        self.squares += float(errors @ errors)
        both = np.concatenate([self.largest, errors])
        self.largest = np.partition(both, -_MOST_RANKED)[-_MOST_RANKED:] if both.size > _MOST_RANKED else both

    def ranked(self, most: int) -> Array:
        return np.sort(self.largest)[::-1][:most]


def root_mean_square(values: Array) -> float:
    sizes = np.abs(values[np.isfinite(values)])
    largest = float(sizes.max(initial=0))
    return largest * math.sqrt(np.mean((sizes / largest) ** 2)) if largest else 0.0


def _rounding_of(sizes: Array, dtype: np.dtype[np.generic]) -> Array:
    """The typical error of rounding values of these sizes to the dtype."""
    precision = precision_of(dtype)
    steps = np.ldexp(precision.eps, np.frexp(sizes)[1] - 1) * (sizes > 0)
    typical: Array = np.maximum(steps, precision.smallest) / math.sqrt(12)
    return typical


def _quotient(one: float, other: float) -> float:
    return one / other if other else math.inf if one else 0.0


def measure_errors(reference: Array, candidate: Array, truth: Array, noise: float = 0.0) -> Errors:
    """``noise`` is for an output that is nothing but rounding, where it takes the place of the values' size."""
    tolerance = tolerance_at(precision_of(reference.dtype), truth, GivenTolerances())
    atol = np.broadcast_to(noise or tolerance.atol, truth.shape)
    own, least, either, others = _Tally(), _Tally(), _Tally(), _Tally()
    counted, is_exact = 0, True
    with np.errstate(all="ignore"):
        for _, parts in chunks(reference, candidate, truth, atol):
            wide = [widened(part) for part in parts]
            finite = np.isfinite(wide[0]) & np.isfinite(wide[1]) & np.isfinite(wide[2])  # The others are checked apart.
            one, other, true, atols = (part[finite] for part in wide)
            sizes = np.abs(true)
            units = np.maximum(atols + tolerance.rtol * sizes, _TINY)
            errors, theirs = (np.minimum(np.abs(each - true) / units, _HUGE) for each in (one, other))
            floor = np.minimum(np.maximum(_rounding_of(sizes, reference.dtype), noise) / units, _HUGE)
            for tally, values in ((own, errors), (least, floor), (either, np.maximum(errors, floor)), (others, theirs)):
                tally.add(values)
            counted, is_exact = counted + len(true), is_exact and not errors.any()
        worst, allowed = (tally.ranked(max(1, counted // 4)) for tally in (others, either))
        shows = (worst > _NEGLIGIBLE) | (np.arange(len(worst)) == 0)
        ratios = np.nan_to_num(worst / allowed, nan=0, posinf=np.inf)[shows]
    overall = math.sqrt(_quotient(others.squares, max(own.squares, least.squares)))
    return Errors(overall, float(ratios.max(initial=0)), is_exact)
