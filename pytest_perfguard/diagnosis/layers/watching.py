"""Run a side under a watcher, and keep the search within its limits.

Recording a step costs far more than visiting it afterwards, so one pass over the recorded steps is always short
against the time already spent. Only repeated passes can overrun. The rule is therefore that each step of a run, each
walk through a trace and each look-up in a catalogue checks the budget itself. A loop over those needs no check.
"""

import itertools
import math
import warnings
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from ...arrays.copies import snapshot
from ...arrays.libraries import Array
from ...arrays.tracing import Seen, Step
from ...backends.runners import Watched
from ...log import logger
from ...running.runtime import Deadline

_MOST_STEPS = 20_000  # Each step keeps a sketch of about 1 KB, and pairing them takes quadratic time.
SearchLimit = Literal["time", "memory", "steps", "opaque"]
Look = Callable[[int, Step], Array | None]  # It gets each step with its number, and may return a replacement value.


class LimitError(Exception):
    """The search has run into a limit."""

    def __init__(self, limit: SearchLimit) -> None:
        super().__init__(limit)
        self.limit = limit


class Budget:
    def __init__(self, deadline: Deadline) -> None:
        self.seconds, self._deadline, self._is_lifted = deadline.seconds, deadline, False

    @property
    def seconds_left(self) -> float:
        return self._deadline.at_most(math.inf).seconds

    def check(self) -> None:
        if not self._is_lifted and self._deadline.has_passed():
            raise LimitError("time")

    def lift(self) -> None:
        """Allow the findings to be made after the time has run out. They may take only a fixed number of passes."""
        self._is_lifted = True


class UnrepeatableError(Exception):
    """A side computes other values from one run to the next."""


class Enough(BaseException):
    """This ends a run early. It is no ``Exception``, so that the user's code does not catch it."""


def watch(run: Watched, look: Look, budget: Budget) -> Any:
    """Return the side's output as host values, or None if ``look`` ended the run."""
    budget.check()
    numbers, endings = itertools.count(), list[BaseException]()

    def watcher(step: Step) -> Seen:
        number = next(numbers)
        try:
            budget.check()
            if number >= _MOST_STEPS:
                raise LimitError("steps")
            return Seen(number, look(number, step))
        except (Enough, LimitError, MemoryError) as ending:
            endings.append(ending)
            raise Enough from None

    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        try:
            return snapshot(run(watcher))
        except (Enough, Exception):  # TorchScript turns our exception into one of its own.
            if not endings:
                raise
            logger.debug("a watched run was ended", exc_info=True)
    if not isinstance(endings[0], Enough):
        raise endings[0]
    return None
