"""Take rows out of an array, and put rows together again."""

from typing import Any

import numpy as np

from .libraries import RowIndex, index_along, library_of


def take_rows(value: Any, index: RowIndex, axis: int = 0) -> Any:
    """Index a list, an array or a data frame along one axis. An int drops that axis."""
    if isinstance(value, list):
        return [value[row] for row in index] if isinstance(index, list) else value[index]
    if library := library_of(value):
        return library.take_rows(value, index, axis)
    return index_along(value, index, axis)


def join_rows(parts: list[Any], axis: int, stack: bool) -> Any:
    """Host values as one; those that are no arrays stay a list. ``stack`` adds the axis."""
    first = parts[0]
    if library := library_of(first):
        return library.join_rows(parts, axis, stack)
    if not all(isinstance(each, np.ndarray | np.generic) for each in parts):
        return parts
    namespace: Any = np.ma if any(np.ma.isMaskedArray(each) for each in parts) else np
    if not first.ndim:
        return namespace.stack(parts)
    return namespace.stack(parts, axis=axis) if stack else namespace.concatenate(parts, axis=axis)
