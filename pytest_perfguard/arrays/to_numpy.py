"""Bring any library's arrays to the host, as numpy or scipy.sparse values. Tables stay as they are."""

import io
import sys
from collections.abc import AsyncIterator, Awaitable, Iterator
from typing import Any

import numpy as np

from ..errors import NestingError, PerfguardError
from .libraries import imported_libraries, is_instance, library_of, sparse_library_of
from .nested import SCALARS, leaves, map_leaves

_LABELS = ("columns", "column_names", "schema", "dims", "units")


def is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or library_of(value) is not None


def is_dense_array(value: Any) -> bool:
    if library := library_of(value):
        return library.is_dense(value)
    return isinstance(value, np.ndarray)


def dtype_name(value: Any) -> str:
    """As numpy spells it; empty for a value that has none."""
    library = library_of(value)
    return library.dtype_name(value) if library else str(getattr(value, "dtype", ""))


def has_floats(value: Any) -> bool:
    return dtype_name(value).startswith(("float", "bfloat", "complex"))


def _is_lazy_frame(value: Any) -> bool:
    """narwhals knows those of DuckDB, Ibis and Spark."""
    if any(library.is_lazy(value) for library in imported_libraries()):
        return True
    if library_of(value) or not hasattr(type(value), "columns"):
        return False
    import narwhals

    return isinstance(narwhals.from_native(value, pass_through=True), narwhals.LazyFrame)


def refuse_lazy(value: Any) -> None:
    """Work that has not run yet would time as free, and compare as nothing."""
    is_lazy = (
        isinstance(value, Iterator | AsyncIterator | Awaitable)
        or is_instance(value, "concurrent.futures", "Future")
        or (hasattr(type(value), "__dask_graph__") and value.__dask_graph__() is not None)
    )
    if is_lazy and not isinstance(value, io.IOBase):
        fix = "Finish it inside the callable, as in `lambda x: list(f(x))`."
    elif _is_lazy_frame(value):
        fix = "Collect it inside the callable, as in `lambda x: f(x).collect()` for polars."
    else:
        return
    raise PerfguardError(
        f"the output is lazy ({type(value).__name__}): its work has not run, so there is nothing to compare or "
        f"time. {fix}"
    )


def labels_beside_values(value: Any) -> str | None:
    """Name an attribute of an unknown container that a plain array of its values would lose."""
    if isinstance(value, np.ndarray | np.generic) or library_of(value):
        return None
    kind = type(value)
    is_container = any(hasattr(kind, name) for name in ("__array__", "__arrow_c_stream__", "__dataframe__"))
    return next((name for name in _LABELS if hasattr(value, name)), None) if is_container else None


def leaf_to_host(value: Any) -> Any:
    """A numpy or scipy.sparse value for an array of any library; anything else as it is."""
    if type(value) in SCALARS or isinstance(value, np.ndarray | np.generic | list):
        return value
    if library := library_of(value):
        return library.to_host(value)
    for library in imported_libraries():
        if (contents := library.contents(value)) is not None:
            return contents
    refuse_lazy(value)
    if labels_beside_values(value):  # The user's post= or check= may know it, and else the comparison refuses it.
        return value
    if hasattr(type(value), "__array__"):
        return np.asarray(value)
    return np.from_dlpack(value) if hasattr(type(value), "__dlpack__") else value


def to_host(value: Any) -> Any:
    return map_leaves(leaf_to_host, value)


def _size_of_leaf(leaf: Any) -> int:
    return library.size_of(leaf) if (library := library_of(leaf)) else int(getattr(leaf, "nbytes", 0))


def size_of(value: Any) -> int:
    """The bytes in a nested value's arrays, as far as they tell."""
    try:
        return sum(map(_size_of_leaf, leaves(value)))
    except (NestingError, RuntimeError):  # cyclic, or a sparse tensor
        return sys.maxsize


def densified(value: Any) -> Any:
    library = sparse_library_of(value)
    return library.to_dense(value) if library else value


def kinds_of_arrays(value: Any) -> set[str]:
    """The library and device of each array in it, and the types of what stands where an array could."""

    def kind(leaf: Any) -> str:
        if library := library_of(leaf):
            device = str(getattr(leaf, "device", "cpu"))
            return library.name if "cpu" in device.lower() else f"{library.name} on {device}"
        return "numpy" if isinstance(leaf, np.ndarray | np.generic) else type(leaf).__name__

    return {kind(leaf) for leaf in leaves(value) if type(leaf) not in (type(None), str, bytes, bool, int)}
