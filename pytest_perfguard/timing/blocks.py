"""What the sampler works with: a clock, and sides that time blocks of calls."""

import math
import time
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from ..caches import cached

_SHORTEST_WINDOW = 0.012  # Linux adds up other threads' CPU time once a tick, which takes up to 10 ms.
_TICKS_IN_WINDOW = 2.5  # A window this long holds two whole ticks.
_LONGEST_REST = 0.5  # OpenBLAS spins for about 0.11 s, and Intel's OpenMP for 0.2 s.
_IDLE_SHARE = 0.05  # Threads that compute for less of a window are at rest.
_DOUBT_SIGMAS = 5  # Chance does not explain this many standard deviations.


class Block(NamedTuple):
    """Some calls of one side in a row. All times are totals, in seconds."""

    calls: int
    wall: float
    cpu: float = 0.0  # This is the calling thread's CPU time.
    workers: float = 0.0  # This is the CPU time of all other threads.
    only_computed: bool = False  # It is known not to have slept, or waited for a thread or a device.
    preempted: bool = False
    queued: float = 0.0  # The calling thread waited this long for a core, where the system tells.
    lead_in_calls: int = 0  # These came right before the block, and are in none of the times above.
    lead_in_seconds: float = 0.0  # Waiting for a core is left out of this.

    @property
    def own_seconds(self) -> float:
        """Leave out the time spent waiting for a core, where that can be told."""
        return min(self.cpu, self.wall) if self.only_computed and self.preempted else self.wall

    @property
    def unqueued_seconds(self) -> float:
        """Leave out the time spent waiting for a core, even from a block that slept."""
        if self.only_computed:
            return self.own_seconds
        return min(self.wall, max(self.cpu, self.wall - self.queued))

    @property
    def mean_of_all_calls(self) -> float:
        """A stall may fall on the lead-in too."""
        return (self.unqueued_seconds + self.lead_in_seconds) / (self.calls + self.lead_in_calls)


class Timed(Protocol):
    def time_block(self, calls: int, lead_in: int = 0) -> Block:
        """The block may hold fewer calls, if getting them ready takes long. ``lead_in`` others may come first."""


class Clock(Protocol):
    def now(self) -> float: ...

    def rest(self) -> bool:
        """Wait until other threads are idle. Return False if they never were."""


def worker_time() -> float:
    return time.process_time() - time.thread_time()


@cached()
def cpu_tick() -> float:
    """Measure the step of the CPU clocks. On Windows it is 15.6 ms, whatever ``get_clock_info`` says."""

    def next_step() -> float:
        start = time.thread_time()
        return next((now - start for _ in range(10**6) if (now := time.thread_time()) != start), 0.0)

    return min(next_step(), next_step())


def worker_window() -> float:
    """Return a time that is long enough for a busy thread to show."""
    return max(_SHORTEST_WINDOW, _TICKS_IN_WINDOW * cpu_tick())


def cores_kept_busy(blocks: Sequence[Block]) -> float:
    """Return a lower bound, since a coarse clock charges each block a whole number of ticks, by chance."""
    tick = cpu_tick()
    doubt = _DOUBT_SIGMAS * math.sqrt(sum(min(block.wall * tick, tick**2 / 4) for block in blocks)) + 2 * tick
    return max(sum(block.cpu + block.workers for block in blocks) - doubt, 0.0) / max(
        sum(block.wall for block in blocks), 1e-12
    )


class SystemClock:
    def now(self) -> float:
        return time.perf_counter()

    def rest(self) -> bool:
        deadline, window = self.now() + _LONGEST_REST, worker_window()
        while self.now() < deadline:
            before = worker_time()
            time.sleep(window)
            if worker_time() - before < _IDLE_SHARE * window:
                return True
        return False
