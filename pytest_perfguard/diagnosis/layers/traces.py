"""The recorded steps of one side, and runs that fetch or change a few of their values."""

import bisect
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...arrays.libraries import Array
from ...arrays.tracing import Place, Step
from ...backends.runners import Watched
from ...log import logger
from .findings import Spot
from .sketches import Catalogue, Sketch, has_same_elements, sketch_distance, sketch_of
from .watching import Budget, Enough, LimitError, Look, UnrepeatableError, watch

_REPEATS_WITHIN = 1e-4  # Threads may change a value's rounding from one run to the next, but not by this much.


@dataclass(frozen=True)
class Value:
    """What is kept of a step."""

    place: Place
    sources: tuple[int, ...]
    shape: tuple[int, ...]
    dtype: np.dtype[np.generic]
    sketch: Sketch
    is_given: bool
    moved_from: int | None  # A view or a copy holds the elements that this earlier step computed.

    @property
    def is_computed(self) -> bool:
        return not self.is_given and self.moved_from is None

    @property
    def varies(self) -> bool:
        """Tell whether it holds ordinary numbers, as opposed to a constant, booleans or a mask."""
        return self.sketch.kind == "values"


class Trace:
    """One side's steps on one input."""

    def __init__(self, run: Watched, budget: Budget) -> None:
        self._run, self.budget = run, budget
        self.values: list[Value] = []
        self._visits: dict[Place, list[int]] = {}  # This lists the steps at each place, without the given ones.
        self.output: Any = None

    def watch(self, look: Look) -> Any:
        return watch(self._run, look, self.budget)

    def watch_changed(self, look: Look) -> Any:
        """Watch a run in which ``look`` replaces values. Return None if the side cannot go on with them."""
        try:
            return self.watch(look)
        except (LimitError, MemoryError):
            raise
        except Exception:
            logger.debug("a side does not take the other's value", exc_info=True)
            return None

    def record(self) -> None:
        def look(number: int, step: Step) -> None:
            array = step.read()
            sketch = sketch_of(array)
            same = (at for at in step.sources if has_same_elements(self.values[at].sketch, sketch))
            moved_from = next(map(self.origin_of, same), None)
            self.values.append(
                Value(step.place, tuple(step.sources), array.shape, array.dtype, sketch, step.is_given, moved_from)
            )
            if not step.is_given:
                self._visits.setdefault(step.place, []).append(number)

        self.output = self.watch(look)

    def fetch(self, numbers: Collection[int], also: Callable[[int, Step], object] | None = None) -> dict[int, Array]:
        """Return these steps' whole values, from a run that ends with the last of them."""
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
            sketch_distance(sketch_of(array), self.values[number].sketch) > _REPEATS_WITHIN
            for number, array in found.items()
        ):
            raise UnrepeatableError
        return found

    def size_of(self, number: int) -> int:
        value = self.values[number]
        return math.prod(value.shape) * value.dtype.itemsize

    def ancestors(self, numbers: Iterable[int], passes: Callable[[int], bool]) -> set[int]:
        """Return those of ``numbers`` that pass, and whatever they come from through steps that pass."""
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
        """Return the step that computed the elements which this one holds."""
        origin = self.values[number].moved_from
        return number if origin is None else origin

    def catalogue(self, numbers: Iterable[int] | None = None) -> Catalogue:
        """Return a catalogue of these steps' sketches, or of all."""
        numbers = range(len(self.values)) if numbers is None else numbers
        return Catalogue({number: self.values[number].sketch for number in numbers}, self.budget)

    def telling(self, steps: Sequence[int]) -> list[int]:
        """Return the computed steps if there are any, since views and inputs say little about a place."""
        return [number for number in steps if self.values[number].is_computed] or list(steps)

    def spot_of(self, *steps: int) -> Spot:
        telling = self.telling(steps)
        first, last = telling[0], telling[-1]
        place, visits = self.values[last].place, self._visits.get(self.values[last].place, [])
        is_only_a_line = place.source and not (place.module or place.node or self.values[last].is_given)
        visit = bisect.bisect(visits, last) if is_only_a_line and len(visits) > 1 else None
        return Spot(place, self.values[first].place, visit)
