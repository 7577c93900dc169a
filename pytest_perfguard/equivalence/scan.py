"""One pass over two numeric arrays of the same shape."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from ..arrays.copies import with_strides
from ..arrays.libraries import Array
from .chunks import CHUNK, Place, chunks
from .tolerance import Tolerance, is_float

_EXACT_IN_FLOAT64 = 2**53


@dataclass
class Scan:
    outside: int = 0
    misplaced: int = 0  # NaNs and infinities
    nan_in_both: int = 0
    max_abs: float = 0
    max_rel: float = 0.0
    atol_needed: float = 0.0  # never too small, whether or not the arrays agree
    at: tuple[int, ...] | None = None  # of the largest difference among those outside the tolerance
    distance_at: float = 0.0
    bad_rows: Array | None = None

    @property
    def ok(self) -> bool:
        return not (self.outside or self.misplaced)

    def note_worst(self, distance: float, place: Place, position: Any) -> None:
        if self.at is None or distance > self.distance_at:
            self.at, self.distance_at = place.index_of(position), distance

    def note_rows(self, place: Place, is_bad: Array) -> None:
        if self.bad_rows is not None:
            rows, has_bad = place.rows_with(is_bad)
            self.bad_rows[rows] |= has_bad


def _widen(array: Array, other: Array) -> Array:
    wide = np.complex128 if array.dtype.kind == "c" else np.float64
    is_long = any(each.dtype.char in "gG" for each in (array, other))
    return array.astype(np.promote_types(wide, np.longdouble) if is_long else wide, copy=False)


def _is_huge_integer(array: Array) -> bool:
    if array.dtype.kind not in "iu" or array.itemsize < 8:
        return False
    return max(int(array.max()), -int(array.min())) >= _EXACT_IN_FLOAT64 // 2


def _exact_distance(reference: Array, candidate: Array, finite: Array) -> Array:
    """For integers that float64 would round."""
    if reference.dtype.kind == candidate.dtype.kind:
        high, low = np.maximum(reference, candidate), np.minimum(reference, candidate)
        distance: Array = high.astype(np.uint64) - low.astype(np.uint64)  # wraps to the true gap
        return distance
    gaps = [
        abs(Fraction(one.real) - Fraction(other.real)) + Fraction(abs(one.imag - other.imag)) if is_finite else 0
        for one, other, is_finite in zip(reference.tolist(), candidate.tolist(), finite, strict=True)
    ]
    return np.array([int(gap) if gap == int(gap) else float(gap) for gap in gaps], object)


def are_same(one: Array, other: Array) -> Array:
    """Compare for equality, with NaN equal to NaN."""
    same: Array = (one == other) | ((one != one) & (other != other))
    return same


def _same_special(reference: Array, candidate: Array) -> tuple[Array, Array]:
    both_nan = np.isnan(reference) & np.isnan(candidate)
    return both_nan | (reference == candidate), both_nan


def _careful(scan: Scan, place: Place, reference: Array, candidate: Array, rtol: float, atol: Any) -> None:
    wide, other = _widen(reference, candidate), _widen(candidate, reference)
    distance, size = np.abs(other - wide), np.abs(wide)
    finite = np.isfinite(wide) & np.isfinite(other)
    if not finite.all():
        same, both_nan = _same_special(wide, other)
        scan.nan_in_both += int(np.count_nonzero(both_nan))
        is_misplaced = ~(finite | same)
        if number := int(np.count_nonzero(is_misplaced)):
            scan.misplaced += number
            scan.note_worst(math.inf, place, is_misplaced.argmax())
            scan.note_rows(place, is_misplaced)
        distance[~finite], size[~finite] = 0, 0
    if _is_huge_integer(reference) or _is_huge_integer(candidate):
        exact = _exact_distance(reference, candidate, finite)
        largest, distance = exact.max(keepdims=True).tolist()[0], exact.astype(np.float64)
    elif is_float(reference.dtype) or is_float(candidate.dtype):
        largest = float(distance.max())
    else:
        largest = int(distance.max())
    scan.max_abs = max(largest, scan.max_abs)
    scan.max_rel = max(scan.max_rel, float(np.divide(distance, size, np.zeros_like(size), where=distance > 0).max()))
    needed = distance - rtol * size if rtol else distance
    scan.atol_needed = max(scan.atol_needed, float(needed.max()))
    is_outside = distance > (atol + rtol * size if rtol else atol)
    if number := int(np.count_nonzero(is_outside)):
        scan.outside += number
        worst = np.where(is_outside, distance, -1).argmax()
        scan.note_worst(float(distance[worst]), place, worst)
        scan.note_rows(place, is_outside)


def _extreme(values: Array) -> float:
    """The largest magnitude, or NaN. Two searches are faster than abs() and max()."""
    return max(float(values[values.argmax()]), -float(values[values.argmin()]))


def _quick(
    scan: Scan, place: Place, reference: Array, candidate: Array, rtol: float, atol: float, buffers: Array
) -> bool:
    """In the arrays' own precision, going to float64 only for elements where rounding could matter.

    Returns False, having changed nothing, for a chunk with NaNs, infinities or an overflow.
    """
    distance, scratch = buffers[:, : len(reference)]
    largest = _extreme(np.subtract(candidate, reference, out=distance))
    if not largest or not math.isfinite(largest):
        return not largest
    relative = _extreme(np.divide(distance, reference, out=scratch))
    has_zeros = not math.isfinite(relative)
    if has_zeros:
        if scan.max_rel < math.inf and np.isinf(scratch).any():  # 0 / 0 is NaN, and no difference
            scan.max_rel = math.inf
        relative = _extreme(np.where(reference == 0, 0, scratch))
    scan.max_rel = max(scan.max_rel, relative)

    def exact(at: Array) -> Array:
        return np.abs(candidate[at].astype(np.float64) - reference[at])

    info = np.finfo(reference.dtype)
    if relative < 0.25:  # the difference of two floats this close is exact (Sterbenz's lemma)
        scan.max_abs = max(scan.max_abs, largest)
    elif largest * (1 + float(info.eps)) > scan.max_abs:
        scan.max_abs = max(scan.max_abs, float(exact(np.flatnonzero(np.abs(distance) == largest)).max()))
    if relative < 0.99 * rtol and not has_zeros and rtol > float(info.tiny):
        return True
    if largest < 0.99 * atol:
        scan.atol_needed = max(scan.atol_needed, largest)
        return True
    np.abs(distance, out=distance)
    np.multiply(np.abs(reference, out=scratch), rtol, out=scratch)
    needed = np.subtract(distance, scratch, out=scratch)
    most_needed = float(needed.max())
    doubt = 4 * float(info.eps) * (largest + atol) + 4 * float(info.smallest_subnormal)
    scan.atol_needed = max(scan.atol_needed, most_needed + doubt)
    if not most_needed > atol - doubt:
        return True
    is_outside, may_be_outside = needed > atol + doubt, needed > atol - doubt
    number = int(np.count_nonzero(is_outside))
    if np.count_nonzero(may_be_outside) > number:
        close = np.flatnonzero(may_be_outside ^ is_outside)
        is_outside[close] = exact(close) > atol + rtol * np.abs(reference[close], dtype=np.float64)
        number = int(np.count_nonzero(is_outside))
    if number:
        scan.outside += number
        if scan.at is None or largest > scan.distance_at:
            worst = np.multiply(distance, is_outside, out=scratch).argmax()
            scan.note_worst(float(distance[worst]), place, worst)
        scan.note_rows(place, is_outside)
    return True


def _quick_beside_nans(
    scan: Scan, place: Place, reference: Array, candidate: Array, rtol: float, atol: float, buffers: Array
) -> bool:
    """Missing values are NaN on both sides. The largest number stands in for them, unless the chunk holds that too."""
    is_nan, largest = np.isnan(reference), np.finfo(reference.dtype).max
    if not (is_nan.any() and np.array_equal(is_nan, np.isnan(candidate))):
        return False
    if (reference >= largest).any() or (candidate >= largest).any():
        return False
    if not _quick(scan, place, np.fmin(reference, largest), np.fmin(candidate, largest), rtol, atol, buffers):
        return False
    scan.nan_in_both += int(np.count_nonzero(is_nan))
    return True


def scan_arrays(reference: Array, candidate: Array, tolerance: Tolerance) -> Scan:
    scan = Scan(
        bad_rows=np.zeros(len(reference), bool) if reference.ndim > 1 and reference.size > len(reference) else None
    )
    rtol, atol = tolerance.rtol, tolerance.atol
    by_column = [np.broadcast_to(atol, reference.shape)] if isinstance(atol, np.ndarray) else []
    is_plain = reference.dtype == candidate.dtype and reference.dtype in (np.float32, np.float64)
    is_whole = not is_float(reference.dtype) and reference.dtype == candidate.dtype
    buffers = np.empty((2, min(reference.size, CHUNK) if is_plain else 0), reference.dtype)
    if is_plain and reference.size > CHUNK:
        buffers = with_strides(buffers, buffers.strides)  # on a cache line, where vector stores are fastest
    with np.errstate(all="ignore"):
        for place, (one, other, *atols) in chunks(reference, candidate, *by_column):
            if is_whole and np.array_equal(one, other):
                continue
            ways = (_quick, _quick_beside_nans) if is_plain and not atols else ()
            if any(way(scan, place, one, other, rtol, float(atol), buffers) for way in ways):
                continue
            _careful(scan, place, one, other, rtol, atols[0] if atols else atol)
    if scan.misplaced:
        scan.max_abs = scan.max_rel = math.inf
    elif is_float(reference.dtype) or is_float(candidate.dtype):
        scan.max_abs = float(scan.max_abs)
    return scan
