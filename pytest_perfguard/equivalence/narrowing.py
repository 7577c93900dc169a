"""Whether a narrower dtype explains a mismatch."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..arrays.libraries import Array
from .chunks import chunks
from .scan import Scan, scan_arrays
from .tolerance import GivenTolerances, is_float, precision_of, sample, tolerance_at, widened

_FEWEST_VALUES = 3


def _fits(array: Array, dtype: np.dtype[Any]) -> bool:
    """Whether every value survives the narrower dtype."""

    def survives(part: Array) -> bool:
        return np.array_equal(part.astype(dtype).astype(part.dtype), part, equal_nan=True)

    return survives(sample(array)) and all(survives(part) for _, (part,) in chunks(array))


def _uses_every_bit(array: Array, dtype: np.dtype[Any]) -> bool:
    """Round numbers fit a narrow dtype without ever having been in it."""
    bits = np.unique(sample(array).astype(dtype).view(f"u{dtype.itemsize}"))
    return bits.size >= _FEWEST_VALUES and bool((bits & 1).any())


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


def narrowing_hint(reference: Array, candidate: Array, scan: Scan) -> str | None:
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
