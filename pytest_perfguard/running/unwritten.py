"""Make memory that a side never writes show, by filling beforehand what its allocators will hand out."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..arrays.libraries import imported_libraries
from ..arrays.nested import leaves
from ..log import logger

# Huge as any float, and no likely label. A NaN could pass for the reference's own.
FILL_BYTE = 0x7B
_MOST_SPARES, _MEDIUM = 15, 2**22
_MOST_SMALL_SPARES, _SMALL_SPARES_BYTES = 63, 2**16  # A heap that has long been in use has many small gaps.
_FLOAT32_BYTES = 4


def _spares(size: int) -> int:
    """Allocators keep several free blocks of a size, and temporaries may have left the answer in any of them."""
    most = max(_MOST_SPARES, min(_MOST_SMALL_SPARES, _SMALL_SPARES_BYTES // size))
    return min(most, max(3, 2 * _MEDIUM // size)) if size <= _MEDIUM else 0


def block_sizes(output: Any, repeats: int = 1) -> Counter[int]:
    """The allocations that a side with this host output, ``repeats`` times as long, is likely to make."""
    sizes = Counter[int]()
    for leaf in leaves(output):
        if isinstance(leaf, np.ndarray | np.generic) and leaf.nbytes and not leaf.dtype.hasobject:
            sizes[repeats * leaf.nbytes] += 1
            if leaf.dtype == np.float64 and repeats * leaf.nbytes <= _MEDIUM:
                sizes[repeats * leaf.size * _FLOAT32_BYTES] += 1
    return sizes


def _filled_by_numpy(size: int, byte: int) -> object:
    block = np.empty(size, np.uint8)
    block.fill(byte)
    return block


def fill_free_memory(sizes: Mapping[int, int]) -> None:
    """Take free blocks of these sizes, fill them, and free them again."""
    for filler in (_filled_by_numpy, *(each for library in imported_libraries() for each in library.fillers())):
        try:
            blocks = [filler(size, FILL_BYTE) for size, number in sizes.items() for _ in range(number + _spares(size))]
            blocks.clear()
        except Exception:  # a full device, say
            logger.debug("free memory could not be filled", exc_info=True)


def count_filled(output: Any) -> int:
    """How many elements of a host output still hold the filling."""
    total = 0
    for leaf in leaves(output):
        # One or two such bytes are a plausible value.
        if isinstance(leaf, np.ndarray) and leaf.itemsize >= _FLOAT32_BYTES and leaf.dtype.kind in "iufc":
            filled = np.full(leaf.itemsize, FILL_BYTE, np.uint8).view(leaf.dtype)[0]
            total += int(np.count_nonzero(np.asarray(leaf) == filled))
    return total
