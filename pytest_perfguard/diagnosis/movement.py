"""How far one side's output moves from one run to another, as a whole or in some rows."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from ..arrays.changes import without_changes
from ..arrays.editing import take_rows
from ..arrays.nested import leaves, map_leaves
from ..comparison.pair import SidePair
from ..equivalence.api import diff_of
from ..equivalence.leaves import compare_values
from ..errors import PerfguardError
from ..running.any_side import AnySide

NEGLIGIBLE = 0.1  # A movement below this share of a difference is not its cause.


class Movement(NamedTuple):
    shows: bool  # True if it is outside the tolerance.
    size: float


def movement_between(pair: SidePair[AnySide], before: Any, now: Any) -> Movement:
    try:
        diff = diff_of(compare_values(before, now, pair.rules.tolerances, pair.rules.adjust), explain=False)
    except PerfguardError:  # an output of NaNs alone cannot be compared with itself
        return Movement(False, 0.0)
    if diff.max_abs is None:
        return Movement(not diff.ok, 0.0 if diff.ok else math.inf)
    return Movement(not diff.ok, diff.max_abs)


def has_rows(outputs: Iterable[Any], axis: int, size: int) -> bool:
    return all(
        leaf is None or (isinstance(leaf, np.ndarray) and -leaf.ndim <= axis < leaf.ndim and leaf.shape[axis] == size)
        for leaf in leaves(tuple(map(without_changes, outputs)))
    )


def rows_of(output: Any, rows: list[int], axis: int) -> Any:
    return map_leaves(
        lambda leaf: leaf if leaf is None else take_rows(leaf, rows, axis % leaf.ndim), without_changes(output)
    )
