"""How far the reference and the candidate each lie from the truth, for one output."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..arrays.libraries import Array
from .chunks import chunks
from .tolerance import GivenTolerances, precision_of, tolerance_at, widened

_MOST_RANKED = 1024
_WORST_IS_LUCKIER = 2  # between two honest sides, single elements differ by this much more than all of them do
_FAR_APART, _MOST_FAR_APART = 100, 0.25
_NEGLIGIBLE = 0.25  # of the tolerance


class Errors(NamedTuple):
    """Each element's error counts against its own size, so that large values do not hide the small ones."""

    overall: float  # the candidate's root mean square over the reference's
    worst: float  # the most by which its n-th largest exceeds the reference's n-th largest
    of_reference: float  # as a share of the values
    is_elsewhere: bool  # the candidate is wrong where the reference has no trouble at all
    is_bit_equal: bool  # the reference and the truth
    could_cancel: bool  # the values are no larger than the errors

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


def measure_errors(reference: Array, candidate: Array, truth: Array, noise: Array | None = None) -> Errors:
    """``noise`` is for an output in which all but rounding cancels: what one rounding of the inputs leaves of it."""
    precision = precision_of(reference.dtype)
    tolerance = tolerance_at(precision, truth, GivenTolerances())
    atol = tolerance.atol if noise is None else max(root_mean_square(noise), 1e-300)
    arrays = reference, candidate, truth, np.broadcast_to(atol, truth.shape), truth if noise is None else noise
    own, least, either, others = _Tally(), _Tally(), _Tally(), _Tally()
    counted = outside = far_apart = cancelled = unequal = 0
    plain_errors = plain_values = capped = 0.0
    with np.errstate(all="ignore"):
        for _, parts in chunks(*arrays):
            one, other = widened(parts[0]), widened(parts[1])
            finite = np.isfinite(one) & np.isfinite(other)  # the places of the rest are checked apart
            one, other, true, atols, sensed = (part[finite] for part in (one, other, *parts[2:]))
            sizes = np.abs(true)
            units = np.maximum(atols + tolerance.rtol * sizes, 1e-300)
            errors, floor = np.abs(one - true) / units, _rounding_of(sizes, reference.dtype) / units
            if noise is not None:
                floor = np.maximum(floor, np.abs(sensed) / units)
            theirs, explained = np.minimum(np.abs(other - true) / units, 1e150), np.maximum(errors, floor)
            for tally, values in ((own, errors), (least, floor), (either, explained), (others, theirs)):
                tally.add(values)
            plain_errors, plain_values = plain_errors + np.sum((errors * units) ** 2), plain_values + sizes @ sizes
            capped += np.minimum(errors * tolerance.rtol, 1).sum()
            is_outside = theirs > 1
            counted, outside = counted + len(true), outside + int(np.count_nonzero(is_outside))
            far_apart += int(np.count_nonzero(is_outside & (theirs > _FAR_APART * explained)))
            cancelled += int(np.count_nonzero(sizes <= 16 * units * np.maximum(theirs, errors)))
            unequal += int(np.count_nonzero(one != true))
        worst, allowed = (tally.ranked(max(1, counted // 4)) for tally in (others, either))
        shows = (worst > _NEGLIGIBLE) | (np.arange(len(worst)) == 0)
        ratios = np.nan_to_num(worst / allowed, nan=0, posinf=np.inf)[shows]
    # In a gradient, a small element of a large row has that row's error. Then it is enough that few are far off.
    scaled, plain = math.sqrt(own.squares / max(counted, 1)), math.sqrt(_quotient(plain_errors, plain_values))
    of_reference = min(scaled * tolerance.rtol, max(plain, capped / max(counted, 1)))
    return Errors(
        overall=math.sqrt(_quotient(others.squares, max(own.squares, least.squares))),
        worst=float(ratios.max(initial=0)),
        of_reference=of_reference if noise is None else scaled * precision.eps,
        is_elsewhere=bool(far_apart > _MOST_FAR_APART * outside),
        is_bit_equal=not unequal,
        could_cancel=bool(cancelled > counted / 2),
    )
