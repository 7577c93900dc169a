"""Find out whether a mismatch comes from how the inputs lie in memory."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays.cases import Case
from ..arrays.libraries import library_of
from ..arrays.nested import map_leaves
from ..comparison.pair import SidePair
from ..findings import Finding, SideName
from ..log import logger
from ..running.runtime import Deadline
from ..running.side import AnySide
from .movement import movement_between

_ROUNDS, _SECONDS = (
    5,
    2.0,
)  # A side that fails now and then could pass one round by luck, so we repeat within this time.


@dataclass(frozen=True)
class PassesWhenContiguous(Finding):
    sides: tuple[SideName, ...]  # those whose result changes with the layout


def _contiguous_leaf(leaf: Any) -> Any:
    if isinstance(leaf, np.ndarray):
        return leaf if leaf.flags.c_contiguous else leaf.copy(order="C")
    library = library_of(leaf)
    return library.contiguous(leaf) if library else leaf


def _contiguous(case: Case) -> Case | None:
    """None if they are so already."""
    copies: dict[int, Any] = {}  # an array that is passed twice stays one array

    def visit(leaf: Any) -> Any:
        if id(leaf) not in copies and (copy := _contiguous_leaf(leaf)) is not leaf:
            copies[id(leaf)] = copy
        return copies.get(id(leaf), leaf)

    packed: Case = map_leaves(visit, case)
    return packed if copies else None


def layout_cause(
    pair: SidePair[AnySide], first: tuple[Any, Any], case: Case, deadline: Deadline
) -> PassesWhenContiguous | None:
    deadline = deadline.at_most(_SECONDS)
    try:
        if (packed := _contiguous(case)) is None:
            return None
        for _ in range(_ROUNDS):
            if not (score := pair.score(packed)).ok or score.is_blind or pair.score(case).ok:
                return None
            if deadline.has_passed():
                break
    except Exception:
        logger.debug("contiguous copies are not a valid input", exc_info=True)
        return None
    changes = zip(pair.names, first, score.posted, strict=True)
    return PassesWhenContiguous(
        tuple(name for name, before, now in changes if movement_between(pair, before, now).shows)
    )
