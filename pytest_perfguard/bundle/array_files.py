"""Read a .npy file, and lay it out as it was, at a cost that is known beforehand."""

import contextlib
import io
import math
import mmap
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..arrays.copies import with_strides
from ..arrays.libraries import Array, expect
from ..caches import cached
from .allowance import Allowance
from .refusals import exactly, refusing

ArrayReader = Callable[[str, Allowance], Array]  # It gets the name under which the array was written.

_LONGEST_HEADER = 2**16  # numpy parses a header as Python, which is slow for a long one.
_HUGE_PAGES_FROM = 2**22  # numpy asks for huge pages from this size on.


def _values_in(dtype: np.dtype[Any]) -> int:
    """The number of values in one element. Values that take no room still take time."""
    if dtype.subdtype:
        return max(math.prod(dtype.shape), 1) * _values_in(dtype.base)
    return max(sum(_values_in(dtype[name]) for name in dtype.names or ()), 1)


class _Header(NamedTuple):
    shape: tuple[int, ...]
    is_fortran: bool
    dtype: np.dtype[Any]


@cached(maxsize=64)  # Parsing takes longer than reading a small array, and many leaves have one shape.
def _parsed(text: bytes, is_first_version: bool) -> _Header:
    # Version 3 differs from 2 only in how the names of fields are encoded.
    read = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
    return _Header(*read(io.BytesIO(text), max_header_size=_LONGEST_HEADER))


def _read_header(file: io.BufferedIOBase) -> _Header:
    is_first_version = np.lib.format.read_magic(file) == (1, 0)
    length_field = file.read(2 if is_first_version else 4)
    length = int.from_bytes(length_field, "little")
    expect(length <= _LONGEST_HEADER, "a shorter header")
    return _parsed(length_field + file.read(length), is_first_version)


def read_array(file: io.BufferedIOBase, length: int, allowance: Allowance) -> Array:
    """Read the next ``length`` bytes. numpy allocates whatever the header says, so that is first held against them."""
    start = file.tell()
    shape, is_fortran, dtype = _read_header(file)
    size, stored = math.prod(shape), start + length - file.tell()
    is_whole = min(shape, default=0) >= 0 and size * dtype.itemsize == stored
    expect(is_whole, f"a header that fits the {stored:,} bytes of data, not the shape {shape}")
    allowance.spend(max(size, 1) * max(dtype.itemsize, _values_in(dtype)) - stored, "its dtype")
    if dtype.kind in "biufc":
        flat = np.empty(size, dtype)
        expect(file.readinto(flat.view(np.uint8).data) == stored, "all of its data")
        return flat.reshape(shape, order="F" if is_fortran else "C")
    file.seek(start)
    array: Array = np.lib.format.read_array(file, allow_pickle=False, max_header_size=_LONGEST_HEADER)
    return array


def arrays_in(path_of: Callable[[str], Path]) -> ArrayReader:
    """Each array is a file of its own."""

    def read(name: str, allowance: Allowance) -> Array:
        path = path_of(name)
        with refusing(name), path.open("rb") as file:
            allowance.spend_on_file(status := os.fstat(file.fileno()))
            return read_array(file, status.st_size, allowance)

    return read


def _span(array: Array, strides: Sequence[int]) -> int:
    return array.itemsize + sum(abs(stride) * (length - 1) for stride, length in zip(strides, array.shape, strict=True))


def _touched(array: Array, strides: Sequence[int]) -> int:
    """An upper bound on the bytes written to: each run of near elements takes its pages, and a page table."""
    runs, run = array.size, array.itemsize
    least = runs * (run + 2 * mmap.PAGESIZE)
    for stride, length in sorted(zip(map(abs, strides), array.shape, strict=True)):
        runs, run = runs // length, run + stride * (length - 1)
        least = min(least, runs * (run + 2 * mmap.PAGESIZE))
    return least


def _spread_thinly(array: Array, strides: Sequence[int]) -> Array:
    """``with_strides`` on small pages, of which only those that hold an element take memory."""
    pages = mmap.mmap(-1, _span(array, strides), access=mmap.ACCESS_COPY)
    if hasattr(mmap, "MADV_NOHUGEPAGE"):
        with contextlib.suppress(OSError):  # The kernel may have no huge pages.
            pages.madvise(mmap.MADV_NOHUGEPAGE)
    offset = -sum(stride * (length - 1) for stride, length in zip(strides, array.shape, strict=True) if stride < 0)
    spread: Array = np.ndarray(array.shape, array.dtype, pages, offset, tuple(strides))
    spread[...] = array
    return spread


def laid_out(array: Array, strides: Sequence[int], allowance: Allowance, exact: bool) -> Array:
    """Without ``exact``, an array whose gaps cannot be afforded stays packed."""
    expect(array.nbytes and len(strides) == array.ndim, "a stride for each axis of an array with data")
    expect(all(abs(exactly(int, stride)) <= sys.maxsize for stride in strides), "strides that fit in memory")
    span = _span(array, strides)
    gaps = max(span - array.nbytes, 0)
    if exact:  # A check will copy the array with its gaps.
        allowance.spend(gaps, "its strides")
        return with_strides(array, strides)
    if span < _HUGE_PAGES_FROM or not gaps:
        return with_strides(array, strides) if allowance.try_to_spend(gaps) else array
    try:
        return _spread_thinly(array, strides) if allowance.try_to_spend(_touched(array, strides)) else array
    except (OSError, OverflowError):  # This machine has too few addresses.
        return array
