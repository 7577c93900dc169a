"""Copy, convert and fingerprint nested values, whichever library their arrays belong to."""

import contextlib
import copy
import inspect
import io
import pickle
import random
import zlib
from collections.abc import AsyncIterator, Awaitable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import NestingError, PerfguardError
from ..values import SCALARS, is_flat_list, leaves, map_leaves, split
from .libraries import imported_libraries, is_instance, library_of

Array = NDArray[Any]
_CACHE_LINE = 64


def is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or (type(value) not in SCALARS and library_of(value) is not None)


def with_strides(array: Array, strides: Sequence[int]) -> Array:
    """A copy with the given strides that starts on a cache line.

    Layout changes both speed and, in faulty code, results; so does alignment, which must not favour a side.
    """
    reaches = [stride * (length - 1) for stride, length in zip(strides, array.shape, strict=True)]
    buffer = np.empty(sum(map(abs, reaches)) + array.itemsize + _CACHE_LINE, np.uint8)
    offset = -buffer.ctypes.data % _CACHE_LINE - sum(reach for reach in reaches if reach < 0)
    clone: Array = np.ndarray(array.shape, array.dtype, buffer, offset, tuple(strides))
    clone[...] = array
    return clone


def has_plain_memory(array: Array) -> bool:
    return array.nbytes > 0 and not array.dtype.hasobject and array.dtype.kind != "T"


def _copy_array(array: Array) -> Array:
    if type(array) not in (np.ndarray, np.memmap) or not has_plain_memory(array):
        return copy.deepcopy(array)
    clone = with_strides(array, array.strides)
    clone.flags.writeable = array.flags.writeable
    return clone


def _is_function(value: Any) -> bool:
    """As opposed to an object with state that can also be called, such as a torch module."""
    return callable(value) and not inspect.isfunction(type(value).__call__)


def _copy_leaf(value: Any, memo: dict[int, Any] | None = None) -> Any:
    # A copy of a function would lose its compiled code, and a sentinel its identity.
    if type(value) in SCALARS or type(value) is object or _is_function(value):
        return value
    if isinstance(value, np.ndarray):
        return _copy_array(value)
    if is_flat_list(value):
        return list(value)
    if library := library_of(value):
        return library.copy(value)
    try:
        return copy.deepcopy(value, memo)
    except Exception:  # a session, a lock, a module: shared
        if memo:
            memo.clear()  # it may hold half-made copies
        if isinstance(value, Iterator):
            raise PerfguardError(
                f"an input is a {type(value).__name__}, which the first call would use up. Pass a list."
            ) from None
        return value


def copy_inputs(value: Any) -> Any:
    """A deep copy that keeps types, devices, memory layout, and which leaves are the same object."""
    copies: dict[int, tuple[Any, Any]] = {}

    memo: dict[int, Any] = {}  # shared, so that the copy of an optimiser belongs to the copy of its module

    def once(leaf: Any) -> Any:
        if id(leaf) not in copies:
            copies[id(leaf)] = leaf, _copy_leaf(leaf, memo)
        return copies[id(leaf)][1]

    try:
        return map_leaves(once, value)
    except NestingError:
        return copy.deepcopy(value)


def refuse_lazy(value: Any) -> None:
    """Work that has not run yet would time as free, and compare as nothing."""
    is_lazy = (
        isinstance(value, Iterator | AsyncIterator | Awaitable)
        or is_instance(value, "concurrent.futures", "Future")
        or is_instance(value, "polars", "LazyFrame")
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
    if is_instance(value, "onnxruntime", "OrtValue"):
        return value.numpy()
    refuse_lazy(value)
    if hasattr(type(value), "__array__"):
        return np.asarray(value)
    return np.from_dlpack(value) if hasattr(type(value), "__dlpack__") else value


def to_host(value: Any) -> Any:
    return map_leaves(leaf_to_host, value)


def snapshot(value: Any) -> Any:
    """Host values that no later call can change."""

    def take(leaf: Any) -> Any:
        host = leaf_to_host(leaf)
        if isinstance(host, np.ndarray) and not host.dtype.hasobject:
            return host.copy(order="K")
        return _copy_leaf(host)

    return map_leaves(take, value)


def checksum(array: Array) -> int:
    return zlib.crc32(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)


def _leaf_fingerprint(value: Any) -> object:
    if type(value) in SCALARS:
        return repr(value) if isinstance(value, float | complex) else value  # NaN must equal itself
    if _is_function(value):
        return None
    if is_instance(value, "torch.nn", "Module"):
        weights = [(weight, weight.grad) for weight in value.parameters()]
        return fingerprint([weights, list(value.buffers()), [part.training for part in value.modules()]])
    if library := library_of(value):
        if library.is_spent(value):
            return "spent"
        try:
            value = library.to_host(value)
        except PerfguardError:
            return None
        if is_instance(value, "scipy.sparse", "sparray") or is_instance(value, "scipy.sparse", "spmatrix"):
            # Reading a sparse matrix may sort it or set flags, which changes nothing.
            value = value.tocoo(copy=True)
            value.sum_duplicates()
            return value.shape, [checksum(part) for part in (value.data, *value.coords)]
    if type(value) is np.ndarray and has_plain_memory(value):
        return value.shape, value.dtype, checksum(value)
    if isinstance(value, np.random.Generator | np.random.RandomState | random.Random) or any(
        library.is_generator(value) for library in imported_libraries()
    ):
        return None  # advancing a random generator is no change
    with contextlib.suppress(Exception):
        return zlib.crc32(pickle.dumps(value))
    with contextlib.suppress(Exception):  # a local class, say
        return fingerprint(vars(value))
    return None


def fingerprint(value: Any) -> object:
    """Something small that changes when ``value`` does."""
    try:
        names = node.names if (node := split(value)) else None
        return names, [_leaf_fingerprint(leaf) for leaf in leaves(value)]
    except NestingError:
        return _leaf_fingerprint(value)


def take_rows(value: Any, index: Any, axis: int = 0) -> Any:
    """Index a list, an array or a data frame along one axis, with an int, a slice or a list of ints."""
    if isinstance(value, list):
        return [value[row] for row in index] if isinstance(index, list) else value[index]
    if hasattr(value, "tocsr"):
        value = value.tocsr()  # not every sparse format can be indexed
    picker = np.asarray(index) if isinstance(index, list) else index
    return getattr(value, "iloc", value)[(slice(None),) * axis + (picker,) if axis else picker]
