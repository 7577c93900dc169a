"""Run a side in float64, on the check's inputs or on slightly moved ones."""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..arrays.cases import Case
from ..arrays.floats import map_floats
from ..arrays.libraries import Array, imported_libraries
from ..arrays.nested import map_leaves
from ..arrays.to_numpy import has_floats
from ..equivalence.tolerance import widened
from .side import Side

__tracebackhide__ = True


def _at_least_float64(array: Array) -> Array:
    return array if array.dtype.char in "dDgG" else widened(array)


def _widened_inputs(case: Case, shift: float, seed: int) -> Case:
    rng = np.random.default_rng(seed)

    def change(array: Array) -> Array:
        wide = _at_least_float64(array)
        if shift:
            wide = wide.copy(order="K")
            wide *= 1 + shift * rng.uniform(-1, 1, wide.shape)
        return wide

    def scalar(leaf: Any) -> Any:
        return change(np.asarray(leaf))[()] if isinstance(leaf, np.generic) and has_floats(leaf) else leaf

    changed: Case = map_leaves(scalar, map_floats(change, case))
    return changed


@contextlib.contextmanager
def _in_float64() -> Iterator[None]:
    """The user never asked for these calls, so they give no warnings."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")
        for library in imported_libraries():
            stack.enter_context(library.in_float64())
        yield


class WideRuns:
    """``present`` gives an output the form in which it is compared."""

    def __init__(self, side: Side, case: Case, present: Callable[[Any], Any]) -> None:
        self._side, self._case, self._present = side, case, present

    def output(self, shift: float = 0.0, seed: int = 0) -> Any:
        """Each input is moved by up to ``shift`` of itself, in a direction that ``seed`` picks."""
        case = _widened_inputs(self._case, shift, seed)
        with _in_float64():
            output = self._side.output(case)
        return self._present(output)

    def close(self) -> None:
        self._side.close()
