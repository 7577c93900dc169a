"""Run one side under a watcher: to sketch its values, to fetch a few of them, or to change some on the way."""

import itertools
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...arrays.copies import snapshot
from ...arrays.libraries import Array
from ...arrays.tracing import Place, Seen, Step
from ...backends.runners import Watched
from ...log import logger
from ...running.runtime import Deadline
from .sketches import Sketch, has_same_elements, sketch_distance, sketch_of

MOST_STEPS = 20_000
Look = Callable[[int, Step], Array | None]  # gives a replacement for the value of the step with this number


class LimitError(Exception):
    """The search has run into a limit, which is the argument."""


class UnrepeatableError(Exception):
    """A side computes other values from one run to the next."""


class Enough(BaseException):
    """Ends a run early. The user's code must not catch it."""


@dataclass(frozen=True)
class Value:
    """What is kept of a step."""

    place: Place
    sources: tuple[int, ...]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    sketch: Sketch
    is_given: bool
    is_moved: bool  # it holds the elements of a source, as a view or a copy does

    @property
    def is_computed(self) -> bool:
        return not (self.is_given or self.is_moved)


def watch(run: Watched, look: Look, deadline: Deadline) -> Any:
    """The output as host values, or None if ``look`` had enough."""
    numbers, endings = itertools.count(), list[BaseException]()

    def watcher(step: Step) -> Seen:
        number = next(numbers)
        try:
            if deadline.has_passed():
                raise LimitError("time")
            if number >= MOST_STEPS:
                raise LimitError("steps")
            return Seen(number, look(number, step))
        except (Enough, LimitError, MemoryError) as ending:
            endings.append(ending)
            raise Enough from None

    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        try:
            return snapshot(run(watcher))
        except (Enough, Exception):  # TorchScript turns ours into an error of its own
            if not endings:
                raise
            logger.debug("a watched run was ended", exc_info=True)
    if not isinstance(endings[0], Enough):
        raise endings[0]
    return None


class Trace:
    """One side's steps on one input."""

    def __init__(self, run: Watched, deadline: Deadline) -> None:
        self._run, self.deadline = run, deadline
        self.values: list[Value] = []
        self.output: Any = None

    def watch(self, look: Look) -> Any:
        return watch(self._run, look, self.deadline)

    def record(self) -> None:
        def look(_: int, step: Step) -> None:
            array = step.read()
            sketch = sketch_of(array)
            is_moved = any(has_same_elements(self.values[source].sketch, sketch) for source in step.sources)
            self.values.append(
                Value(step.place, tuple(step.sources), array.shape, array.dtype, sketch, step.is_given, is_moved)
            )

        self.output = self.watch(look)

    def fetch(self, numbers: Collection[int], also: Callable[[int, Step], object] | None = None) -> dict[int, Array]:
        """Whole values, from a run that ends with the last of them."""
        found: dict[int, Array] = {}

        def look(number: int, step: Step) -> None:
            if also:
                also(number, step)
            if number in numbers:
                found[number] = np.array(step.read(), order="C")
            if len(found) == len(numbers):
                raise Enough

        if numbers:
            self.watch(look)
        if len(found) < len(numbers) or any(
            sketch_distance(sketch_of(array), self.values[number].sketch) > 1e-4 for number, array in found.items()
        ):
            raise UnrepeatableError
        return found

    def size_of(self, number: int) -> int:
        value = self.values[number]
        return int(np.prod(value.shape)) * value.dtype.itemsize

    def ancestors(self, numbers: Iterable[int], passes: Callable[[int], bool]) -> set[int]:
        """Those of ``numbers`` that pass, and whatever they come from through steps that pass."""
        found, pending = set(), list(numbers)
        while pending:
            if (number := pending.pop()) not in found and passes(number):
                found.add(number)
                pending += self.values[number].sources
        return found

    def descendants(self, number: int) -> set[int]:
        found = {number}
        for later in range(number + 1, len(self.values)):
            if not found.isdisjoint(self.values[later].sources):
                found.add(later)
        return found - {number}

    def origin_of(self, number: int) -> int:
        """The step that computed the elements which this one holds."""
        while (value := self.values[number]).is_moved:
            number = next(at for at in value.sources if has_same_elements(self.values[at].sketch, value.sketch))
        return number

    def sketches(self, numbers: Iterable[int] | None = None) -> Mapping[int, Sketch]:
        return {
            number: self.values[number].sketch for number in (range(len(self.values)) if numbers is None else numbers)
        }
