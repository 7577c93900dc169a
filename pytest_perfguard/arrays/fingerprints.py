"""Tell whether a call has changed a value, without keeping a copy of it."""

import pickle
import random
import zlib
from typing import Any

import numpy as np

from ..errors import NestingError, PerfguardError
from ..log import logger
from .copies import has_plain_memory, is_plain_function
from .libraries import Array, imported_libraries, library_of, sparse_library_of
from .nested import SCALARS, leaves, split

_SLAB_BYTES = 2**22


def checksum(array: Array) -> int:
    """Of the elements in C order. Another layout is packed a slab at a time, so that it needs no full copy."""
    if array.flags.c_contiguous:
        return zlib.crc32(array.reshape(-1).view(np.uint8).data)
    total, rows = 0, max(1, _SLAB_BYTES * len(array) // array.nbytes)
    for start in range(0, len(array), rows):
        total = zlib.crc32(np.ascontiguousarray(array[start : start + rows]).reshape(-1).view(np.uint8).data, total)
    return total


def _is_random_generator(value: Any) -> bool:
    if isinstance(value, np.random.Generator | np.random.RandomState | random.Random):
        return True
    return any(library.is_generator(value) for library in imported_libraries())


def _object_fingerprint(value: Any) -> object:
    if is_plain_function(value) or _is_random_generator(value):  # advancing a generator is no change
        return None
    for library in imported_libraries():
        if (state := library.state_of(value)) is not None:
            return fingerprint(state)
    try:
        return zlib.crc32(pickle.dumps(value))
    except Exception:  # a local class, say
        logger.debug("a %s cannot be pickled, so its attributes are read", type(value).__name__, exc_info=True)
    try:
        return fingerprint(vars(value))
    except Exception:
        logger.debug("changes to a %s cannot be seen", type(value).__name__, exc_info=True)
    return None


def _leaf_fingerprint(value: Any) -> object:
    if type(value) in SCALARS:
        return repr(value) if isinstance(value, float | complex) else value  # NaN must equal itself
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
    if type(value) is np.ndarray and has_plain_memory(value):
        return value.shape, value.dtype, checksum(value)
    return _object_fingerprint(value)


def fingerprint(value: Any) -> object:
    """Something small that changes when ``value`` does."""
    try:
        names = node.names if (node := split(value)) else None
        return names, [_leaf_fingerprint(leaf) for leaf in leaves(value)]
    except NestingError:
        return _leaf_fingerprint(value)
