"""Slightly other inputs, for a side that may not be reading its own."""

import math
from typing import Any

import numpy as np

from ..arrays.floats import is_list_of_floats, map_floats
from ..arrays.host import has_floats, is_dense_array
from ..arrays.libraries import Array, sparse_library_of, table_library_of
from ..arrays.nested import leaves
from ..equivalence.chunks import chunks
from ..equivalence.tolerance import magnitudes, sample, widened
from .inputs import Inputs

_MOST_CHANGE = 0.05


def _nudged_array(array: Array) -> Array:
    """Larger values shrink by more. That keeps signs, zeros, order and symmetry, yet is no mere scaling."""
    if type(array) not in (np.ndarray, np.memmap):
        return array
    scale = float(magnitudes(sample(array)).max()) or 1.0
    changed = np.array(array, order="C")
    with np.errstate(all="ignore"):
        for _, (part,) in chunks(changed):
            part[...] = widened(part) * (1 - _MOST_CHANGE * np.minimum(magnitudes(part) / scale, 1))
    return changed


def nudged(inputs: Inputs) -> Inputs:
    changed: Inputs = map_floats(_nudged_array, inputs)
    return changed


def _leaf_float_bytes(leaf: Any) -> int:
    if is_list_of_floats(leaf):
        return len(leaf) * np.dtype(float).itemsize
    if sparse := sparse_library_of(leaf):
        return _leaf_float_bytes(sparse.entries(leaf)[1])
    if table := table_library_of(leaf):
        return sum(_leaf_float_bytes(column) for column in leaves(table.to_plain(leaf)))
    if not (is_dense_array(leaf) and has_floats(leaf)):
        return 0
    if isinstance(leaf, np.ndarray):  # a broadcast axis is read only once
        return leaf.itemsize * math.prod(length for length, step in zip(leaf.shape, leaf.strides, strict=True) if step)
    return int(leaf.nbytes)


def float_bytes(inputs: Inputs) -> int:
    """At least how much there is to read in the floats that ``nudged`` changes."""
    distinct = {id(leaf): leaf for leaf in leaves(inputs)}
    return sum(map(_leaf_float_bytes, distinct.values()))
