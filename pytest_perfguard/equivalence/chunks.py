"""Walk arrays of one shape in pieces that fit a core's cache."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..arrays.libraries import Array

CHUNK = 65_536


class Place(NamedTuple):
    """Where a flat chunk lies in its array."""

    axes: Sequence[int]  # the array's axes, in the chunk's order
    slices: tuple[slice, ...]
    shape: tuple[int, ...]

    def _start(self, position: int) -> int:
        return int(self.slices[position].start) if position < len(self.slices) else 0

    def index_of(self, flat: Any) -> tuple[int, ...]:
        local = np.unravel_index(flat, self.shape) if self.shape else ()
        positions = (self.axes.index(axis) for axis in range(len(self.shape)))
        return tuple(int(local[position]) + self._start(position) for position in positions)

    def rows_with(self, flags: Array) -> tuple[slice, Any]:
        """The array's rows that the chunk touches, and which of them hold a flag."""
        position = self.axes.index(0)
        others = tuple(each for each in range(len(self.shape)) if each != position)
        start = self._start(position)
        return slice(start, start + self.shape[position]), flags.reshape(self.shape).any(axis=others)


def _slices(shape: Sequence[int], size: int) -> Iterator[tuple[slice, ...]]:
    inner = math.prod(shape[1:])
    if inner <= size:
        step = size // max(inner, 1)
        yield from ((slice(start, start + step),) for start in range(0, shape[0], step))
        return
    for index in range(shape[0]):
        yield from ((slice(index, index + 1), *rest) for rest in _slices(shape[1:], size))


def chunks(*arrays: Array) -> Iterator[tuple[Place, list[Array]]]:
    """Flat pieces of each array, in the first one's memory order."""
    first = arrays[0]
    if first.size <= CHUNK:
        yield Place(range(first.ndim), (), first.shape), [array.reshape(-1) for array in arrays]
        return
    axes = sorted(range(first.ndim), key=lambda axis: -abs(first.strides[axis]))
    turned = [array.transpose(axes) for array in arrays]
    for index in _slices(turned[0].shape, CHUNK):
        blocks = [array[index] for array in turned]
        yield Place(axes, index, blocks[0].shape), [block.reshape(-1) for block in blocks]


def row_chunks(*arrays: Array) -> Iterator[tuple[tuple[slice, ...], list[Array]]]:
    """Pieces that keep the last axis whole, each with its index."""
    *leading, width = arrays[0].shape
    for index in _slices(leading, max(1, CHUNK // width)) if leading else [()]:
        yield index, [array[index] for array in arrays]
