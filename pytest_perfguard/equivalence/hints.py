"""Look for the cause of a mismatch between two arrays. A hint is given only once it has been checked.

Agreement within the tolerance is not enough, since a loose one fits any guess. A guess must also leave next to nothing
of the difference unexplained.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..arrays.libraries import Array
from ..wording import count, round_up, some
from .chunks import CHUNK, chunks
from .scan import Scan, scan_arrays
from .tolerance import GivenTolerances, Tolerance, is_float, precision_of, sample, tolerance_at, tolerance_for, widened

_MOST_TO_SORT = 1_000_000  # A hint is not worth a longer sort.
_FEWEST_FOR_PATTERN = 3  # Any two values fit a factor or an offset.
_FEWEST_LABELS_MOVED = 5  # With fewer distinct labels among those that differ, their counts may match by chance.
_UNEXPLAINED = 0.05  # A guess may leave at most this share of a difference.
_MOSTLY = 0.9  # A guess must fit this share of the single elements, within four times that.
_GUESS_ROUNDING = 1e-6  # A guess is printed with six digits.
_NOISE_RTOLS, _NOISE_AT_MOST = 100, 0.01  # A relative difference below both of these is noise, and not worth a sort.
_APART = 10  # A bad row differs by this many times the largest difference in the other rows.


def _agree(reference: Array, candidate: Array, tolerance: Tolerance, within: float = math.inf) -> bool:
    # A sample settles most cases without a pass over the arrays.
    loose = replace(tolerance, atol=float(np.max(tolerance.atol)))
    if not scan_arrays(sample(reference), sample(candidate), loose).ok:
        return False
    scan = scan_arrays(reference, candidate, tolerance)
    return scan.ok and scan.max_abs <= within


def _extent(values: Array) -> float:
    """How far the finite values lie from their middle."""
    values = values[np.isfinite(values)]
    return float(np.abs(values - values.mean()).max()) if values.size else 0.0


def shape_hints(reference: Array, candidate: Array, given: GivenTolerances, is_only_output: bool) -> Iterator[str]:
    if reference.size != candidate.size or not reference.size:
        return
    tolerance = tolerance_for(reference, candidate, given)
    with np.errstate(all="ignore"):
        # Any arrangement of equal values is as good as another.
        within = _UNEXPLAINED * _extent(widened(sample(reference))) or math.inf
    if reference.squeeze().shape == candidate.squeeze().shape:
        if _agree(reference, candidate.reshape(reference.shape), tolerance):
            cure = "use post=np.squeeze" if is_only_output else "squeeze this output in post="
            yield f"the values agree, and only an axis of length 1 differs; nothing broadcasts, so {cure}"
    elif turn := _transposition(reference, candidate, tolerance, within):
        yield turn
    elif candidate.flags.c_contiguous and _agree(reference, candidate.reshape(reference.shape), tolerance, within):
        yield f"the values agree once the candidate is reshaped to {reference.shape}"


def _transposition(reference: Array, candidate: Array, tolerance: Tolerance, within: float) -> str | None:
    if candidate.ndim < 2:
        return None
    turns = {"transposed": candidate.T}
    if candidate.ndim > 2:
        turns["with its last two axes swapped"] = candidate.swapaxes(-1, -2)
        turns["with axis 1 moved to the end"] = np.moveaxis(candidate, -1, 1)
        turns["with its last axis moved to position 1"] = np.moveaxis(candidate, 1, -1)
    for how, turned in turns.items():
        if turned.shape == reference.shape and _agree(reference, turned, tolerance, within):
            return f"the candidate is the reference {how}"
    return None


class _Guess(NamedTuple):
    words: str
    undo: Callable[[Array], Array]
    rounding: float  # what applying it may have cost


def _guesses(one: Array, other: Array, eps: float) -> Iterator[_Guess]:
    offset = np.mean(other - one)
    yield _Guess(f"plus {offset:.6g}", lambda values: values - offset, max(_GUESS_ROUNDING, eps) * abs(offset))
    factor = np.vdot(one, other) / np.vdot(one, one)
    if np.isfinite(factor) and factor not in (0, 1):
        digits = max(6, 3 - math.floor(math.log10(abs(factor - 1))))
        rounding = _GUESS_ROUNDING * min(1, abs(factor - 1)) * np.abs(one).max()
        yield _Guess(f"times {factor:.{digits}g}", lambda values: values / factor, rounding)


def _factor_or_offset(reference: Array, candidate: Array, tolerance: Tolerance, scan: Scan) -> str | None:
    one, other = widened(sample(reference)), widened(sample(candidate))
    finite = np.isfinite(one) & np.isfinite(other)
    one, other = one[finite], other[finite]
    if not one.size:
        return None
    if not other.any() and not candidate.any():
        return "the candidate is all zeros"
    if scan.misplaced or np.unique(one).size < _FEWEST_FOR_PATTERN:
        return None
    eps = precision_of(candidate.dtype).eps if is_float(candidate.dtype) else 0.0
    guess = min(_guesses(one, other, eps), key=lambda guess: float(np.abs(guess.undo(other) - one).max()))
    left = np.abs(guess.undo(other) - one)
    # Element by element, or else a few large values would decide alone.
    if np.mean(left[one != 0] <= 4 * _UNEXPLAINED * np.abs(other - one)[one != 0]) < _MOSTLY:
        return None
    within = _UNEXPLAINED * min(scan.max_abs, _extent(one))
    loose = replace(tolerance, atol=max(float(np.min(tolerance.atol)), guess.rounding))

    def undone(got: Array) -> Array:
        values = guess.undo(widened(got))
        # Two float32 arrays are scanned several times faster than a mixed pair.
        return values.astype(np.float32) if reference.dtype == got.dtype == np.float32 else values

    scans = (scan_arrays(wanted, undone(got), loose) for _, (wanted, got) in chunks(reference, candidate))
    if left.max() < within and all(each.ok and each.max_abs < within for each in scans):
        return f"the candidate is the reference {guess.words}, throughout"
    return None


def _sorted(array: Array) -> Array:
    return np.sort(widened(array) if is_float(array.dtype) else array, None)


def _moved(reference: Array, candidate: Array, tolerance: Tolerance) -> tuple[Array, Array]:
    """Each side's finite values where the two disagree."""
    parts = []
    for _, pieces in chunks(reference, candidate):
        one, other = map(widened, pieces)
        distance = np.abs(other - one)
        is_moved = np.isfinite(distance) & (distance > tolerance.atol + tolerance.rtol * np.abs(one))
        parts.append((one[is_moved], other[is_moved]))
    return np.concatenate([one for one, _ in parts]), np.concatenate([other for _, other in parts])


def _sorting_beats_chance(reference: Array, candidate: Array, tolerance: Tolerance) -> bool:
    """Sorting brings any n values that are drawn alike about sqrt(n) times closer."""
    one, other = _moved(reference, candidate, tolerance)
    before = np.abs(other - one).sum()
    one.sort()
    other.sort()
    return bool(np.abs(other - one).sum() * math.sqrt(one.size) < _UNEXPLAINED * before)


def _counts_could_match_by_chance(reference: Array, candidate: Array) -> bool:
    """As when one 0 became a 1, and one 1 a 0."""
    values = sample(reference)
    if 2 * np.unique(widened(values)).size > values.size:
        return False
    return np.unique(widened(sample(reference[reference != candidate]))).size < _FEWEST_LABELS_MOVED


def _reordering(reference: Array, candidate: Array, tolerance: Tolerance, scan: Scan) -> str | None:
    if not 1 < reference.size <= _MOST_TO_SORT or scan.max_rel <= min(_NOISE_RTOLS * tolerance.rtol, _NOISE_AT_MOST):
        return None
    tolerance = replace(tolerance, atol=float(np.min(tolerance.atol)))
    in_order = scan_arrays(_sorted(reference), _sorted(candidate), tolerance)
    if not in_order.ok or _counts_could_match_by_chance(reference, candidate):
        return None
    if in_order.max_abs and not _sorting_beats_chance(reference, candidate, tolerance):
        return None
    return "the candidate has the same values in another order"


def value_hints(reference: Array, candidate: Array, tolerance: Tolerance, scan: Scan) -> list[str]:
    with np.errstate(all="ignore"):
        pattern = (
            _transposition(reference, candidate, tolerance, _UNEXPLAINED * scan.max_abs)
            or _factor_or_offset(reference, candidate, tolerance, scan)
            or _reordering(reference, candidate, tolerance, scan)
        )
        if pattern:
            return [pattern]
        hints = _narrowing_hint(reference, candidate, scan), _rows_hint(reference, candidate, tolerance, scan)
    return [hint for hint in hints if hint]


def _scans(reference: Array, candidate: Array, rows: Array, are_bad: bool, tolerance: Tolerance) -> Iterator[Scan]:
    """Of the bad rows or of the others, a few at a time."""
    step = max(1, CHUNK * len(reference) // reference.size)
    for start in range(0, len(reference), step):
        block = slice(start, start + step)
        wanted = rows[block] == are_bad
        if wanted.any():
            picked = slice(None) if wanted.all() else wanted  # a slice copies nothing
            yield scan_arrays(reference[block][picked], candidate[block][picked], tolerance)


def _noise_elsewhere(reference: Array, candidate: Array, tolerance: Tolerance, rows: Array) -> float | None:
    """The largest difference in the other rows, if every bad row stands clear of it."""
    if not tolerance.rtol and not np.any(tolerance.atol):
        return 0.0
    noise = max(scan.max_abs for scan in _scans(reference, candidate, rows, False, Tolerance(0.0, math.inf, "")))
    clear = _scans(reference, candidate, rows, True, Tolerance(0.0, _APART * noise, ""))
    return noise if not noise or all(scan.bad_rows is not None and scan.bad_rows.all() for scan in clear) else None


def _rows_hint(reference: Array, candidate: Array, tolerance: Tolerance, scan: Scan) -> str | None:
    rows = scan.bad_rows
    if rows is None or not 0 < (number := int(np.count_nonzero(rows))) <= len(rows) / 2:
        return None
    if (noise := _noise_elsewhere(reference, candidate, tolerance, rows)) is None:
        return None
    first = np.flatnonzero(rows[: 2**20] if number > 2**16 else rows)[:6].tolist() or [int(rows.argmax())]
    verb = ("differs" if number == 1 else "differ") + (f" by more than {round_up(noise):.1e}" if noise else "")
    return f"only {count(number, 'row')} of {len(rows):,} {verb}: {some(first)}{', ...' if number > len(first) else ''}"


def _fits(array: Array, dtype: np.dtype[Any]) -> bool:
    """Whether every value survives the narrower dtype."""

    def survives(part: Array) -> bool:
        return np.array_equal(part.astype(dtype).astype(part.dtype), part, equal_nan=True)

    return survives(sample(array)) and all(survives(part) for _, (part,) in chunks(array))


def _uses_every_bit(array: Array, dtype: np.dtype[Any]) -> bool:
    """Round numbers fit a narrow dtype without ever having been in it."""
    bits = np.unique(sample(array).astype(dtype).view(f"u{dtype.itemsize}"))
    return bits.size >= _FEWEST_FOR_PATTERN and bool((bits & 1).any())


def _agree_in(dtype: np.dtype[Any], reference: Array, candidate: Array, scan: Scan) -> bool:
    """Whether the candidate would pass against the reference rounded to ``dtype``, where it may overflow."""
    tolerance = tolerance_at(precision_of(dtype), reference, GivenTolerances())
    if scan.max_rel <= tolerance.rtol or scan.max_abs <= np.min(tolerance.atol):
        return True
    atols = np.broadcast_to(tolerance.atol, reference.shape)
    return all(
        scan_arrays(widened(wanted).astype(dtype), got, replace(tolerance, atol=atol)).ok
        for _, (wanted, got, atol) in chunks(reference, candidate, atols)
    )


def _narrowing_hint(reference: Array, candidate: Array, scan: Scan) -> str | None:
    if not (is_float(reference.dtype) and is_float(candidate.dtype)):
        return None
    if (reference.dtype.kind == "c") != (candidate.dtype.kind == "c"):
        return None
    if precision_of(candidate.dtype).eps > precision_of(reference.dtype).eps:
        if not _agree_in(candidate.dtype, reference, candidate, scan):
            return None
        return (
            f"the candidate is {candidate.dtype.name}, narrower than the reference's {reference.dtype.name}, "
            "and agrees at that precision"
        )
    if candidate.dtype.kind != "f" or reference.dtype.kind != "f":
        return None
    import ml_dtypes

    for dtype in map(np.dtype, (ml_dtypes.bfloat16, np.float16, np.float32)):
        if (
            dtype.itemsize < min(reference.itemsize, candidate.itemsize)
            and _fits(candidate, dtype)
            and _uses_every_bit(candidate, dtype)
            and not _fits(reference, dtype)
            and _agree_in(dtype, reference, candidate, scan)
        ):
            return f"every value of the candidate is exact in {dtype.name}, and agrees at that precision"
    return None
