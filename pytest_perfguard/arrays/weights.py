"""The weights that a side brings along. Two sides compute the same in float64 only if those were rounded alike."""

import gc
from collections import deque
from collections.abc import Iterable, Iterator
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import psutil

from ..caches import cached
from .libraries import Array, library_of
from .nested import SCALARS
from .reach import read_by
from .to_numpy import dtype_name, is_dense_array, leaf_to_host

_MOST_OBJECTS = 10_000  # The nearest come first, and weights lie near.
_SLAB = 2**20
_SIXTEEN_BITS = ("float16", "bfloat16")
_BYTES_IN_FLOAT64 = 16  # A weight takes 8, and as much is left for the run itself.


def refuse_if_too_large(weights: int) -> None:
    """The system would end the process, where a device only raises."""
    if weights * _BYTES_IN_FLOAT64 > psutil.virtual_memory().available:
        raise MemoryError(f"its {weights:,} weights do not fit the free memory in float64")


def captured_by(target: object) -> Iterator[Any]:
    """Give the arrays that a callable can reach, unless their library shows which of them take part."""
    pending, seen = deque([target]), dict[int, object]()
    while pending and len(seen) < _MOST_OBJECTS:
        value = pending.popleft()
        if type(value) in SCALARS or id(value) in seen or isinstance(value, type | ModuleType):
            continue
        seen[id(value)] = value  # It stays alive, so that its id is not reused.
        if (library := library_of(value)) or isinstance(value, np.ndarray | np.generic):
            yield from () if library and library.shows_weights else [value]
        elif isinstance(value, FunctionType):
            pending += [*read_by(value), value.__defaults__, value.__kwdefaults__]
        else:
            pending += gc.get_referents(value)


@cached()
def _marks(dtype: np.dtype[Any]) -> Array:
    """Give each 16-bit pattern a random number. Whole numbers and halves were not rounded, and get 0."""
    with np.errstate(all="ignore"):
        doubled = 2 * np.arange(2**15, dtype=np.uint16).view(dtype).astype(np.float64)
    marks = np.random.default_rng(0).integers(2**64, size=len(doubled), dtype=np.uint64)
    return np.tile(np.where(np.isfinite(doubled) & (np.rint(doubled) != doubled), marks, 0), 2)  # Signs do not count.


class Weights:
    """A small record of some 16-bit arrays, which does not depend on their names, order or layout."""

    def __init__(self) -> None:
        self._sums: set[int] = set()

    def add(self, value: Any) -> None:
        if dtype_name(value) in _SIXTEEN_BITS and (isinstance(value, np.generic) or is_dense_array(value)):
            flat = np.ravel(leaf_to_host(value), order="K")
            marks, bits = _marks(flat.dtype), flat.view(np.uint16)
            self._sums.add(sum(int(marks[bits[at : at + _SLAB]].sum()) for at in range(0, len(bits), _SLAB)) % 2**64)

    def add_all(self, values: Iterable[Any]) -> None:
        for value in values:
            self.add(value)

    @property
    def total(self) -> int:
        """It is the same if one side holds in one array what the other holds in several. Recordings store it."""
        return sum(self._sums) % 2**64
