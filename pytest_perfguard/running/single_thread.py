"""Tell whether a side does all its work on the calling thread, so that one core is enough for it."""

import time
from collections.abc import Callable

from ..arrays.cases import Case
from ..arrays.runs import Run
from ..timing.affinity import usable_cores
from ..timing.blocks import SystemClock
from ..timing.quiet import undisturbed
from ..timing.workers import OthersWork
from .side import Side

__tracebackhide__ = True

# Other threads count as idle below this share of the call's time, or below what reading their clocks takes.
_OTHERS_SHARE, _OTHERS_SECONDS = 0.05, 2e-5
_SLOW_CALL = 0.05  # In seconds. Beside a call this long, our own work around it does not show.


def _are_idle(others: OthersWork, seconds: float) -> bool:
    return others.seconds() < max(_OTHERS_SHARE * seconds, _OTHERS_SECONDS)


class SingleThreadProbe:
    def __init__(self, side: Side, case: Case) -> None:
        self._side, self._case = side, case
        self._was_slow_alone = False

    def watch(self, make_run: Callable[[], Run]) -> Run:
        """Look at a run that is made anyway, which spares a slow side one more."""
        others = OthersWork() if usable_cores() else None
        run = make_run()
        self._was_slow_alone = bool(others and run.seconds >= _SLOW_CALL and _are_idle(others, run.seconds))
        return run

    def _works_alone(self) -> bool:
        with self._side.ready(self._case) as run:
            others, start = OthersWork(), time.perf_counter()
            undisturbed(run)
            return _are_idle(others, time.perf_counter() - start)

    def cores(self) -> set[int]:
        """Those that the side can be pinned to: none, if it uses threads or child processes."""
        if not (cores := usable_cores()) or self._was_slow_alone or self._works_alone():
            return cores
        SystemClock().rest()  # a pool may still be spinning from before the check
        return cores if self._works_alone() else set()
