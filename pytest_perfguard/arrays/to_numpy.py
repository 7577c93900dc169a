"""Bring any library's arrays to the host, as numpy, scipy.sparse or pandas values."""

import io
import sys
from collections.abc import AsyncIterator, Awaitable, Iterator
from typing import Any

import numpy as np

from ..errors import NestingError, PerfguardError
from .libraries import imported_libraries, is_instance, library_of, sparse_library_of
from .nested import SCALARS, leaves, map_leaves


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


def refuse_lazy(value: Any) -> None:
    """Work that has not run yet would time as free, and compare as nothing."""
    is_lazy = (
        isinstance(value, Iterator | AsyncIterator | Awaitable)
        or is_instance(value, "concurrent.futures", "Future")
        or any(library.is_lazy(value) for library in imported_libraries())
        or (hasattr(type(value), "__dask_graph__") and value.__dask_graph__() is not None)
    )
    if is_lazy and not isinstance(value, io.IOBase):
        raise PerfguardError(
            f"the output is lazy ({type(value).__name__}): its work has not run, so there is nothing to "
            "compare or time. Finish it inside the callable, as in `lambda x: list(f(x))`."
        )


def leaf_to_host(value: Any) -> Any:
    """A numpy, scipy.sparse or pandas value for an array of any library; anything else as it is."""
    if type(value) in SCALARS or isinstance(value, np.ndarray | np.generic | list):
        return value
    if library := library_of(value):
        return library.to_host(value)
    for library in imported_libraries():
        if (contents := library.contents(value)) is not None:
            return contents
    refuse_lazy(value)
    if hasattr(type(value), "__array__"):
        return np.asarray(value)
    return np.from_dlpack(value) if hasattr(type(value), "__dlpack__") else value


def to_host(value: Any) -> Any:
    return map_leaves(leaf_to_host, value)


def size_of(value: Any) -> int:
    """The bytes in a nested value's arrays, as far as they tell."""
    try:
        return sum(int(getattr(leaf, "nbytes", 0)) for leaf in leaves(value))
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
