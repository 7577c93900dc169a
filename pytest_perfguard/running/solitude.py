"""Tell whether a side does all its work on the calling thread, so that one core is enough for it."""

import time

from ..timing.affinity import usable_cores
from ..timing.blocks import SystemClock
from ..timing.quiet import undisturbed
from ..timing.workers import OthersWork
from .inputs import Inputs
from .side import Side

_OTHERS_SHARE, _OTHERS_SECONDS = 0.05, 2e-5


def _works_alone(side: Side, inputs: Inputs) -> bool:
    __tracebackhide__ = True
    with side.ready(inputs) as run:
        others, start = OthersWork(), time.perf_counter()
        undisturbed(run)
        seconds = time.perf_counter() - start
        return others.seconds() < max(_OTHERS_SHARE * seconds, _OTHERS_SECONDS)


def cores_for(side: Side, inputs: Inputs) -> set[int]:
    """Those that the side can be pinned to: none, if it uses threads or child processes."""
    __tracebackhide__ = True
    if not (cores := usable_cores()) or _works_alone(side, inputs):
        return cores
    SystemClock().rest()  # a pool may still be spinning from before the check
    return cores if _works_alone(side, inputs) else set()
