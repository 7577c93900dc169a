"""Change the floats in a nested value, whichever library holds them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .host import has_floats
from .libraries import Array, library_of
from .nested import map_leaves


def is_list_of_floats(leaf: Any) -> bool:
    return type(leaf) is list and bool(leaf) and set(map(type, leaf)) == {float}


def map_floats(change: Callable[[Array], Array], value: Any) -> Any:
    """``change`` gets each array of floats as a numpy array, and may give it another float type."""

    def if_floats(array: Array) -> Array:
        return change(array) if has_floats(array) and array.size else array

    def visit(leaf: Any) -> Any:
        if isinstance(leaf, np.ndarray):
            return if_floats(leaf)
        if is_list_of_floats(leaf):
            return change(np.array(leaf)).tolist()
        library = library_of(leaf)
        return library.with_values(leaf, if_floats) if library else leaf

    return map_leaves(visit, value)
