"""Where arrays lie in memory, and copies of views that overlap as the originals do."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .libraries import Array, Span, library_of
from .nested import SCALARS, leaves

CACHE_LINE = 64
Overlap = list[tuple[int, int]]  # Each of some arrays has its position in a list, and its offset in bytes.


def has_plain_memory(array: Array) -> bool:
    return array.nbytes > 0 and not array.dtype.hasobject and array.dtype.kind != "T"


def _reaches(array: Array) -> list[int]:
    return [stride * (length - 1) for stride, length in zip(array.strides, array.shape, strict=True)]


def span_of(value: Any) -> Span | None:
    if not isinstance(value, np.ndarray):
        return library.span_of(value) if (library := library_of(value)) else None
    owner, reaches = value, _reaches(value)
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    start = value.__array_interface__["data"][0] + sum(reach for reach in reaches if reach < 0)
    size = sum(map(abs, reaches)) + value.itemsize if value.size else 0
    return Span(owner, start, start + size, frees_it=owner.flags.owndata)


def are_parts_of(values: object, whole: object) -> bool:
    """Tell whether any change to a leaf of ``values`` would be a change to ``whole``."""
    known = {id(leaf): span_of(leaf) for leaf in leaves(whole)}

    def is_part(leaf: Any) -> bool:
        if type(leaf) in SCALARS or isinstance(leaf, np.number) or id(leaf) in known:
            return True
        span = span_of(leaf)
        return span is not None and any(each and each.start <= span.start < each.end for each in known.values())

    return all(map(is_part, leaves(values)))


def can_overlap(value: Any) -> bool:
    return has_plain_memory(value) if type(value) in (np.ndarray, np.memmap) else library_of(value) is not None


def overlaps_in(values: Sequence[Any]) -> list[Overlap]:
    """Find the groups of one library's arrays whose memory overlaps. An object that comes twice counts once."""
    if len(values) < 2:
        return []
    firsts = {id(value): at for at, value in reversed(list(enumerate(values))) if can_overlap(value)}
    if len(firsts) < 2:
        return []
    spans = {at: span for at in firsts.values() if (span := span_of(values[at])) and span.start < span.end}
    kinds = {at: getattr(library_of(values[at]), "name", "") for at in spans}
    groups: list[Overlap] = []
    kind, start, end = "", 0, 0
    for at in sorted(spans, key=lambda at: (kinds[at], spans[at].start)):
        if kinds[at] != kind or spans[at].start >= end:
            groups.append([])
            kind, start, end = kinds[at], spans[at].start - spans[at].start % CACHE_LINE, 0
        groups[-1].append((at, spans[at].start - start))
        end = max(end, spans[at].end)
    return [group for group in groups if len(group) > 1]


def copies_in_one_block(values: Sequence[Any], offsets: Sequence[int]) -> list[Any]:
    if library := library_of(values[0]):
        return library.copies_in_one_block(values, offsets)
    ends = (at + sum(map(abs, _reaches(each))) + each.itemsize for each, at in zip(values, offsets, strict=True))
    # Code that ignores strides reads on from a reversed array's first element, and must not crash there.
    block, copies = np.zeros(max(ends) + max(each.nbytes for each in values) + CACHE_LINE, np.uint8), []
    for array, offset in zip(values, offsets, strict=True):
        first = -block.ctypes.data % CACHE_LINE + offset - sum(reach for reach in _reaches(array) if reach < 0)
        clone: Array = np.ndarray(array.shape, array.dtype, block, first, array.strides)
        clone[...] = array
        clone.flags.writeable = array.flags.writeable
        copies.append(clone)
    return copies
