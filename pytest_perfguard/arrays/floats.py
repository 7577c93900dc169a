"""Change the arrays in a nested value, or only its floats, whichever library holds them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .libraries import Array, library_of
from .nested import map_leaves
from .to_numpy import has_floats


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
