"""Tell whether a call has changed a value, without keeping a copy of it."""

import pickle
import random
import zlib
from collections import deque
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from ..errors import PerfguardError
from ..log import logger
from .copies import is_plain_function
from .libraries import Array, imported_libraries, library_of, sparse_library_of
from .nested import SCALARS, split
from .overlaps import has_plain_memory

_SLAB_BYTES = 2**22
_MOST_OBJECTS = 1000  # Of those that cannot be pickled. The nearest ones come first.


def checksum(array: Array) -> int:
    """Of the elements in C order. Another layout is packed a slab at a time, so that it needs no full copy."""
    if array.flags.c_contiguous:
        return zlib.crc32(array.reshape(-1).view(np.uint8).data)
    total, rows = 0, max(1, _SLAB_BYTES * len(array) // array.nbytes)
    for start in range(0, len(array), rows):
        total = zlib.crc32(np.ascontiguousarray(array[start : start + rows]).reshape(-1).view(np.uint8).data, total)
    return total


def _of_array(value: object) -> object | None:
    if type(value) is np.ndarray and has_plain_memory(value):
        return value.shape, value.dtype, checksum(value)
    return None


def _is_random_generator(value: Any) -> bool:
    if isinstance(value, np.random.Generator | np.random.RandomState | random.Random):
        return True
    return any(library.is_generator(value) for library in imported_libraries())


class _Walk:
    """Goes through a value breadth first, and opens nothing twice, so that any graph of objects has an end."""

    def __init__(self, value: object) -> None:
        self._pending = deque([value])
        self._opened: dict[int, tuple[int, object]] = {}  # Each object stays alive, so that its id is not reused.
        self._objects_left = _MOST_OBJECTS

    def parts(self) -> Iterator[object]:
        while self._pending:
            yield self._part(self._pending.popleft())

    def _part(self, value: Any) -> object:
        if type(value) in SCALARS:
            return repr(value) if isinstance(value, float | complex) else value  # NaN must equal itself
        if id(value) in self._opened:
            return "again", self._opened[id(value)][0]
        if node := split(value):
            return self._open(value, node.children), node.names
        if library := library_of(value):
            if library.is_spent(value):
                return "spent"
            try:
                value = library.to_host(value)
            except PerfguardError:
                return None
        if sparse := sparse_library_of(value):
            # Not its bytes: reading a sparse matrix may sort it or set flags, which changes nothing.
            return value.shape, [checksum(part) for part in sparse.entries(value)]
        return _of_array(value) or self._of_object(value)

    def _open(self, value: object, children: Sequence[object]) -> int:
        self._opened[id(value)] = len(self._opened), value
        self._pending.extend(children)
        return len(children)

    def _of_object(self, value: Any) -> object:
        # Code is not state, and through a module one reaches everything. Advancing a generator is no change.
        if isinstance(value, ModuleType) or is_plain_function(value) or _is_random_generator(value):
            return None
        for library in imported_libraries():
            if (state := library.state_of(value)) is not None:
                return self._open(value, [state])
        if not self._objects_left:
            return None
        try:
            return zlib.crc32(pickle.dumps(value))
        except Exception:  # a local class, say
            logger.debug("a %s cannot be pickled, so its attributes are read", type(value).__name__, exc_info=True)
        self._objects_left -= 1
        return self._open(value, [getattr(value, "__dict__", None)])


def fingerprint(value: Any) -> object:
    """Something small that changes when ``value`` does."""
    return [part] if (part := _of_array(value)) else list(_Walk(value).parts())
