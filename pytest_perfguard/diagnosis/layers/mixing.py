"""Find the step at which the rows of a batch begin to depend on each other.

No step says where its rows lie. So the even rows are changed, and then the odd ones: an element that changes both
times depends on several.
"""

from collections.abc import Collection

import numpy as np

from ...arrays.libraries import Array
from ...arrays.tracing import Step
from ...backends.runners import Watched
from ...equivalence.tolerance import sample
from .sketches import comparable, rounding_of
from .traces import Trace
from .watching import Enough, watch

_SAMPLED = 512  # Only this many elements of each value are kept, so that all values fit in memory.
_ROUNDING_ULPS = 8  # A smaller change may be rounding.


def _values(run: Watched, trace: Trace, numbers: Collection[int] | None) -> dict[int, Array]:
    """Return the named values, or else a sample of each, up to where the run takes another way than the trace."""
    found = {}

    def look(number: int, step: Step) -> None:
        value = trace.values[number] if number < len(trace.values) else None
        if value is None or step.place != value.place or (numbers and number > max(numbers)):
            raise Enough
        if (numbers is None or number in numbers) and (array := step.read()).shape == value.shape:
            found[number] = comparable(sample(array, _SAMPLED) if numbers is None else array.reshape(-1))

    watch(run, look, trace.budget)
    return found


def first_mixing_step(trace: Trace, runs: Collection[Watched], outputs: list[int], least: float) -> int | None:
    """``runs`` are on the batch and on both changed batches. A relative change counts from ``least`` on."""

    def mixed(numbers: Collection[int] | None) -> set[int]:
        plain, *changed = (_values(run, trace, numbers) for run in runs)
        found = set()
        for number in set(plain).intersection(*changed):
            values = plain[number]
            limit = max(least, _ROUNDING_ULPS * rounding_of(trace.values[number].dtype)) * np.sqrt(
                np.mean(np.square(values))
            )
            if np.logical_and(*(np.abs(each[number] - values) > limit for each in changed)).any():
                found.add(number)
        return found

    # Only what reaches an output counts: a softmax may well subtract the largest value of the whole batch.
    if not (chain := trace.ancestors(outputs, mixed(None).__contains__)):
        return None
    first = min(chain)
    while (sources := trace.values[first].sources) and (earlier := mixed(sources)):  # A sample may have missed it.
        first = min(earlier)
    return None if trace.values[first].is_given else first
