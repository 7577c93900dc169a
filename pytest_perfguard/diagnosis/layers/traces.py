"""Run one side under a watcher: to sketch its values, to fetch a few of them, or to change some on the way."""

import itertools
import math
import warnings
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...arrays.copies import snapshot
from ...arrays.libraries import Array
from ...arrays.tracing import Place, Seen, Step
from ...backends.runners import Watched
from ...log import logger
from .budget import Budget, LimitError
from .sketches import Catalogue, Sketch, has_same_elements, sketch_distance, sketch_of

MOST_STEPS = 20_000
Look = Callable[[int, Step], Array | None]  # gives a replacement for the value of the step with this number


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
    origin: int  # the step that computed those elements, which may be this one

    @property
    def is_computed(self) -> bool:
        return not (self.is_given or self.is_moved)


def watch(run: Watched, look: Look, budget: Budget) -> Any:
    """The output as host values, or None if ``look`` had enough."""
    budget.check()
    numbers, endings = itertools.count(), list[BaseException]()

    def watcher(step: Step) -> Seen:
        number = next(numbers)
        try:
            budget.check()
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

    def __init__(self, run: Watched, budget: Budget) -> None:
        self._run, self.budget = run, budget
        self.values: list[Value] = []
        self.visits: dict[Place, list[int]] = {}  # the steps at each place, without the given ones
        self.output: Any = None

    def watch(self, look: Look) -> Any:
        return watch(self._run, look, self.budget)

    def record(self) -> None:
        def look(number: int, step: Step) -> None:
            array = step.read()
            sketch = sketch_of(array)
            sources = (self.values[source] for source in step.sources)
            origin = next((each.origin for each in sources if has_same_elements(each.sketch, sketch)), number)
            self.values.append(
                Value(
                    step.place,
                    tuple(step.sources),
                    array.shape,
                    array.dtype,
                    sketch,
                    step.is_given,
                    origin != number,
                    origin,
                )
            )
            if not step.is_given:
                self.visits.setdefault(step.place, []).append(number)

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
        return math.prod(value.shape) * value.dtype.itemsize

    def ancestors(self, numbers: Iterable[int], passes: Callable[[int], bool]) -> set[int]:
        """Those of ``numbers`` that pass, and whatever they come from through steps that pass."""
        self.budget.check()
        found, pending = set(), list(numbers)
        while pending:
            if (number := pending.pop()) not in found and passes(number):
                found.add(number)
                pending += self.values[number].sources
        return found

    def descendants(self, number: int) -> set[int]:
        self.budget.check()
        found = {number}
        for later in range(number + 1, len(self.values)):
            if not found.isdisjoint(self.values[later].sources):
                found.add(later)
        return found - {number}

    def origin_of(self, number: int) -> int:
        """The step that computed the elements which this one holds."""
        return self.values[number].origin

    def catalogue(self, numbers: Iterable[int] | None = None) -> Catalogue:
        """Return a catalogue of these steps' sketches, or of all."""
        numbers = range(len(self.values)) if numbers is None else numbers
        return Catalogue({number: self.values[number].sketch for number in numbers}, self.budget)
