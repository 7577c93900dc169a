"""Tell when threads had to wait for cores. Each then waits for the others' turns, and a ratio can come out reversed."""

import contextlib
import os
import sys
import time
from collections import Counter
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

from ..caches import cached
from .workers import descendants, read_proc

_PROC, _CGROUPS = Path("/proc"), Path("/sys/fs/cgroup")
_THROTTLED = {"throttled_usec": 1e-6, "throttled_time": 1e-9}  # These are the seconds in each version's unit.
_STARVED_SHARE = 0.2  # A block is starved if one of its threads has waited for this share of it.
_NEIGHBOURS = 0.25  # Other processes count once they keep this many cores busy.
# A child that works for a side is idle for one such window after its call, at the latest once its pools stop spinning.
_WINDOW, _MOST_WINDOWS = 0.03, 8


class Load(NamedTuple):
    """What one process has had so far. All are seconds."""

    cpu: float  # This includes the children that have ended.
    threads: Mapping[int, tuple[float, float]]  # Each thread has computed for the first, and waited for the second.
    throttled: float  # A container's quota has stopped it for this long.
    children: Mapping[int, float] = {}  # Each descendant has computed for this long.


@cached()
def _quota_files() -> list[Path]:
    """A quota may be set on the process's own group or on any above it, in either version of cgroups."""
    try:
        entries = [line.split(":", 2) for line in (_PROC / "self/cgroup").read_text().splitlines()]
    except OSError:
        return []
    own = [(names, Path(path)) for _, names, path in entries if not names or "cpu" in names.split(",")]
    folders = (_CGROUPS / names / str(each).lstrip("/") for names, path in own for each in (path, *path.parents))
    return [file for folder in folders if os.access(file := folder / "cpu.stat", os.R_OK)]


def _throttled_seconds() -> float:
    total = 0.0
    for file in _quota_files():
        with contextlib.suppress(OSError):
            counters = map(str.split, file.read_text().splitlines())
            total += sum(int(value) * _THROTTLED[name] for name, value in counters if name in _THROTTLED)
    return total


def own_load() -> Load:
    """Only Linux tells how long a thread has waited."""
    threads = {}
    for task in (_PROC / "self/task").iterdir() if sys.platform == "linux" else ():
        with contextlib.suppress(OSError):  # The thread may have ended.
            computed, waited, _ = read_proc(f"self/task/{task.name}/schedstat").split()
            threads[int(task.name)] = int(computed) / 1e9, int(waited) / 1e9
    children, own = {}, os.times()
    for child in descendants():
        with contextlib.suppress(psutil.Error):
            children[child.id] = sum(psutil.Process(child.id).cpu_times()[:4])
    return Load(time.process_time() + own.children_user + own.children_system, threads, _throttled_seconds(), children)


def _busy_seconds() -> float:
    times = psutil.cpu_times()
    return float(sum(getattr(times, name, 0.0) for name in ("user", "nice", "system", "steal")))


def _has_all_cores() -> bool:
    return not hasattr(os, "sched_getaffinity") or len(os.sched_getaffinity(0)) >= (os.cpu_count() or 1)


class _Reading(NamedTuple):
    time: float
    others: float  # All processes but the sides' own have computed for this long. Their children are among them.
    children: Mapping[int, float]

    def by_children_since(self, start: "_Reading", bystanders: Container[int]) -> float:
        """Give the work of the children that may be the sides' own."""
        own = (child for child in self.children if child not in bystanders)
        return sum(self.children[child] - start.children.get(child, 0.0) for child in own)


class CoreWatch:
    """Watches the blocks of two sides. ``loads`` has a reader for each side's process."""

    def __init__(self, loads: Sequence[Callable[[], Load]], now: Callable[[], float]) -> None:
        self._loads, self._now = loads, now
        self._start: _Reading | None = None
        self._bystanders = set[int]()  # These children work for neither side.
        self._by_thread = Counter[int](), Counter[int]()  # These are microseconds of CPU time, for each side.
        self._total, self._has_waited, self._was_throttled = [0.0, 0.0], False, False

    def _read(self) -> _Reading:
        loads = {min(load.threads, default=0): load for load in (read() for read in self._loads)}.values()
        children = {child: cpu for load in loads for child, cpu in load.children.items()}
        return _Reading(self._now(), _busy_seconds() - sum(load.cpu for load in loads), children)

    def _others_were_busy(self, start: _Reading) -> bool:
        now = self._read()
        least, others = _NEIGHBOURS * (now.time - start.time), now.others - start.others
        if others <= least:
            return False
        if now.by_children_since(start, self._bystanders) > others - least:
            self._find_bystanders()
        return now.by_children_since(start, self._bystanders) <= others - least

    def _find_bystanders(self) -> None:
        before = self._read().children
        busy = before.keys() - self._bystanders
        for _ in range(_MOST_WINDOWS):
            time.sleep(_WINDOW)
            now = self._read().children
            if not (busy := {child for child in busy if now.get(child, 0) > before[child]}):
                return
            before = now
        self._bystanders |= busy

    @contextlib.contextmanager
    def block_of(self, side: int) -> Iterator[None]:
        self._start = self._start or self._read()
        before, start = self._loads[side](), self._now()
        yield
        seconds, after = self._now() - start, self._loads[side]()
        longest = throttled = after.throttled - before.throttled
        for thread, (computed, waited) in after.threads.items():
            earlier = before.threads.get(thread, (0.0, 0.0))
            self._by_thread[side][thread] += round(1e6 * (computed - earlier[0]))
            longest = max(longest, waited - earlier[1])
        self._total[side] += after.cpu - before.cpu
        self._has_waited |= longest > _STARVED_SHARE * seconds
        self._was_throttled |= throttled > 0

    def pair_was_starved(self) -> bool:
        """A side that starts more threads than an idle machine has cores only waits for itself, which is its cost."""
        has_waited, self._has_waited = self._has_waited, False
        if not (has_waited and self._start):
            return False
        return self._was_throttled or not _has_all_cores() or self._others_were_busy(self._start)

    def busy_threads(self) -> tuple[float, float]:
        """Give each side's CPU time over that of its busiest thread."""
        first, second = (
            max(1.0, 1e6 * total / max(1, *threads.values(), 1))
            for total, threads in zip(self._total, self._by_thread, strict=True)
        )
        return first, second
