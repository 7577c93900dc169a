"""The arguments of one call, and who gets which copy of them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ..arrays.copies import copy_inputs, has_plain_memory
from ..arrays.libraries import library_of, table_library_of
from ..arrays.nested import is_flat_list
from .to_numpy import size_of

_LARGE_BYTES = 16 * 2**20


class Case(NamedTuple):
    """The arguments of one call of a side."""

    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]


def by_name(case: Case) -> dict[str, object]:
    """As a bundle stores them."""
    args, kwargs = case
    return {"args": args, "kwargs": dict(kwargs)}


def is_large(value: object) -> bool:
    """Too large to keep a copy of, just in case."""
    return size_of(value) >= _LARGE_BYTES


def _is_plain_buffer(leaf: object) -> bool:
    """As opposed to pandas' and sparse objects, in which one side's calls would fill caches for the other's."""
    if library := library_of(leaf):
        return library.is_dense(leaf) and not table_library_of(leaf)
    return is_flat_list(leaf) or (isinstance(leaf, np.ndarray) and has_plain_memory(leaf))


def as_given(case: Case) -> Case:
    """What each side's copies are made from. Large arrays are the user's own, which no side gets to see."""
    kept: Case = copy_inputs(case, lambda leaf: leaf if _is_plain_buffer(leaf) and is_large(leaf) else None)
    return kept


class SharedBuffers:
    """One copy of each dense input for both sides, since where a buffer lies can change its speed by a third."""

    def __init__(self) -> None:
        self._copies: dict[int, tuple[object, object]] = {}

    def copy_of(self, leaf: object) -> object | None:
        if not _is_plain_buffer(leaf):
            return None
        if id(leaf) not in self._copies:
            self._copies[id(leaf)] = leaf, copy_inputs(leaf)
        return self._copies[id(leaf)][1]
