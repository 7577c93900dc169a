"""Keep the search within its time.

Recording a step costs far more than visiting it afterwards, so one pass over the recorded steps is always short
against the time already spent. Only repeated passes can overrun. The rule is therefore that each step of a run, each
walk through a trace and each look-up in a catalogue checks the budget itself. A loop over those needs no check.
"""

import math
from typing import Literal

from ...running.runtime import Deadline

SearchLimit = Literal["time", "memory", "steps", "opaque"]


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
