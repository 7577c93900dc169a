"""The switch by which torch's allocator for the CPU fills each block that it hands out. It is private to torch."""

import contextlib
import ctypes
from collections.abc import Iterator

import torch

from ...caches import cached

_JUNK = 0x7FEDBEEF  # c10/core/impl/alloc_cpu.cpp repeats this word.


@cached()
def junk_switch() -> ctypes.c_bool | None:
    """Give None where it is exported under another name, as on Windows."""
    try:
        return ctypes.c_bool.in_dll(ctypes.CDLL(torch._C.__file__), "FLAGS_caffe2_cpu_allocator_do_junk_fill")
    except (OSError, ValueError):
        return None


@contextlib.contextmanager
def filling_new_memory() -> Iterator[int | None]:
    if (switch := junk_switch()) is None:
        yield None
        return
    before, switch.value = switch.value, True
    try:
        yield _JUNK
    finally:
        switch.value = before
