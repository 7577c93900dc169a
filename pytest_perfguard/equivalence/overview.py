"""All differences of two arrays, reduced to what a plot can show."""

import math
from typing import NamedTuple

import numpy as np

from ..arrays.libraries import Array
from .chunks import CHUNK
from .tolerance import Tolerance, spread, widened

_MAP_ROWS, _MAP_COLUMNS = 48, 64
_MOST_RANKED = 100_000


class Overview(NamedTuple):
    """Differences as multiples of their tolerance."""

    ranked: Array  # largest first: an even sample, and the very largest
    cells: Array  # the largest in each cell of a coarse map
    rows: int
    columns: int


def _multiples(reference: Array, candidate: Array, atol: Array, rtol: float) -> Array:
    one, other = widened(reference), widened(candidate)
    multiples = np.abs(other - one) / (atol + rtol * np.abs(one))
    is_same = (reference == candidate) | (np.isnan(one) & np.isnan(other))
    return np.where(is_same, 0.0, np.where(np.isnan(multiples), np.inf, multiples))


def overview(reference: Array, candidate: Array, tolerance: Tolerance) -> Overview:
    rows = len(reference) if reference.ndim > 1 else 1
    columns = reference.size // rows
    cells = np.zeros((min(rows, _MAP_ROWS), min(columns, _MAP_COLUMNS)))
    arrays = reference, candidate, np.broadcast_to(tolerance.atol, reference.shape)
    # A flat view is much quicker to read than an iterator, but other layouts would need a full copy for it.
    flats = [each.reshape(-1) if each.flags.c_contiguous or not any(each.strides) else each.flat for each in arrays]
    kept = []
    with np.errstate(all="ignore"):
        for start in range(0, reference.size, CHUNK):
            one, other, atol = (flat[start : start + CHUNK] for flat in flats)
            multiples = _multiples(one, other, atol, tolerance.rtol)
            row, column = np.divmod(np.arange(start, start + len(multiples)), columns)
            cell = row * len(cells) // rows * cells.shape[1] + column * cells.shape[1] // columns
            np.maximum.at(cells.reshape(-1), cell, multiples)
            kept.append(multiples[spread(len(multiples), math.ceil(len(multiples) * _MOST_RANKED / reference.size))])
    ranked = np.sort(np.concatenate(kept))[::-1]
    ranked[0] = cells.max()
    return Overview(ranked, cells, rows, columns)
