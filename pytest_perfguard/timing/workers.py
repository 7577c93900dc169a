"""See what this process's other Python threads, and its child processes, are doing. Only Linux tells."""

import contextlib
import math
import os
import sys
import threading
import time
from pathlib import Path
from typing import NamedTuple

from ..caches import cached
from .blocks import worker_time

_PROC = Path("/proc")
OUR_PROCESSES: set[int] = set()  # helpers, whose work is no side's


class Worker(NamedTuple):
    id: int
    is_thread: bool


class Reading(NamedTuple):
    is_runnable: bool
    cpu: float  # seconds in all


def _status(worker: Worker) -> list[bytes]:
    """From the state on. Of a process it is the main thread's, as its libraries' idle pools may spin."""
    path = _PROC / str(os.getpid() if worker.is_thread else worker.id) / "task" / str(worker.id) / "stat"
    return path.read_bytes().rpartition(b")")[2].split()


def cpu_seconds(worker: Worker) -> float | None:
    """``None`` once it has ended. For a thread this keeps the GIL, which that thread may be waiting for."""
    try:
        if worker.is_thread:
            # The clock that pthread_getcpuclockid gives, which may crash for a thread that has just ended.
            return time.clock_gettime(~worker.id << 3 | 6)
        return int((_PROC / str(worker.id) / "schedstat").read_bytes().split()[0]) / 1e9
    except (OSError, IndexError):
        return None


def read(worker: Worker) -> Reading | None:
    try:
        state = _status(worker)[0]
    except (OSError, IndexError):
        return None
    cpu = cpu_seconds(worker)
    return None if cpu is None or state in b"ZX" else Reading(state in b"RD", cpu)


def python_threads() -> list[Worker]:
    if sys.platform != "linux":
        return []
    ids = (thread.native_id for thread in threading.enumerate())
    return [Worker(each, is_thread=True) for each in ids if each and each != threading.get_native_id()]


def _has_children() -> bool:
    if sys.platform != "linux":
        return False
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)  # neither waits nor reaps
    except ChildProcessError:
        return False
    return True


@cached()
def _parents() -> dict[int, int]:
    """Of every process, since reading them all takes milliseconds."""
    return {}


def descendants() -> list[Worker]:
    if not _has_children():
        return []
    alive = {int(name) for name in os.listdir(_PROC) if name.isdigit()} - OUR_PROCESSES  # noqa: PTH208 (far quicker)
    parents = _parents()
    for pid in parents.keys() - alive:
        del parents[pid]
    for pid in alive - parents.keys():
        with contextlib.suppress(OSError, IndexError):  # it has ended
            parents[pid] = int(_status(Worker(pid, is_thread=False))[1])
    found, generation = set[int](), {os.getpid()}
    while generation := {pid for pid in alive - found if parents.get(pid) in generation}:
        found |= generation
    return [Worker(pid, is_thread=False) for pid in found]


def all_other_threads() -> list[Worker]:
    """Those of native libraries too."""
    ids = (int(task.name) for task in (_PROC / "self/task").iterdir())
    return [Worker(each, is_thread=True) for each in ids if each != threading.get_native_id()]


class OthersWork:
    """How long other threads and child processes compute from now on."""

    def __init__(self) -> None:
        self._before = self._clocks()
        self._ended = self._of_ended()

    def _clocks(self) -> dict[Worker, float]:
        return {worker: cpu_seconds(worker) or 0.0 for worker in (*all_other_threads(), *descendants())}

    @staticmethod
    def _of_ended() -> float:
        import resource

        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return worker_time() + children.ru_utime + children.ru_stime

    def seconds(self) -> float:
        ended, now = self._of_ended() - self._ended, self._clocks()
        if now.keys() - self._before.keys():  # a new one, which may not have had its turn yet
            return math.inf
        return max(ended, sum(cpu - self._before[worker] for worker, cpu in now.items()))
