"""What the sampler works with: a clock, and sides that time blocks of calls."""

import time
from typing import NamedTuple, Protocol

_REST_WINDOW = 0.012  # Linux adds up other threads' CPU time once a tick, which takes up to 10 ms
_LONGEST_REST = 0.5  # OpenBLAS spins for about 0.11 s, Intel's OpenMP for 0.2 s


class Block(NamedTuple):
    """Some calls of one side in a row. All times are totals, in seconds."""

    calls: int
    wall: float
    cpu: float = 0.0  # of the calling thread
    workers: float = 0.0  # CPU time of all other threads
    only_computed: bool = False  # known not to have slept, or waited for a thread or a device
    preempted: bool = False
    queued: float = 0.0  # how long the calling thread waited for a core, where the system tells

    @property
    def own_seconds(self) -> float:
        """Without the time spent waiting for a core, where that can be told."""
        return min(self.cpu, self.wall) if self.only_computed and self.preempted else self.wall

    @property
    def unqueued_seconds(self) -> float:
        """Like ``own_seconds``, and also for a block that slept."""
        if self.only_computed:
            return self.own_seconds
        return min(self.wall, max(self.cpu, self.wall - self.queued))


class Timed(Protocol):
    def time_block(self, calls: int) -> Block:
        """It may hold fewer calls, if getting them ready takes long."""


class Clock(Protocol):
    def now(self) -> float: ...

    def rest(self) -> bool:
        """Wait until other threads are idle. False if they never were."""


def worker_time() -> float:
    return time.process_time() - time.thread_time()


class SystemClock:
    def now(self) -> float:
        return time.perf_counter()

    def rest(self) -> bool:
        deadline = self.now() + _LONGEST_REST
        while self.now() < deadline:
            before = worker_time()
            time.sleep(_REST_WINDOW)
            if worker_time() - before < 0.05 * _REST_WINDOW:
                return True
        return False
