"""Move nested arguments to a backend, and results back."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..arrays.nested import map_leaves
from ..arrays.to_numpy import is_dense_array


def convert_arrays(asarray: Callable[[Any], Any], value: Any) -> Any:
    """Apply ``asarray`` to each numeric dense array in ``value``."""

    def convert(leaf: Any) -> Any:
        if not is_dense_array(leaf):
            return leaf
        return leaf if isinstance(leaf, np.ndarray) and leaf.dtype.kind in "OSUTMm" else asarray(leaf)

    return map_leaves(convert, value)


def with_transfers(fn: Callable[..., Any], asarray: Callable[[Any], Any], to_numpy: Callable[[Any], Any]) -> Any:
    """``fn`` from host values to host values."""

    def round_trip(*args: Any, **kwargs: Any) -> Any:
        return map_leaves(to_numpy, fn(*convert_arrays(asarray, args), **convert_arrays(asarray, kwargs)))

    return round_trip
