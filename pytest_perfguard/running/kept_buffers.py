"""Output arrays that outlive their call, such as a buffer that a side writes to every time."""

import contextlib
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..arrays.copies import copy_inputs
from ..arrays.host import has_floats
from ..arrays.libraries import library_of
from ..arrays.nested import leaves

_WRONG_VALUE = 123.0  # every float type holds it


def _owner(leaf: Any) -> object | None:
    if library := library_of(leaf):
        return library.memory_owner(leaf)
    if type(leaf) is not np.ndarray or not leaf.flags.writeable:
        return None
    while isinstance(leaf.base, np.ndarray):
        leaf = leaf.base
    return None if isinstance(leaf, np.memmap) else leaf  # never write to a user's file


class KeptBuffers:
    """The float arrays behind one call's output. It does not keep them alive: the side does, or they go."""

    def __init__(self, output: Any = None) -> None:
        owners = (_owner(leaf) for leaf in leaves(output))
        self._owners = [weakref.ref(each) for each in owners if has_floats(each)]

    def alive(self) -> dict[int, Any]:
        return {id(owner): owner for reference in self._owners if (owner := reference()) is not None}

    def shared_with(self, other: "KeptBuffers") -> list[Any]:
        theirs = other.alive()
        return [owner for key, owner in self.alive().items() if key in theirs]


@contextlib.contextmanager
def overwritten(buffers: Sequence[Any]) -> Iterator[None]:
    """They hold a wrong value at the start of the block, and their own again after it."""
    with contextlib.ExitStack() as stack:
        for buffer in buffers:
            stack.callback(buffer.__setitem__, ..., copy_inputs(buffer))
            buffer[...] = _WRONG_VALUE
        yield
