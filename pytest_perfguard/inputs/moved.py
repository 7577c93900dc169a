"""Inputs near the given ones, on which a side that reads its arguments gives another answer."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..arrays.cases import Case
from ..arrays.copies import in_layout_of
from ..arrays.editing import map_arrays, map_floats
from ..arrays.fingerprints import fingerprint
from ..arrays.libraries import Array
from ..arrays.nested import map_leaves
from ..arrays.parts import held_arrays
from ..arrays.to_numpy import has_floats
from ..equivalence.chunks import chunks
from ..equivalence.tolerance import widened

_MOST_CHANGE = 0.05  # This moves an answer past the tolerance of 16 bits too, yet seldom leaves a domain.
_OF_FLOATS, _OF_ORDER = f"floats moved by up to {_MOST_CHANGE:.0%}", "integers in another order"


class MovedCase(NamedTuple):
    case: Case
    words: str


class _Kept:
    """Hides a leaf from the moves."""

    def __init__(self, value: object) -> None:
        self.value = value


def _is_plain(array: Array) -> bool:
    return type(array) in (np.ndarray, np.memmap) and array.size > 0


def _is_whole(array: Array) -> bool:
    if not has_floats(array):
        return array.dtype.kind in "biu"
    parts = (widened(part) for _, (part,) in chunks(array))
    return all(np.array_equal(part, np.round(part), equal_nan=True) for part in parts)


def _anchor_and_reach(array: Array) -> tuple[float, float]:
    """The point of the array's range that is nearest to zero, and the greatest distance of a value from it."""
    low, high = np.inf, -np.inf
    for _, (part,) in chunks(array):
        values = np.abs(widened(part)) if part.dtype.kind == "c" else widened(part)
        is_finite = np.isfinite(values)
        low, high = values.min(initial=low, where=is_finite), values.max(initial=high, where=is_finite)
    if not low < high:
        return 0.0, 0.0
    anchor = 0.0 if array.dtype.kind == "c" else float(np.clip(0, low, high))
    return anchor, max(high - anchor, anchor - low)


def _within_its_range(array: Array) -> Array:
    """Move each value towards the anchor by 2.5% to 5% of its distance, and the far ones by most.

    That keeps signs, zeros, order and symmetry, yet is no mere scaling. Whole numbers stay whole, since they may be
    labels, pixels or a mask.
    """
    anchor, reach = _anchor_and_reach(array) if _is_plain(array) else (0.0, 0.0)
    if not reach:
        return array
    changed, stays_whole = np.array(array, order="C"), _is_whole(array)
    for _, (part,) in chunks(changed):
        values = widened(part)
        distance = np.where(np.isfinite(values), values - anchor, 0)
        values -= distance * (_MOST_CHANGE / 2) * (1 + np.abs(distance) / reach)
        part[...] = np.round(values) if stays_whole else values
    return in_layout_of(array, changed)


def _rows_pointed_at(case: Case) -> dict[int, Array]:
    """For each length, the rows that an array of that length names, as an array of parents names its inner nodes."""
    pointed_at: dict[int, Array] = {}

    def visit(array: Array) -> Array:
        is_vector = _is_plain(array) and array.size in array.shape and _is_whole(array)
        if is_vector and array.dtype.kind != "b" and array.min() >= -1 and array.max() < array.size:
            rows = np.zeros(array.size, bool)
            rows[array[array >= 0].astype(np.intp)] = True
            if not rows.all():  # A permutation stays one in any order.
                pointed_at[array.size] = rows | pointed_at.get(array.size, False)
        return array

    map_arrays(visit, case)
    return pointed_at


def _is_sorted(array: Array) -> bool:
    return array.ndim == 1 and bool((array[:-1] <= array[1:]).all())


def _reordered(case: Case, keep_sorted: bool) -> Case:
    """Rotate arrays of whole numbers by one row, so that ids and their mask stay together.

    A row that is pointed at stays, or else a tree could get a cycle, and a side that walks it would never return.
    """
    pointed_at = _rows_pointed_at(case)

    def rotated(array: Array) -> Array:
        axis = next((axis for axis, length in enumerate(array.shape) if length > 1), None)
        if axis is None or not _is_plain(array) or not _is_whole(array) or (keep_sorted and _is_sorted(array)):
            return array
        if (length := array.shape[axis]) not in pointed_at:
            return in_layout_of(array, np.roll(array, 1, axis))
        order, is_free = np.arange(length), ~pointed_at[length]
        order[is_free] = np.roll(order[is_free], 1)
        return in_layout_of(array, np.take(array, order, axis))

    changed: Case = map_arrays(rotated, case)
    return changed


def _smaller(case: Case) -> Case:
    """For floats that have no range: a single one, or an array of one value."""

    def array(values: Array) -> Array:
        if not _is_plain(values):
            return values
        return in_layout_of(values, np.array(widened(values) * (1 - _MOST_CHANGE), values.dtype))

    def scalar(leaf: object) -> object:
        return type(leaf)(leaf * (1 - _MOST_CHANGE)) if isinstance(leaf, float | np.floating) else leaf

    changed: Case = map_leaves(scalar, map_floats(array, case))
    return changed


# From the move that is least likely to leave a side's domain to the one that is most likely to.
_MOVES: tuple[tuple[str, Callable[[Case], Case]], ...] = (
    (_OF_FLOATS, lambda case: map_floats(_within_its_range, case)),
    (_OF_ORDER, lambda case: _reordered(case, keep_sorted=True)),
    (_OF_ORDER, lambda case: _reordered(case, keep_sorted=False)),
    (_OF_FLOATS, _smaller),
)


def moved(case: Case) -> MovedCase | None:
    """Apply the first move that changes anything. The given inputs stay as they are."""
    # A new array in the place of one that an optimiser holds would not reach it.
    before, held = fingerprint(case), held_arrays(case)
    free = map_leaves(lambda leaf: _Kept(leaf) if id(leaf) in held else leaf, case) if held else case
    with np.errstate(all="ignore"):
        for words, apply in _MOVES:
            changed = map_leaves(lambda leaf: leaf.value if isinstance(leaf, _Kept) else leaf, apply(free))
            if fingerprint(changed) != before:
                return MovedCase(changed, words)
    return None
