"""Make new values from the arrays of any library: other floats, some of the rows, or rows put together."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .libraries import Array, RowIndex, index_along, library_of
from .nested import map_leaves
from .to_numpy import has_floats, is_dense_array


def _is_list_of_numbers(leaf: object) -> bool:
    return type(leaf) is list and set(map(type, leaf)) in ({float}, {int})


def map_arrays(change: Callable[[Array], Array], value: Any) -> Any:
    """``change`` gets each array, and each list of floats or of integers, as a numpy array."""

    def visit(leaf: Any) -> Any:
        if isinstance(leaf, np.ndarray):
            return change(leaf)
        if _is_list_of_numbers(leaf):
            array = np.array(leaf)
            # Integers past 64 bits come out as floats or objects.
            is_exact = (array.dtype.kind == "i") == (type(leaf[0]) is int)
            return changed.tolist() if is_exact and (changed := change(array)) is not array else leaf
        library = library_of(leaf)
        return library.with_values(leaf, change) if library else leaf

    return map_leaves(visit, value)


def map_floats(change: Callable[[Array], Array], value: Any) -> Any:
    """``change`` gets each array of floats as a numpy array, and may give it another float type."""
    return map_arrays(lambda array: change(array) if has_floats(array) and array.size else array, value)


def arrays_in(value: Any) -> list[Array]:
    """Give those that ``map_arrays`` would change, but for the empty ones."""
    found: list[Array] = []

    def note(array: Array) -> Array:
        found.extend([array] * (array.size > 0))
        return array

    map_arrays(note, value)
    return found


def floats_in(value: Any) -> list[Array]:
    return list(filter(has_floats, arrays_in(value)))


def take_rows(value: Any, index: RowIndex, axis: int = 0) -> Any:
    """Index a list, an array or a data frame along one axis. An int drops that axis."""
    if isinstance(value, list):
        return [value[row] for row in index] if isinstance(index, list) else value[index]
    if library := library_of(value):
        return library.take_rows(value, index, axis)
    return index_along(value, index, axis)


def row_taker(value: Any, axis: int) -> Callable[[int | slice], Any]:
    """``take_rows`` for many single rows of one value."""
    if axis == 0 and (isinstance(value, list) or is_dense_array(value)):
        take: Callable[[int | slice], Any] = value.__getitem__
        return take
    return lambda index: take_rows(value, index, axis)


def join_rows(parts: list[Any], axis: int, stack: bool) -> Any:
    """Host values as one; those that are no arrays stay a list. ``stack`` adds the axis."""
    first = parts[0]
    if library := library_of(first):
        return library.join_rows(parts, axis, stack)
    kinds = set(map(type, parts))
    if not all(issubclass(kind, np.ndarray | np.generic) for kind in kinds):
        return parts
    namespace: Any = np.ma if any(issubclass(kind, np.ma.MaskedArray) for kind in kinds) else np
    if not first.ndim:
        return namespace.stack(parts)
    return namespace.stack(parts, axis=axis) if stack else namespace.concatenate(parts, axis=axis)
