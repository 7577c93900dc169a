"""Default tolerances, from the reference's dtype and scale."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ..arrays.libraries import Array
from ..caches import cached
from ..options import TOLERANCES, PerOutput
from .chunks import CHUNK, chunks

_SAMPLE = 2048  # So many elements give a quartile to within a few percent.
_FEW = 16  # With fewer distinct magnitudes, a quartile says little about scale.
_SPARSE_SAMPLE = 64  # A sample with fewer non-zeros is taken again, with this many from each chunk.
_CLUSTER_SHIFT = 40  # Shifting a float64 by this much keeps 12 bits of its mantissa.
_COLUMN_SAMPLE, _FEWEST_ROWS = 32, 8  # A column's scale comes from up to the first, and needs at least the second.
_MOST_COLUMNS = 4096  # A longer last axis is a vocabulary or a signal, and no set of features.
_APART = 30  # Chance alone hardly ever puts a column's or a row's scale this far from the whole array's.
_FEWEST_COLUMNS = 4  # Among a million shorter rows, one would lie that far below the others by chance.
_CANCELLED_ULPS = 8  # What cancels beside the largest value may be off by this many of its ulp.
_PEAK_ULPS = 4  # The rounding noise of a spectrum is about this many ulp of its peak.


class GivenTolerances(NamedTuple):
    """The user's tolerances."""

    rtol: float | None = None
    atol: float | None = None
    min_cosine: float | None = None
    min_close_share: float | None = None
    min_top1: float | None = None
    min_snr: float | None = None
    max_error_ratio: float | None = None  # Where there is no truth, the element rule stands in for it.
    per_output: PerOutput = ()
    is_for_one_output: bool = False
    atol_is_for: float = 0.0  # If set, a given atol grows with an output whose typical magnitude is above this.
    least_atol: float = 0.0  # The default atol is at least this.
    keeps_float64: bool = False  # True if a narrower candidate gets no wider defaults than a float64 one.
    as_float32: bool = False  # True if the defaults are those of float32, whatever the dtype.
    pools_shares: bool = False  # True if a share is only counted here, and judged over all cases.
    is_among_cases: bool = False  # True if a key of per_output may be meant for another case.

    @property
    def are_defaults(self) -> bool:
        return all(getattr(self, name) is None for name in TOLERANCES)

    def atol_for(self, reference: Array) -> float | None:
        if not (self.atol and self.atol_is_for):
            return self.atol
        return self.atol * max(1.0, typical_magnitude(reference) / self.atol_is_for)


EXACT = GivenTolerances(0.0, 0.0)


class Precision(NamedTuple):
    name: str
    rtol: float
    per_scale: float  # atol as a share of the scale
    floor: float  # the most that atol grants for cancellation, whatever the scale
    eps: float
    smallest: float = 0.0


@dataclass(frozen=True)
class Tolerance:
    rtol: float
    atol: float | Array  # An array broadcasts to the output's shape.
    origin: str
    atol_text: str = ""  # This describes an array.

    def __str__(self) -> str:
        if not (self.rtol or self.atol_text or self.atol):
            return f"exact ({self.origin})"
        return f"rtol={self.rtol:.2g}, atol={self.atol_text or format(self.atol, '.2g')} ({self.origin})"

    def at_least(self, floor: Array, words: str) -> "Tolerance":
        text = f"{self.atol_text or format(self.atol, '.2g')} or {words}"
        return replace(self, atol=np.maximum(self.atol, floor), atol_text=text)


_FLOAT32 = Precision("float32", 1e-4, 1e-4, 1e-5, 2.0**-23)
_FLOAT64 = Precision("float64", 1e-9, 1e-9, 1e-11, 2.0**-52)


def is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "fc" or dtype.name.startswith(("bfloat", "float"))


def is_wide(array: Array) -> bool:
    """True for float64 and complex128, and for anything wider."""
    return array.dtype.char in "dDgG"


@cached()
def precision_of(dtype: np.dtype[Any]) -> Precision:
    if dtype.kind in "fc" and dtype.itemsize >= 4:
        return _FLOAT32 if np.finfo(dtype).bits == 32 else _FLOAT64
    import ml_dtypes

    info = ml_dtypes.finfo(dtype.newbyteorder("="))
    eps, smallest = float(info.eps), float(info.smallest_subnormal)
    if dtype.itemsize == 1:  # a storage format: one step of rounding, and no more
        return Precision(dtype.name, min(eps, 0.25), 0.0, 0.0, eps, smallest)
    return Precision(dtype.name, 4 * eps, 16 * eps, eps / 8, eps, smallest)


def widened(array: Array) -> Array:
    """A copy in float64, or complex128."""
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def magnitudes(array: Array) -> Array:
    """In float64, with 0 for NaN and infinities."""
    with np.errstate(all="ignore"):
        values = np.abs(widened(array))
    return np.where(np.isfinite(values), values, 0.0)


def spread(length: int, most: int) -> Array:
    """Up to ``most`` positions, without the regular step that could fall in line with rows."""
    if length <= most:
        return np.arange(length)
    return (np.arange(most) * ((math.sqrt(5) - 1) / 2) % 1 * length).astype(np.intp)


def sample(array: Array, most: int = _SAMPLE) -> Array:
    return np.ravel(array if array.size <= most else array[np.unravel_index(spread(array.size, most), array.shape)])


def _lower_quartiles(columns: Array) -> tuple[Array, Array, Array]:
    """Per column of magnitudes: the lower quartile of the distinct ones, their number, and their clusters'.

    Magnitudes that agree to 12 bits count once, so that scores with -1e9 added do not set the scale.
    """
    ordered = np.sort(columns, axis=0)
    clusters = ordered.view(np.int64) >> _CLUSTER_SHIFT
    starts, is_new = ordered > 0, ordered > 0
    starts[1:] &= clusters[1:] != clusters[:-1]
    is_new[1:] &= ordered[1:] != ordered[:-1]
    ranks = starts.cumsum(axis=0)
    at = (ranks > (ranks[-1] - 1) // 4).argmax(axis=0)
    return ordered[at, np.arange(ordered.shape[1])], is_new.sum(axis=0), ranks[-1]


def _with_non_zeros(reference: Array, sampled: Array) -> Array:
    """Of an array that is mostly zeros, the sample misses the values that matter."""
    if sampled.size == reference.size or np.count_nonzero(sampled) >= _SPARSE_SAMPLE:
        return sampled
    found = (magnitudes(block) for _, (block,) in chunks(reference))
    return np.concatenate([[0.0], *(sample(values[values > 0], _SPARSE_SAMPLE) for values in found)])


def typical_magnitude(reference: Array) -> float:
    """The median of the non-zero magnitudes, or 0. As for the scale, those that agree to 12 bits count once."""
    sampled = _with_non_zeros(reference, magnitudes(sample(reference)))
    sampled = sampled[sampled > 0]
    _, firsts = np.unique(sampled.view(np.int64) >> _CLUSTER_SHIFT, return_index=True)
    return float(sampled[firsts[(len(firsts) - 1) // 2]]) if sampled.size else 0.0


def _scale(reference: Array, sampled: Array) -> tuple[float, bool]:
    """The scale, and whether it rests on enough values."""
    sampled = _with_non_zeros(reference, sampled)
    quartile, distinct, _ = _lower_quartiles(sampled[:, None])
    is_rich = bool(distinct[0] >= _FEW)
    return (float(quartile[0]) if is_rich else min(float(quartile[0]), 1.0)), is_rich


def _by_column(reference: Array, scale: float) -> float | Array:
    """A column far from the others' scale is judged on its own."""
    width = reference.shape[-1] if reference.ndim > 1 else 0
    if not 1 < width <= _MOST_COLUMNS or reference.size < _FEWEST_ROWS * width:
        return scale
    rows = np.unravel_index(spread(reference.size // width, _COLUMN_SAMPLE), reference.shape[:-1])
    columns = magnitudes(reference[rows])
    quartiles, _, clusters = _lower_quartiles(columns)
    is_small = (quartiles * _APART < scale) & (np.count_nonzero(columns, axis=0) >= _FEWEST_ROWS)
    is_large = (quartiles > scale * _APART) & (clusters >= _FEWEST_ROWS)
    apart = is_small | is_large
    return np.where(apart, quartiles, scale) if apart.any() else scale


def _small_rows(reference: Array, scale: float) -> tuple[tuple[Array, ...], Array] | None:
    """Find the rows that lie wholly far below the scale, and give their indices and their own scales."""
    if reference.ndim < 2 or reference.shape[-1] < _FEWEST_COLUMNS:
        return None
    with np.errstate(all="ignore"):
        # Two elements rule out nearly all rows, at a fraction of the cost of reading them whole.
        first, last = (np.abs(reference[..., at]) < scale / _APART for at in (0, -1))
        if not (suspects := np.nonzero(first & last))[0].size:
            return None
        largest = np.concatenate([np.abs(rows).max(axis=-1) for rows in _in_pieces(reference, suspects)])
    if not (is_small := (largest > 0) & (largest < scale / _APART)).any():
        return None
    small = tuple(index[is_small] for index in suspects)
    columns = spread(reference.shape[-1], _COLUMN_SAMPLE)
    sampled = magnitudes(reference[(*(index[:, None] for index in small), columns)])
    return small, _lower_quartiles(sampled.T)[0]


def _in_pieces(reference: Array, rows: tuple[Array, ...]) -> Iterator[Array]:
    step = max(1, CHUNK // reference.shape[-1])
    return (reference[tuple(index[at : at + step] for index in rows)] for at in range(0, len(rows[0]), step))


def _largest(reference: Array, sampled: Array, enough: float) -> float:
    """The largest finite magnitude, or any that is ``enough``."""
    largest = float(sampled.max())
    if sampled.size == reference.size or largest >= enough:
        return largest
    for _, (block,) in chunks(reference):
        with np.errstate(all="ignore"):
            top = float(np.abs(block).max())
        largest = max(largest, top if math.isfinite(top) else float(magnitudes(block).max()))
    return largest


def tolerance_for(reference: Array, candidate: Array, given: GivenTolerances) -> Tolerance:
    if not is_float(reference.dtype):
        origin = "given" if given.rtol is not None or given.atol is not None else "default for integers"
        return Tolerance(given.rtol or 0.0, given.atol_for(reference) or 0.0, origin)
    precision = _FLOAT32 if given.as_float32 else precision_of(reference.dtype)
    if is_narrowed(reference, candidate):
        # The defaults go no further than float32's, so that an accidental float16 fails.
        precision = _widened_to(given.rtol or 0.0) if given.keeps_float64 else _FLOAT32
    return tolerance_at(precision, reference, given)


def is_narrowed(reference: Array, candidate: Array) -> bool:
    return is_wide(reference) and is_float(candidate.dtype) and not is_wide(candidate)


def _widened_to(rtol: float) -> Precision:
    """A user who accepts a narrower output says so with rtol, and the default atol follows that."""
    if rtol >= _FLOAT32.rtol:
        return _FLOAT32
    return _FLOAT64._replace(per_scale=max(rtol, _FLOAT64.per_scale))


def tolerance_at(precision: Precision, reference: Array, given: GivenTolerances) -> Tolerance:
    rtol = precision.rtol if given.rtol is None else given.rtol
    if (given_atol := given.atol_for(reference)) is not None:
        return Tolerance(
            rtol, given_atol, "given" if given.rtol is not None else f"rtol by default for {precision.name}"
        )
    sampled = magnitudes(sample(reference))
    scale, is_rich = _scale(reference, sampled)
    floor = max(precision.smallest, given.least_atol)
    per_scale = precision.per_scale if is_rich else min(precision.per_scale, precision.rtol)
    atol = per_scale * _by_column(reference, scale)
    by_column = isinstance(atol, np.ndarray)
    # The pass that finds the largest magnitude is made only if its result could matter.
    if (np.min(atol) if by_column else atol) < precision.floor:
        largest = _largest(reference, sampled, precision.floor / (_CANCELLED_ULPS * precision.eps))
        floor = max(floor, min(precision.floor, min(_CANCELLED_ULPS * precision.eps, precision.floor) * largest))
    if reference.dtype.kind == "c":
        # Most of a pure tone's spectrum is the rounding noise of its peak. Unlike reals, spectra hold no masks.
        noise = _PEAK_ULPS * precision.eps * _largest(reference, sampled, math.inf)
        floor = max(floor, noise) if scale < noise else floor
    origin = f"{'defaults' if given.rtol is None else 'atol by default'} for {precision.name}"
    atol, by = np.maximum(atol, floor) if by_column else max(float(atol), floor), ["column"] * by_column
    if small := _small_rows(reference, scale):
        # Rows may mix on the way, as in a transform, so the largest value's rounding reaches all of them.
        least = max(_CANCELLED_ULPS * precision.eps * _largest(reference, sampled, math.inf), precision.smallest)
        if least < np.max(atol):
            by_row = np.full((*reference.shape[:-1], 1), np.inf)
            by_row[..., 0][small[0]] = np.maximum(per_scale * small[1], least)
            atol, by = np.minimum(atol, by_row), ["row", *by]
    if not by:
        return Tolerance(rtol, atol, origin)
    low, high = f"{np.min(atol):.2g}", f"{np.max(atol):.2g}"
    return Tolerance(rtol, atol, origin, low if low == high else f"{low} to {high} by {' and '.join(by)}")
