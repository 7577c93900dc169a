"""Ask Linux what this process is doing: its other threads, its child processes, and the memory that it touches."""

import contextlib
import math
import os
import re
import sys
import threading
import time
from pathlib import Path
from typing import NamedTuple

from ..caches import cached
from .blocks import worker_time

_PROC = Path("/proc")
_LONGEST_FILE = 4096
OUR_PROCESSES: set[int] = set()  # The work of these processes is no side's.


class Worker(NamedTuple):
    id: int
    is_thread: bool


class Reading(NamedTuple):
    is_runnable: bool
    cpu: float  # This is its CPU time so far, in seconds.


def read_proc(path: str) -> bytes:
    """Read a short file under /proc. This happens between blocks, and pathlib would take three times as long."""
    file = os.open(f"{_PROC}/{path}", os.O_RDONLY)
    try:
        return os.read(file, _LONGEST_FILE)
    finally:
        os.close(file)


def _status(worker: Worker) -> list[bytes]:
    """Return the status fields from the state on. A process has its main thread's, since idle pools may spin."""
    process = os.getpid() if worker.is_thread else worker.id
    return read_proc(f"{process}/task/{worker.id}/stat").rpartition(b")")[2].split()


def cpu_seconds(worker: Worker) -> float | None:
    """Return None once the worker has ended. This keeps the GIL, which a thread may be waiting for."""
    try:
        if worker.is_thread:
            # This is the clock that pthread_getcpuclockid gives. That call may crash for a thread that has just ended.
            return time.clock_gettime(~worker.id << 3 | 6)
        return int(read_proc(f"{worker.id}/schedstat").split()[0]) / 1e9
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
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)  # This neither waits nor reaps.
    except ChildProcessError:
        return False
    return True


@cached()
def _parents() -> dict[int, int]:
    """Remember each process's parent, since reading them all takes milliseconds."""
    return {}


def _scan_for_descendants() -> set[int]:
    alive = {int(name) for name in os.listdir(_PROC) if name.isdigit()} - OUR_PROCESSES  # noqa: PTH208 (far quicker)
    parents = _parents()
    for pid in parents.keys() - alive:
        del parents[pid]
    for pid in alive - parents.keys():
        with contextlib.suppress(OSError, IndexError):  # The process may have ended.
            parents[pid] = int(_status(Worker(pid, is_thread=False))[1])
    found, generation = set[int](), {os.getpid()}
    while generation := {pid for pid in alive - found if parents.get(pid) in generation}:
        found |= generation
    return found


def _exists(pid: int) -> bool:
    return os.access(f"{_PROC}/{pid}", os.F_OK)


@cached(maxsize=1)
def _descendants_up_to(newest: int, is_newest_listed: bool, asker: int) -> set[int]:
    """None can join them until another process starts. It gets its number a moment before it is listed."""
    return _scan_for_descendants()


def descendants() -> list[Worker]:
    if not _has_children():
        return []
    try:
        newest = int(read_proc("sys/kernel/ns_last_pid"))
        found = _descendants_up_to(newest, _exists(newest), os.getpid()) - OUR_PROCESSES
    except OSError:  # Not every kernel tells its newest process.
        found = _scan_for_descendants()
    return [Worker(pid, is_thread=False) for pid in found if _exists(pid)]


def all_other_threads() -> list[Worker]:
    """Include the threads of native libraries."""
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
        if now.keys() - self._before.keys():  # A new worker may not have had its turn yet.
            return math.inf
        return max(ended, sum(cpu - self._before[worker] for worker, cpu in now.items()))


class ChildrenWork:
    """Which child processes start or compute from now on. Outside Linux, only those that end are seen."""

    _ENDED = Worker(0, is_thread=False)  # This stands for all that have ended.

    def __init__(self) -> None:
        self._before = self._clocks()

    def _clocks(self) -> dict[Worker, float | None]:
        ended = 0.0
        if sys.platform != "win32":
            import resource

            ended = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        return {self._ENDED: ended, **{child: cpu_seconds(child) for child in descendants()}}

    def that_worked(self) -> set[Worker]:
        return {child for child, cpu in self._clocks().items() if cpu != self._before.get(child)}


def forget_touched() -> None:
    with contextlib.suppress(OSError):
        (_PROC / "self/clear_refs").write_text("1")


def touched_bytes() -> int | None:
    """Return how much memory was touched since ``forget_touched``, or None where the system does not tell."""
    try:
        found = re.search(r"^Referenced: +(\d+) kB", (_PROC / "self/smaps_rollup").read_text(), re.MULTILINE)
    except OSError:
        return None
    return 1024 * int(found[1]) if found else None
