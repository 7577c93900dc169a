"""The same values, laid out otherwise in memory."""

import math
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np

from ..arrays.cases import Case
from ..arrays.copies import with_strides
from ..arrays.libraries import Array, imported_libraries, library_of
from ..arrays.overlaps import has_plain_memory
from .example import Example, Variation


def _with_steps(array: Array, step: int) -> Array:
    packed = (array.itemsize * math.prod(array.shape[axis + 1 :]) for axis in range(array.ndim))
    return with_strides(array, [step * stride for stride in packed])


# Each has its words, and what lays an array out so.
_LAYOUTS: dict[str, tuple[str, Callable[[Array], Array]]] = {
    "fortran": ("Fortran order, as after a transposition", np.asfortranarray),
    "strided": ("a view with gaps between its elements", lambda array: _with_steps(array, 2)),
    "reversed": ("a view with negative strides", lambda array: _with_steps(array, -1)),
    "contiguous": ("C order", np.ascontiguousarray),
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
    words, lay_out = _LAYOUTS[name]

    def in_leaf(_: int, leaf: Any) -> Any:
        library = library_of(leaf)
        return library.with_values(leaf, lay_out) if library else lay_out(leaf)

    def may_refuse(error: Exception) -> bool:
        return name == "reversed" and any(each.has_no_reversed_arrays(error) for each in imported_libraries())

    def make(_: int, chosen: Collection[int]) -> tuple[Case, str]:
        return example.changed(chosen, in_leaf), example.words(words, chosen)

    return Variation(make, parts, may_refuse=may_refuse)


def layout_variations(example: Example) -> Iterator[Variation]:
    for name in _LAYOUTS:
        if parts := tuple(at for at in example.arrays if _can_take(example.leaves[at], name)):
            yield _variation(example, name, parts)
