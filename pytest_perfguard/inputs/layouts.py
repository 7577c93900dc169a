"""The same values, laid out otherwise in memory."""

from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np

from ..arrays.cases import Case
from ..arrays.copies import has_plain_memory, with_strides
from ..arrays.libraries import Array, library_of
from .example import Example
from .variation import Change, Variation

REVERSED = "reversed"


def _packed_strides(array: Array) -> list[int]:
    return [array.itemsize * int(np.prod(array.shape[axis + 1 :])) for axis in range(array.ndim)]


_LAYOUTS: dict[str, Callable[[Array], Array]] = {
    "fortran": np.asfortranarray,
    "strided": lambda array: with_strides(array, [2 * stride for stride in _packed_strides(array)]),
    REVERSED: lambda array: with_strides(array, [-stride for stride in _packed_strides(array)]),
    "contiguous": np.ascontiguousarray,
}


def _can_take(leaf: Any, name: str) -> bool:
    if library := library_of(leaf):
        if name not in library.layouts or not library.is_dense(leaf):
            return False
        leaf = library.to_host(leaf)
    if type(leaf) is not np.ndarray or not has_plain_memory(leaf) or leaf.size < 2:
        return False
    return not {"fortran": leaf.flags.f_contiguous, "contiguous": leaf.flags.c_contiguous}.get(name)


def _variation(example: Example, name: str, parts: tuple[int, ...]) -> Variation:
    def in_leaf(_: int, leaf: Any) -> Any:
        library = library_of(leaf)
        return library.with_values(leaf, _LAYOUTS[name]) if library else _LAYOUTS[name](leaf)

    def make(_: int, chosen: Collection[int]) -> tuple[Case, Change]:
        return example.changed(chosen, in_leaf), Change(name, arguments=example.names(chosen, example.arrays))

    return Variation("layout", parts, 1, make)


def layout_variations(example: Example) -> Iterator[Variation]:
    for name in _LAYOUTS:
        if parts := tuple(at for at in example.arrays if _can_take(example.leaves[at], name)):
            yield _variation(example, name, parts)
