"""Copies that keep types, devices and memory layout."""

import copy
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ..errors import NestingError, PerfguardError
from ..log import logger
from .libraries import Array, library_of
from .nested import SCALARS, is_flat_list, map_leaves
from .to_numpy import leaf_to_host

_CACHE_LINE = 64


def with_strides(array: Array, strides: Sequence[int]) -> Array:
    """A copy with the given strides that starts on a cache line.

    Layout changes both speed and, in faulty code, results; so does alignment, which must not favour a side.
    """
    reaches = [stride * (length - 1) for stride, length in zip(strides, array.shape, strict=True)]
    size = sum(map(abs, reaches)) + array.itemsize + _CACHE_LINE
    # Code that ignores strides reads on from a reversed array's first element, and must not crash there.
    is_reversed = min(reaches, default=0) < 0
    buffer = np.zeros(size + min(size, array.nbytes), np.uint8) if is_reversed else np.empty(size, np.uint8)
    offset = -buffer.ctypes.data % _CACHE_LINE - sum(reach for reach in reaches if reach < 0)
    clone: Array = np.ndarray(array.shape, array.dtype, buffer, offset, tuple(strides))
    clone[...] = array
    return clone


def in_layout_of(array: Array, values: Array) -> Array:
    """Give ``values``, which may have another dtype, with the order and the gaps that ``array`` has."""
    strides = tuple(stride // array.itemsize * values.itemsize for stride in array.strides)
    is_plain = type(values) is np.ndarray and not any(stride % array.itemsize for stride in array.strides)
    return with_strides(values, strides) if is_plain and values.strides != strides else values


def has_plain_memory(array: Array) -> bool:
    return array.nbytes > 0 and not array.dtype.hasobject and array.dtype.kind != "T"


def _copy_array(array: Array) -> Array:
    if type(array) not in (np.ndarray, np.memmap) or not has_plain_memory(array):
        return copy.deepcopy(array)
    clone = with_strides(array, array.strides)
    clone.flags.writeable = array.flags.writeable
    return clone


def is_plain_function(value: Any) -> bool:
    """As opposed to an object with state that can also be called, such as a torch module."""
    return callable(value) and not inspect.isfunction(type(value).__call__)


def _copy_leaf(value: Any, memo: dict[int, Any] | None = None) -> Any:
    # A copy of a function would lose its compiled code, and a sentinel its identity.
    if type(value) in SCALARS or type(value) is object or is_plain_function(value):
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
        logger.debug("a %s cannot be copied, and is shared", type(value).__name__, exc_info=True)
        if memo:
            memo.clear()  # it may hold half-made copies
        if isinstance(value, Iterator):
            raise PerfguardError(
                f"an input is a {type(value).__name__}, which the first call would use up. Pass a list."
            ) from None
        return value


def copy_inputs(value: Any, stand_in: Callable[[Any], Any | None] = lambda leaf: None) -> Any:
    """A deep copy that keeps types, devices, memory layout, and which leaves are the same object.

    ``stand_in`` may give something to use in place of a leaf's copy.
    """
    copies: dict[int, tuple[Any, Any]] = {}
    memo: dict[int, Any] = {}  # shared, so that the copy of an optimiser belongs to the copy of its module

    def once(leaf: Any) -> Any:
        if id(leaf) not in copies:
            given = stand_in(leaf)
            copies[id(leaf)] = leaf, _copy_leaf(leaf, memo) if given is None else given
        return copies[id(leaf)][1]

    try:
        return map_leaves(once, value)
    except NestingError:
        return copy.deepcopy(value)


def snapshot(value: Any) -> Any:
    """Host values that no later call can change."""

    def take(leaf: Any) -> Any:
        host = leaf_to_host(leaf)
        if isinstance(host, np.ndarray) and not host.dtype.hasobject:
            return host.copy(order="K")
        return _copy_leaf(host)

    return map_leaves(take, value)
