"""Make memory that a side never writes show, by filling what its allocators hand out."""

import contextlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..arrays.libraries import Filler, imported_libraries
from ..arrays.nested import leaves
from ..log import logger

# Huge as any float, and no likely label. A NaN could pass for the reference's own.
FILL_BYTE = 0x7B
_MOST_SPARES, _MEDIUM = 15, 2**22
_MOST_ON_A_DEVICE = 64  # Each costs the launch of a kernel.
_FLOAT32_BYTES = 4


def _spares(size: int, cached_bytes: int | None) -> int:
    """Allocators keep several free blocks of a size, and temporaries may have left the answer in any of them."""
    if cached_bytes is not None:
        return min(cached_bytes // size, _MOST_ON_A_DEVICE)
    if size > _MEDIUM:  # Such a block goes back to the system.
        return 0
    return min(_MOST_SPARES, max(3, 2 * _MEDIUM // size))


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


def _fill_free_memory(sizes: Mapping[int, int]) -> None:
    """Take free blocks of these sizes, fill them, and free them again."""
    fillers = (each for library in imported_libraries() for each in library.fillers())
    for allocate, cached_bytes in (Filler(_filled_by_numpy), *fillers):
        try:
            counts = ((size, number + _spares(size, cached_bytes)) for size, number in sizes.items())
            blocks = [allocate(size, FILL_BYTE) for size, number in counts for _ in range(number)]
            blocks.clear()
        except Exception:  # a full device, say
            logger.debug("free memory could not be filled", exc_info=True)


@contextlib.contextmanager
def memory_filled(sizes: Mapping[int, int] | None) -> Iterator[list[int]]:
    """Free blocks of these sizes may hold the right answer. Give the words that allocators fill in by themselves."""
    with contextlib.ExitStack() as stack:
        libraries = imported_libraries() if sizes else []
        if sizes:
            _fill_free_memory(sizes)
        yield [word for library in libraries if (word := stack.enter_context(library.filling_new_memory()))]


def to_our_filling(snapshot: Any, words: Sequence[int]) -> None:
    """An allocator's own word may be a NaN, so in this copy of an output it gives way to our filling."""
    for leaf in leaves(snapshot) if words else ():
        # Among millions of 32-bit integers, such as hashes, one may be that word by chance.
        if type(leaf) is np.ndarray and leaf.dtype in (np.float32, np.float64, np.complex64, np.int64):
            bits = leaf.view(f"u{leaf.itemsize}")
            for word in words:
                is_filled = bits == np.full(leaf.itemsize // 4, word, np.uint32).view(bits.dtype)[0]
                bits[is_filled] = int.from_bytes(bytes([FILL_BYTE]) * leaf.itemsize, "little")


def count_filled(output: Any) -> int:
    """How many elements of a host output still hold the filling."""
    total = 0
    for leaf in leaves(output):
        # One or two such bytes are a plausible value.
        if isinstance(leaf, np.ndarray) and leaf.itemsize >= _FLOAT32_BYTES and leaf.dtype.kind in "iufc":
            filled = np.full(leaf.itemsize, FILL_BYTE, np.uint8).view(leaf.dtype)[0]
            total += int(np.count_nonzero(np.asarray(leaf) == filled))
    return total
