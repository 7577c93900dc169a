"""Tell whether a side does all its work on the calling thread, so that one core is enough for it."""

import contextlib
import time
from collections.abc import Iterator

from ..arrays.cases import Case
from ..timing.affinity import usable_cores
from ..timing.blocks import SystemClock
from ..timing.quiet import undisturbed
from ..timing.workers import OthersWork
from .side import Side

__tracebackhide__ = True

_OTHERS_SHARE, _OTHERS_SECONDS = 0.05, 2e-5
_SLOW_CALL = 0.05


def _are_idle(others: OthersWork, seconds: float) -> bool:
    return others.seconds() < max(_OTHERS_SHARE * seconds, _OTHERS_SECONDS)


class SingleThreadProbe:
    def __init__(self, side: Side, case: Case) -> None:
        self._side, self._case = side, case
        self._was_slow_alone = False

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Around a call that is made anyway, which spares a slow side one more."""
        others = OthersWork() if usable_cores() else None
        yield
        seconds = self._side.last_call_seconds
        self._was_slow_alone = bool(others and seconds >= _SLOW_CALL and _are_idle(others, seconds))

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
