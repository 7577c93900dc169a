"""Copies that keep types, devices and memory layout."""

import copy
import inspect
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ..errors import NestingError, PerfguardError
from ..log import logger
from .libraries import Array, imported_libraries, library_of
from .nested import SCALARS, is_flat_list, map_leaves
from .overlaps import CACHE_LINE, copies_in_one_block, has_plain_memory, overlaps_in
from .to_numpy import is_array, leaf_to_host

_BUILT_IN = frozenset({dict, list, tuple, set, OrderedDict})


def with_strides(array: Array, strides: Sequence[int]) -> Array:
    """A copy with the given strides that starts on a cache line.

    Layout changes both speed and, in faulty code, results; so does alignment, which must not favour a side.
    """
    reaches = [stride * (length - 1) for stride, length in zip(strides, array.shape, strict=True)]
    size = sum(map(abs, reaches)) + array.itemsize + CACHE_LINE
    # Code that ignores strides reads on from a reversed array's first element, and must not crash there.
    is_reversed = min(reaches, default=0) < 0
    buffer = np.zeros(size + min(size, array.nbytes), np.uint8) if is_reversed else np.empty(size, np.uint8)
    offset = -buffer.ctypes.data % CACHE_LINE - sum(reach for reach in reaches if reach < 0)
    clone: Array = np.ndarray(array.shape, array.dtype, buffer, offset, tuple(strides))
    clone[...] = array
    return clone


def in_layout_of(array: Array, values: Array) -> Array:
    """Give ``values``, which may have another dtype, with the order and the gaps that ``array`` has."""
    strides = tuple(stride // array.itemsize * values.itemsize for stride in array.strides)
    is_plain = type(values) is np.ndarray and not any(stride % array.itemsize for stride in array.strides)
    return with_strides(values, strides) if is_plain and values.strides != strides else values


def _copy_array(array: Array) -> Array:
    if type(array) not in (np.ndarray, np.memmap) or not has_plain_memory(array):
        return copy.deepcopy(array)
    clone = with_strides(array, array.strides)
    clone.flags.writeable = array.flags.writeable
    return clone


def is_plain_function(value: Any) -> bool:
    """As opposed to an object with state that can also be called, such as a torch module."""
    return callable(value) and not inspect.isfunction(type(value).__call__)


def _deep_copy(value: Any, memo: dict[int, Any]) -> Any:
    """``deepcopy`` keeps a list of all that it has copied in its memo, under the memo's own id."""
    originals = memo.setdefault(id(memo), [])
    known, clone = len(originals), copy.deepcopy(value, memo)
    for original in originals[known:]:
        for library in imported_libraries() if id(original) in memo and type(original) not in _BUILT_IN else ():
            library.complete_copy(original, memo[id(original)], lambda part: copy.deepcopy(part, memo))
    return clone


def _copy_leaf(value: Any, memo: dict[int, Any]) -> Any:
    # A copy of a function would lose its compiled code, and a sentinel its identity.
    if type(value) in SCALARS or type(value) is object or is_plain_function(value):
        return value
    if isinstance(value, np.ndarray):
        return _copy_array(value)
    if is_flat_list(value):
        return list(value)
    if library := library_of(value):
        return library.copy(value)
    known = len(memo)
    try:
        return _deep_copy(value, memo)
    except Exception:  # a session, a lock, a module: shared
        logger.debug("a %s cannot be copied, and is shared", type(value).__name__, exc_info=True)
        while len(memo) > known:  # The new entries may be half-made copies.
            memo.popitem()
        if isinstance(value, Iterator):
            raise PerfguardError(
                f"an input is a {type(value).__name__}, which the first call would use up. Pass a list."
            ) from None
        return value


def copy_inputs(value: Any, stand_in: Callable[[Any], Any | None] = lambda leaf: None) -> Any:
    """A deep copy that keeps types, devices, memory layout, overlaps, and which leaves are the same object.

    ``stand_in`` may give something to use in place of a leaf's copy.
    """
    found: dict[int, Any] = {}
    # One memo serves all leaves, so that the copy of an optimiser points at the copies of its parameters.
    memo: dict[int, Any] = {}
    stood_in = set[int]()

    def copy_if_simple(leaf: Any) -> Any:
        if id(leaf) not in found:
            found[id(leaf)] = leaf
            if (given := stand_in(leaf)) is not None:
                memo[id(leaf)] = given
                stood_in.add(id(leaf))
            elif type(leaf) in SCALARS or is_array(leaf):
                memo[id(leaf)] = _copy_leaf(leaf, memo)
        return memo.get(id(leaf), leaf)

    try:
        clone = map_leaves(copy_if_simple, value)
    except NestingError:
        return copy.deepcopy(value)
    originals = list(found.values())
    groups = [group for group in overlaps_in(originals) if not all(id(originals[at]) in stood_in for at, _ in group)]
    if len(memo) == len(found) and not groups:
        return clone
    del clone
    for group in groups:
        views = [originals[at] for at, _ in group]
        memo.update(zip(map(id, views), copies_in_one_block(views, [offset for _, offset in group]), strict=True))
    for leaf in originals:
        if id(leaf) not in memo:
            memo[id(leaf)] = _copy_leaf(leaf, memo)
    # A container may make its children anew each time that it is opened.
    return map_leaves(lambda leaf: memo[id(leaf)] if id(leaf) in memo else _copy_leaf(leaf, {}), value)


def _snapshot_of_leaf(leaf: Any) -> Any:
    host = leaf_to_host(leaf)
    if isinstance(host, np.ndarray) and not host.dtype.hasobject:
        return host.copy(order="K")
    return library.frozen(host) if (library := library_of(host)) else _copy_leaf(host, {})


def snapshot(value: Any) -> Any:
    """Host values that no later call can change."""
    if type(value) is np.ndarray and not value.dtype.hasobject:  # A loop has thousands of these.
        return value.copy("K")
    return _snapshot_of_leaf(value) if library_of(value) else map_leaves(_snapshot_of_leaf, value)
