"""After a pass on few calls, watch the second side alone for a stall on every 50th call."""

import statistics
from collections.abc import Callable

from .blocks import Block
from .series import Series

__tracebackhide__ = True

PERIOD = 50
SLOWEST_WATCHED = 0.0125  # calls of 10 ms, with room for a sleep's overshoot
_LEAST_STALL = 3  # times a usual block


def hides_stalls(
    series: Series, seen: int, limit: float, time_block: Callable[[], Block], has_time: Callable[[bool], bool]
) -> bool:
    """Whether stalls keep coming that would cost the pass.

    ``seen`` calls in a row have been timed already. ``has_time`` is told whether there has been a stall.
    """
    calls = series.calls[1]
    usual = statistics.median(second for _, second in series.unqueued)
    if usual > SLOWEST_WATCHED:
        return False
    room = PERIOD * usual * (series.total_ratio / limit - 1)  # what one stall may add
    stalls, enough = 0, PERIOD
    while seen < enough and has_time(stalls > 0):
        seconds, seen = time_block().unqueued_seconds, seen + calls
        if seconds >= _LEAST_STALL * calls * usual and seconds - calls * usual > room:
            stalls, enough = stalls + 1, seen + PERIOD + calls
            if stalls == 2:  # one alone may be the machine's
                return True
    return False
