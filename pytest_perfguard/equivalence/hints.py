"""Look for the cause of a mismatch between two arrays. A hint is given only once it has been checked."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ..arrays.libraries import Array
from ..wording import count, some
from .chunks import chunks
from .scan import Scan, scan_arrays
from .tolerance import GivenTolerances, Tolerance, is_float, precision_of, sample, tolerance_for, widened

_MOST_TO_SORT = 1_000_000
_FEWEST_FOR_PATTERN = 3


def _agree(reference: Array, candidate: Array, tolerance: Tolerance) -> bool:
    # A sample settles most cases without a pass over the arrays.
    loose = replace(tolerance, atol=float(np.max(tolerance.atol)))
    return (
        scan_arrays(sample(reference), sample(candidate), loose).ok and scan_arrays(reference, candidate, tolerance).ok
    )


def shape_hints(reference: Array, candidate: Array, given: GivenTolerances) -> Iterator[str]:
    if reference.size != candidate.size or not reference.size:
        return
    tolerance = tolerance_for(reference, candidate, given)
    if reference.squeeze().shape == candidate.squeeze().shape:
        if _agree(reference, candidate.reshape(reference.shape), tolerance):
            yield "the values agree, and only an axis of length 1 differs; nothing broadcasts, so use post=np.squeeze"
    elif turn := _transposition(reference, candidate, tolerance):
        yield turn
    elif candidate.flags.c_contiguous and _agree(reference, candidate.reshape(reference.shape), tolerance):
        yield f"the values agree once the candidate is reshaped to {reference.shape}"


def _transposition(reference: Array, candidate: Array, tolerance: Tolerance) -> str | None:
    if candidate.ndim < 2:
        return None
    turns = {"transposed": candidate.T}
    if candidate.ndim > 2:
        turns["with its last two axes swapped"] = candidate.swapaxes(-1, -2)
        turns["with axis 1 moved to the end"] = np.moveaxis(candidate, -1, 1)
        turns["with its last axis moved to position 1"] = np.moveaxis(candidate, 1, -1)
    for how, turned in turns.items():
        if turned.shape == reference.shape and _agree(reference, turned, tolerance):
            return f"the candidate is the reference {how}"
    return None


def _factor_or_offset(reference: Array, candidate: Array, tolerance: Tolerance) -> str | None:
    one, other = widened(sample(reference)), widened(sample(candidate))
    finite = np.isfinite(one) & np.isfinite(other)
    one, other = one[finite], other[finite]
    if not one.size:
        return None
    if not other.any() and not candidate.any():
        return "the candidate is all zeros"
    if np.unique(one).size < _FEWEST_FOR_PATTERN:
        return None
    factor, offset = np.vdot(one, other) / np.vdot(one, one), np.mean(other - one)
    guesses: list[tuple[str, Any]] = [
        (f"plus {offset:.6g}", lambda values: values - offset),
        (f"times {factor:.{6 if abs(factor - 1) > 1e-3 else 12}g}", lambda values: values / factor),
    ]
    residuals = [float(np.abs(undo(other) - one).max()) for _, undo in guesses]
    how, undo = guesses[1] if residuals[1] < residuals[0] else guesses[0]
    # It has to explain nearly all of the difference, and hold for every element.
    residual, gap = min(residuals), float(np.abs(other - one).max())
    loose = replace(tolerance, atol=max(float(np.min(tolerance.atol)), 1e-6 * gap))
    if residual < 0.05 * gap and all(
        scan_arrays(wanted, undo(widened(got)), loose).ok for _, (wanted, got) in chunks(reference, candidate)
    ):
        return f"the candidate is the reference {how}, throughout"
    return None


def _reordering(reference: Array, candidate: Array, tolerance: Tolerance) -> str | None:
    if not 1 < reference.size <= _MOST_TO_SORT:
        return None
    one, other = (np.sort(widened(array) if is_float(array.dtype) else array, None) for array in (reference, candidate))
    if scan_arrays(one, other, replace(tolerance, atol=float(np.min(tolerance.atol)))).ok:
        return "the candidate has the same values in another order"
    return None


def _fits(array: Array, dtype: Any) -> bool:
    """Whether every value survives the narrower dtype."""
    picked = sample(array)
    if not np.array_equal(picked.astype(dtype).astype(array.dtype), picked, equal_nan=True):
        return False
    return all(
        np.array_equal(part.astype(dtype).astype(part.dtype), part, equal_nan=True) for _, (part,) in chunks(array)
    )


def _narrowing(reference: Array, candidate: Array) -> str | None:
    if not (is_float(reference.dtype) and is_float(candidate.dtype)):
        return None
    wanted, got = precision_of(reference.dtype), precision_of(candidate.dtype)
    if got.eps > wanted.eps:
        return f"the candidate is {candidate.dtype.name}, narrower than the reference's {reference.dtype.name}"
    if candidate.dtype.kind != "f" or reference.dtype.kind != "f":
        return None
    import ml_dtypes

    for dtype in map(np.dtype, (ml_dtypes.bfloat16, np.float16, np.float32)):
        if dtype.itemsize < reference.itemsize and _fits(candidate, dtype) and not _fits(reference, dtype):
            rounded = sample(reference).astype(dtype)
            if scan_arrays(rounded, sample(candidate), tolerance_for(rounded, rounded, GivenTolerances())).ok:
                return f"every value of the candidate is exact in {dtype.name}, and agrees at that precision"
    return None


def value_hints(reference: Array, candidate: Array, tolerance: Tolerance, scan: Scan) -> list[str]:
    with np.errstate(all="ignore"):
        pattern = _transposition(reference, candidate, tolerance) or _factor_or_offset(reference, candidate, tolerance)
        # Large differences only: sorting makes any two arrays that differ by noise look alike.
        if not pattern and scan.max_rel > 100 * tolerance.rtol:
            pattern = _reordering(reference, candidate, tolerance)
        hints = [pattern, _narrowing(reference, candidate)]
    rows = scan.bad_rows
    if not pattern and rows is not None and 0 < (number := int(np.count_nonzero(rows))) <= len(rows) / 2:
        first = np.flatnonzero(rows[: 2**20] if number > 2**16 else rows)[:6].tolist() or [int(rows.argmax())]
        hints.append(
            f"only {count(number, 'row')} of {len(rows):,} {'differs' if number == 1 else 'differ'}: {some(first)}"
            + (", ..." if number > len(first) else "")
        )
    return [hint for hint in hints if hint]
