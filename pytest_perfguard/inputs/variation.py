"""One way to change the inputs."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from ..arrays.cases import Case


class Change(NamedTuple):
    """What was done, for the report."""

    name: str
    amount: float = 0  # a factor, an offset or a length
    was: int = 0  # the length before
    axes: tuple[int, ...] = ()
    arguments: tuple[str, ...] = ()  # empty if it is all that it could be


class Variation(NamedTuple):
    """Its inputs are made only when they are asked for, so that one set at a time takes memory."""

    kind: str
    parts: tuple[int, ...]  # the positions, among the inputs' leaves, of those that it changes
    top_level: int  # the levels from 1 to here lead ever further from the example
    make: Callable[[int, Collection[int]], tuple[Case, Change]]  # at a level, and in some of the parts
    is_divisible: bool = True  # whether some of the parts can change without the rest
