"""A run is what a side did with one case. It also tells whether two outputs lie in the same memory."""

import weakref
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from .cases import Argument
from .changes import Change, Place
from .libraries import Span
from .nested import is_flat_list, leaves
from .overlaps import span_of
from .randomness import RandomState


def _spans(output: object) -> Iterator[Span]:
    for leaf in leaves(output):
        if span := span_of(leaf):
            yield span
        elif is_flat_list(leaf) and leaf:
            yield Span.of_object(leaf)


class OutputMemory:
    """Where the arrays of one call's output lie.

    An address means something only until its memory is freed. An owner that frees its memory is watched through a
    weak reference, so that a large output can go. Any other owner is kept alive.
    """

    def __init__(self, output: object = None) -> None:
        spans = [span for span in _spans(output) if span.start < span.end]
        self._kept = [span for span in spans if not span.frees_it]
        self._watched = [(weakref.ref(span.owner), span.start, span.end) for span in spans if span.frees_it]

    def _addresses(self) -> list[tuple[int, int]]:
        kept = [(span.start, span.end) for span in self._kept]
        return kept + [(start, end) for owner, start, end in self._watched if owner() is not None]

    def overlaps(self, other: "OutputMemory") -> bool:
        ranges = sorted((*each, side) for side, memory in enumerate((self, other)) for each in memory._addresses())
        furthest = [0, 0]  # Where each side's ranges so far end.
        for start, end, side in ranges:
            if start < furthest[1 - side]:
                return True
            furthest[side] = max(furthest[side], end)
        return False


class Run(NamedTuple):
    """All that a call did. Its values are copies on the host, which no later call can change."""

    output: Any
    seconds: float = 0.0  # Preparing the calls and copying the output do not count.
    changes: Mapping[Place, Change] = {}
    changed: tuple[Argument, ...] = ()  # These arguments differ afterwards in any way, be it one that is not watched.
    stand_ins: tuple[Argument, ...] = ()  # These changed arguments are the output, since the call returned None.
    unwatched: tuple[Argument, ...] = ()  # The changes of these could not be read, or the side has made its own.
    buffers: frozenset[str] = frozenset()  # A module has these, whether or not they changed.
    is_given_float64: bool = False  # True if it was given no narrower float, and declares none.
    random_end: RandomState | None = None  # This is the global random state that it left.
    array_kinds: frozenset[str] = frozenset()  # These are known only under strict=["array"].
    memory: OutputMemory = OutputMemory()

    @property
    def new_buffers(self) -> dict[str, Any]:
        """The values of those of a module's buffers that have changed."""
        return {path: change.after for (argument, path), change in self.changes.items() if argument is None}
