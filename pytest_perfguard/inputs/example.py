"""The given inputs, leaf by leaf."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from ..arrays.cases import Case
from ..arrays.floats import map_floats
from ..arrays.libraries import Array, table_library_of
from ..arrays.nested import is_flat_list, map_leaves
from ..arrays.to_numpy import is_dense_array, leaf_to_host
from ..equivalence.tolerance import sample, widened
from ..running.differentiating import named_inputs

_SHORTEST_LIST = 3  # a shorter one is more likely a setting


def _float_arrays(leaf: Any) -> list[Array]:
    found: list[Array] = []

    def collect(array: Array) -> Array:
        found.append(array)
        return array

    map_floats(collect, leaf)
    return found


def _is_mask(array: Array) -> bool:
    values = np.unique(widened(sample(array)))
    return len(values) == 2 and 0 in values and array.size > 2


def is_symmetric(array: Array) -> bool:
    if array.ndim < 2 or array.shape[-1] != array.shape[-2] or array.shape[-1] < 2:
        return False
    corner = widened(array.reshape(-1, *array.shape[-2:])[0, :64, :64])
    return bool(np.allclose(corner, corner.conj().T, rtol=1e-5, atol=0) and len(np.unique(corner)) > 1)


def shape_of(leaf: Any) -> tuple[int, ...]:
    """As far as its lengths can change. A table's columns cannot."""
    if table_library_of(leaf):
        return (len(leaf),)
    if is_flat_list(leaf):
        return (len(leaf),) if len(leaf) >= _SHORTEST_LIST else ()
    return tuple(leaf.shape) if is_dense_array(leaf) else ()


class Example:
    def __init__(self, case: Case, argument_names: Sequence[str]) -> None:
        self.case = case
        named = named_inputs(case, argument_names)
        self._names, self.leaves = [name for name, _ in named], [leaf for _, leaf in named]
        self.arrays = tuple(at for at, leaf in enumerate(self.leaves) if shape_of(leaf) and 0 not in shape_of(leaf))
        floats = {at: arrays for at, leaf in enumerate(self.leaves) if (arrays := _float_arrays(leaf))}
        # Code may rely on what a mask holds, or on a matrix being positive definite.
        masks = {at for at, arrays in floats.items() if all(map(_is_mask, arrays)) and len(self.arrays) > 1}
        self.symmetric = {at for at, arrays in floats.items() if all(map(is_symmetric, arrays))}
        self.floats = tuple(at for at in floats if at not in masks)
        self.free_floats = tuple(at for at in self.floats if at not in self.symmetric)

    def float_arrays(self, positions: Collection[int]) -> list[Array]:
        return [array for at in positions for array in _float_arrays(self.leaves[at])]

    def host(self, position: int) -> Any:
        return leaf_to_host(self.leaves[position])

    def names(self, positions: Collection[int], among: Collection[int]) -> tuple[str, ...]:
        return () if len(positions) == len(among) else tuple(self._names[at] for at in sorted(positions))

    def changed(self, positions: Collection[int], change: Callable[[int, Any], Any]) -> Case:
        """One object that is passed twice stays one."""
        numbers = iter(range(len(self.leaves)))
        done: dict[int, Any] = {}

        def visit(leaf: Any) -> Any:
            if (at := next(numbers)) not in positions:
                return leaf
            if id(leaf) not in done:
                done[id(leaf)] = change(at, leaf)
            return done[id(leaf)]

        case: Case = map_leaves(visit, self.case)
        return case
