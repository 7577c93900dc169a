"""A run is what a side did with one case. It also tells whether two outputs lie in the same memory."""

import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..arrays.libraries import Array, Span, library_of
from ..arrays.nested import is_flat_list, leaves


def _span_of_array(array: Array) -> Span:
    owner = array
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    reaches = [stride * (length - 1) for stride, length in zip(array.strides, array.shape, strict=True)]
    start = array.__array_interface__["data"][0] + sum(reach for reach in reaches if reach < 0)
    size = sum(map(abs, reaches)) + array.itemsize if array.size else 0
    return Span(owner, start, start + size, frees_it=owner.flags.owndata)


def _spans(output: object) -> Iterator[Span]:
    for leaf in leaves(output):
        if isinstance(leaf, np.ndarray):
            yield _span_of_array(leaf)
        elif library := library_of(leaf):
            yield library.span_of(leaf)
        elif is_flat_list(leaf) and leaf:
            yield Span.of_object(leaf)


class OutputMemory:
    """Where the arrays of one call's output lie.

    An address means something only until its memory is freed. An owner that frees its memory is watched through a
    weak reference, so that a large output can go. Any other owner is kept alive.
    """

    def __init__(self, output: object = None) -> None:
        spans = [span for span in _spans(output) if span.start < span.end]
        self._kept = [span for span in spans if not span.frees_it]
        self._watched = [(weakref.ref(span.owner), span.start, span.end) for span in spans if span.frees_it]

    def _addresses(self) -> list[tuple[int, int]]:
        kept = [(span.start, span.end) for span in self._kept]
        return kept + [(start, end) for owner, start, end in self._watched if owner() is not None]

    def overlaps(self, other: "OutputMemory") -> bool:
        ranges = sorted((*each, side) for side, memory in enumerate((self, other)) for each in memory._addresses())
        furthest = [0, 0]  # Where each side's ranges so far end.
        for start, end, side in ranges:
            if start < furthest[1 - side]:
                return True
            furthest[side] = max(furthest[side], end)
        return False


class Run(NamedTuple):
    output: Any  # A copy in host values, which no later call can change.
    seconds: float = 0.0  # Preparing the calls and copying the output do not count.
    changed: tuple[int, ...] = ()  # The positions of the arguments that it changed.
    array_kinds: frozenset[str] = frozenset()  # These are known only under strict=["array"].
    memory: OutputMemory = OutputMemory()
