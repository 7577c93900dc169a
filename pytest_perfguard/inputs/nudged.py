"""Cases that show how accurate a side is: the same one in float64, and ones whose floats have moved by a few ulp.

Both keep the memory layout, or else code that depends on it would seem to have noise.
"""

import itertools
import math

import numpy as np

from ..arrays.cases import Case
from ..arrays.copies import in_layout_of
from ..arrays.libraries import Array
from ..arrays.nested import map_leaves
from ..arrays.parts import map_floats_and_weights
from ..arrays.to_numpy import has_floats
from ..equivalence.chunks import chunks
from ..equivalence.tolerance import is_wide, precision_of, widened

_ODD = 0x9E3779B97F4A7C15  # Multiplying by a large odd number mixes all bits of a value into its top one.
_SHARE_OF_DIGITS = 0.5  # A value that needs at most this share of its type's decimal digits was probably typed.


def widened_case(case: Case) -> Case:
    def array(values: Array) -> Array:
        return values if is_wide(values) else in_layout_of(values, widened(values))

    def scalar(leaf: object) -> object:
        return array(np.asarray(leaf))[()] if isinstance(leaf, np.generic) and has_floats(leaf) else leaf

    wide: Case = map_leaves(scalar, map_floats_and_weights(array, case))
    return wide


def _is_exact(values: Array, dtype: np.dtype[np.generic]) -> Array:
    """Find zeros, whole numbers, halves and short decimals such as 0.1, which code may test for."""
    digits = max(1, int(-math.log10(precision_of(dtype).eps) * _SHARE_OF_DIGITS))
    scale = 10.0 ** (digits - 1 - np.floor(np.log10(np.abs(values))))
    is_short = (np.rint(values * scale) / scale).astype(dtype) == values
    is_exact: Array = is_short | (np.rint(2 * values) == 2 * values) | ~np.isfinite(values)
    return is_exact


def _nudged_array(array: Array, ulps: int, seed: int) -> Array:
    changed = np.array(array, order="C", subok=True)
    data = np.asarray(changed).reshape(-1)
    reals = data.view(data.real.dtype) if data.dtype.kind == "c" else data
    mixer, eps = np.uint64(_ODD * (2 * seed + 1) % 2**64), precision_of(reals.dtype).eps
    for _, (part,) in chunks(reals):
        values = widened(part)
        bits = np.abs(values).view(np.uint64)
        is_up = ((bits ^ (bits >> np.uint64(32))) * mixer) >> np.uint64(63)
        steps = np.ldexp(np.where(is_up, eps, -eps) * ulps, np.frexp(values)[1] - 1)
        part[...] = np.where(_is_exact(values, part.dtype), values, values + np.sign(values) * steps)
    return in_layout_of(array, changed)


def nudged(case: Case, ulps: int, seed: int, ties_arrays: bool = True) -> Case:
    """Move each float up or down by ``ulps``. With the same seed, ``-ulps`` moves each the other way.

    Equal values in one array move together, so that no tie is broken. With ``ties_arrays``, so do those in different
    arrays.
    """
    seeds = itertools.repeat(seed) if ties_arrays else itertools.count(1000 * seed)

    with np.errstate(all="ignore"):
        return map_floats_and_weights(lambda array: _nudged_array(array, ulps, next(seeds)), case)
