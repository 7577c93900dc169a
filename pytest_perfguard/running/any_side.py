"""What the steps of a check need from a side, wherever it runs."""

import contextlib
from collections.abc import Mapping
from typing import Protocol

from ..arrays.cases import Case, SharedBuffers
from ..arrays.runs import Run
from ..findings import SideName
from ..timing.starving import Load
from .timed_calls import Timer


class AnySide(Protocol):
    """A side in this process or in another."""

    name: SideName

    def run(self, case: Case, keep: bool = True, stale_sizes: Mapping[int, int] | None = None) -> Run: ...

    def timer(self, case: Case, shared: SharedBuffers | None = None) -> Timer: ...

    def load(self) -> Load:
        """How much the threads of its process have computed, and waited for a core."""

    def on_one_thread(self) -> contextlib.AbstractContextManager[None]:
        """A context whose new timers use one thread, as far as the side's libraries can be told to."""
