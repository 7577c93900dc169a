"""The user's case, leaf by leaf, and what a variation of it is."""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..arrays.cases import Case
from ..arrays.editing import arrays_in, floats_in
from ..arrays.libraries import Array, library_of
from ..arrays.nested import is_flat_list, map_leaves
from ..arrays.parts import held_arrays
from ..arrays.tables import table_library_of
from ..arrays.to_numpy import dtype_name, leaf_to_host
from ..equivalence.tolerance import sample, widened
from ..running.differentiating import named_inputs
from ..wording import some

_SHORTEST_LIST = 3  # A shorter list is more likely a setting.
_CORNER = 64  # So many rows and columns of a matrix tell whether it is symmetric.
_SYMMETRY = 1e-5  # A product such as a @ a.T is symmetric only up to this share of each value.


class Variation(NamedTuple):
    """One way to change the example. Its cases are made on demand, so that one at a time takes memory."""

    # From a level and some of the parts, this makes the case and the words that describe it.
    make: Callable[[int, Collection[int]], tuple[Case, str]]
    parts: tuple[int, ...] = ()  # These are the positions of the leaves that it changes.
    top_level: int = 1  # The levels from 1 to here lead ever further from the example.
    is_divisible: bool = True  # True if some of the parts can change without the rest.
    reuses_values: bool = False  # True if it only picks among the example's values, which needs no tighter tolerance.
    may_refuse: Callable[[Exception], bool] = lambda _: False  # True for an error that is no fault of the candidate.
    mask_at: int | None = None  # The leaf at this position says which places of the outputs are only padding.
    may_break_a_device: bool = False  # On a GPU, a bad index ends all later work of the process.
    lies_on_kinks: bool = False  # Where a function such as clip bends, no gradient is the right one.
    # Another length of some axes has a key for those axes, and the factor by which they grow.
    growth: tuple[object, float] | None = None


def integers_in(leaf: Any) -> list[Array]:
    return [array for array in arrays_in(leaf) if array.dtype.kind in "iu"]


def _is_mask_of_places(leaf: Any) -> bool:
    """True for what may be an attention mask: a matrix of booleans, or of the integers 0 and 1."""
    is_whole = dtype_name(leaf).startswith(("int", "uint", "bool"))
    host = leaf_to_host(leaf) if is_whole and len(shape_of(leaf)) == 2 else None
    return isinstance(host, np.ndarray) and bool(np.isin(host, (0, 1)).all())


def _is_mask(array: Array) -> bool:
    values = np.unique(widened(sample(array)))
    return len(values) == 2 and 0 in values and array.size > 2


def is_symmetric(array: Array) -> bool:
    if array.ndim < 2 or array.shape[-1] != array.shape[-2] or array.shape[-1] < 2:
        return False
    corner = widened(np.asarray(array).reshape(-1, *array.shape[-2:])[0, :_CORNER, :_CORNER])
    return bool(np.allclose(corner, corner.conj().T, rtol=_SYMMETRY, atol=0) and len(np.unique(corner)) > 1)


def shape_of(leaf: Any) -> tuple[int, ...]:
    """As far as its lengths can change. A table's columns cannot."""
    if table_library_of(leaf):
        return (len(leaf),)
    if is_flat_list(leaf):
        return (len(leaf),) if len(leaf) >= _SHORTEST_LIST else ()
    is_resizable = library.is_resizable(leaf) if (library := library_of(leaf)) else isinstance(leaf, np.ndarray)
    return tuple(leaf.shape) if is_resizable else ()


class Example:
    def __init__(self, case: Case, argument_names: Sequence[str], fixed_axes: Collection[tuple[int, int]]) -> None:
        """``fixed_axes`` holds the id of a leaf and the number of an axis whose length a model declares."""
        self.case, self.fixed_axes = case, fixed_axes
        named = named_inputs(case, argument_names)
        held = held_arrays(case)  # A new array in the place of one of these would not reach its optimiser.
        self._names, self.leaves = (
            [name for name, _ in named],
            [None if id(leaf) in held else leaf for _, leaf in named],
        )
        self.arrays = tuple(at for at, leaf in enumerate(self.leaves) if shape_of(leaf) and 0 not in shape_of(leaf))
        floats = {at: arrays for at, leaf in enumerate(self.leaves) if (arrays := floats_in(leaf))}
        # Code may rely on what a mask holds, or on a matrix being positive definite.
        masks = {at for at, arrays in floats.items() if all(map(_is_mask, arrays)) and len(self.arrays) > 1}
        self.symmetric = {at for at, arrays in floats.items() if all(map(is_symmetric, arrays))}
        self.floats = tuple(at for at in floats if at not in masks)
        self.free_floats = tuple(at for at in self.floats if at not in self.symmetric)
        self.scalars = tuple(at for at, leaf in enumerate(self.leaves) if type(leaf) is float)

    @functools.cached_property
    def full_masks(self) -> tuple[int, ...]:
        """These are all ones, and long enough for padding."""
        masks = (at for at in self.arrays if _is_mask_of_places(self.leaves[at]))
        return tuple(at for at in masks if self.host(at).shape[1] > 1 and self.host(at).all())

    @functools.cached_property
    def integers(self) -> tuple[int, ...]:
        return tuple(
            at for at in self.arrays if integers_in(self.leaves[at]) and not _is_mask_of_places(self.leaves[at])
        )

    def names(self, positions: Collection[int]) -> str:
        return some([self._names[at] for at in sorted(positions)], 3)

    def float_arrays(self, positions: Collection[int]) -> list[Array]:
        return [array for at in positions for array in floats_in(self.leaves[at])]

    def host(self, position: int) -> Any:
        return leaf_to_host(self.leaves[position])

    def words(self, change: str, positions: Collection[int]) -> str:
        """Name the arguments after the change, unless it is in all arrays."""
        return change if set(positions) == set(self.arrays) else f"{change}, in {self.names(positions)}"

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
