"""Wait for work that threads and child processes go on with after a side has returned, and count it."""

import time
from collections.abc import Mapping

from ..caches import cached
from ..errors import PerfguardError
from .blocks import Block, worker_time
from .workers import Reading, Worker, cpu_seconds, descendants, python_threads, read

__tracebackhide__ = True

_WINDOW = 0.0003  # Workers are looked at this often, in seconds.
_BUSY_SHARE = 0.2  # A worker is busy if it computes for this share of a window.
_LEAST_SECONDS, _LEAST_SHARE = 0.0005, 0.1  # A pool's own bookkeeping stays below these.
_LONGEST_WAIT = 10.0  # Work that goes on for longer may never end.
_CLEAN_BLOCKS = 3  # Looking costs time, so it stops once this many blocks in a row have left nothing.
_UNCLEAN_BLOCKS = 2  # Work counts from this many blocks in a row on. Once may be a bystander that woke up just then.
_PATIENCE, _LONGEST_PATIENCE = 0.2, 2.0  # A child gets this much CPU time, and this much wall time, to come to rest.
_PAUSE_STEPS, _BYSTANDER_SHARE = 5, 0.05  # A bystander computes in each step of a pause, and for this share of it.


@cached()
def _restless_children() -> set[Worker]:
    """Waiting for these to rest has been in vain, so later checks do not."""
    return set()


def _was_busy(before: Reading, now: Reading) -> bool:
    return now.is_runnable or now.cpu - before.cpu > _BUSY_SHARE * _WINDOW


class Leftovers:
    """The work that one side leaves behind."""

    def __init__(self) -> None:
        self._bystanders = self._busy_threads()
        self._before: dict[Worker, Reading | None] = {}
        self._clean_in_a_row = self._unclean_in_a_row = 0
        self._blocks = self._counted_blocks = self._suspect_blocks = 0

    @property
    def is_habitual(self) -> bool:
        return self._counted_blocks > self._blocks / 2

    @property
    def is_looking(self) -> bool:
        return self._clean_in_a_row < _CLEAN_BLOCKS

    @staticmethod
    def _busy_threads() -> set[Worker]:
        """One look would not do: a thread that waits for the GIL seems asleep."""
        before = {thread: reading for thread in python_threads() if (reading := read(thread))}
        if before:
            time.sleep(_WINDOW)
        return {thread for thread in before if (now := read(thread)) and now.cpu - before[thread].cpu > _WINDOW}

    def _workers(self) -> list[Worker]:
        return [worker for worker in (*python_threads(), *descendants()) if worker not in self._bystanders]

    def let_children_rest(self) -> None:
        """Wait for busy children. They would pass for bystanders, and more calls would then keep them at work."""
        children = set(descendants()) - _restless_children()
        busy = {child: now.cpu for child in children if (now := read(child)) and now.is_runnable}
        deadline = time.perf_counter() + _LONGEST_PATIENCE
        while busy:
            time.sleep(_WINDOW)
            for child, cpu_at_first in list(busy.items()):
                now = read(child)
                if now is None or not now.is_runnable:
                    del busy[child]
                elif now.cpu - cpu_at_first > _PATIENCE or time.perf_counter() > deadline:
                    _restless_children().add(child)
                    del busy[child]

    def before_calls(self) -> None:
        if self.is_looking:
            self._before = {worker: read(worker) for worker in self._workers()}

    def after_calls(self, block: Block) -> Block:
        """Wait for what the block's calls left behind, and add its time to theirs."""
        if not self.is_looking:
            return block
        cpu, wall = self._wait()
        self._blocks += 1
        least, by_child = max(_LEAST_SECONDS, _LEAST_SHARE * block.wall), self._work_of_busiest_child()
        # A child may be done before we look, or take the caller's core and be done when the call returns.
        was_not_awaited = by_child - block.wall >= least or (block.only_computed and by_child >= max(least, block.cpu))
        has_left_work = was_not_awaited or min(cpu, wall) >= least
        taken = min(by_child, block.queued)
        if has_left_work or taken >= least:
            self._suspect_blocks += 1
            if self._suspect_blocks == _UNCLEAN_BLOCKS and (bystanders := self._working_without_calls()):
                self._bystanders |= bystanders
                return block
        if taken >= least:  # The child had the core then, and not a neighbour.
            block = block._replace(only_computed=False, queued=block.queued - taken)
        if not has_left_work:
            self._unclean_in_a_row = 0
            if by_child >= least:  # Next time the child may not be done so soon.
                self._clean_in_a_row = 0
            elif block.wall >= _LEAST_SECONDS:  # A shorter block may leave too little to see.
                self._clean_in_a_row += 1
            return block
        self._clean_in_a_row, self._unclean_in_a_row = 0, self._unclean_in_a_row + 1
        if self._unclean_in_a_row < _UNCLEAN_BLOCKS:
            return block
        self._counted_blocks += 1
        # This time includes waiting for a core, which then counts for the other side too.
        return block._replace(wall=max(block.wall + wall, by_child), only_computed=False)

    def _working_without_calls(self) -> set[Worker]:
        """Pause the calls. What a side has handed over runs out then, but a bystander goes on, if only in bursts."""
        at_first = latest = {worker: cpu_seconds(worker) or 0.0 for worker in self._workers()}
        for _ in range(_PAUSE_STEPS):
            if latest:
                time.sleep(_PATIENCE)
            now = {worker: cpu_seconds(worker) or 0.0 for worker in latest}
            latest = {worker: cpu for worker, cpu in now.items() if cpu - latest[worker] >= _LEAST_SECONDS}
        least = _BYSTANDER_SHARE * _PAUSE_STEPS * _PATIENCE
        return {worker for worker, cpu in latest.items() if cpu - at_first[worker] >= least}

    def _work_of_busiest_child(self) -> float:
        """Return the most CPU time that a child has used since the calls began, of those at rest then."""
        children = {worker: then for worker, then in self._before.items() if then and not worker.is_thread}
        at_rest = {child: then.cpu for child, then in children.items() if not then.is_runnable}
        return max(((cpu_seconds(child) or cpu) - cpu for child, cpu in at_rest.items()), default=0.0)

    def _set_going(self, at_return: Mapping[Worker, float | None]) -> dict[Worker, Reading]:
        """Return the workers that are new or have stirred since the calls began, and were not at work already."""
        found = {}
        for worker in {*at_return, *self._workers()}:
            before = self._before.get(worker)
            if worker in self._bystanders or (before and before.is_runnable and not worker.is_thread):
                continue
            now = read(worker)
            if before is None or now is None or now.is_runnable or now.cpu > before.cpu:
                found[worker] = Reading(True, at_return.get(worker) or (now.cpu if now else 0.0))
        return found

    def _wait(self) -> tuple[float, float]:
        """Wait for the work that was left. Return its CPU time and its wall time."""
        # Read the threads first, as they go on as soon as we let go of the GIL.
        start, process_cpu = time.perf_counter(), worker_time()
        going = self._set_going({thread: cpu_seconds(thread) for thread in python_threads()})
        known, cpu, window_start, busy_until = {*going, *self._before}, 0.0, start, start
        while going:
            time.sleep(_WINDOW)
            readings = {worker: read(worker) for worker in going}
            alive = {worker: reading for worker, reading in readings.items() if reading}
            now, ended = time.perf_counter(), going.keys() - alive.keys()
            # A worker that has ended has taken its clock with it.
            cpu += sum(reading.cpu - going[worker].cpu for worker, reading in alive.items())
            if ended:
                cpu += worker_time() - process_cpu if all(each.is_thread for each in ended) else now - window_start
            if not ended and not any(_was_busy(going[worker], reading) for worker, reading in alive.items()):
                break
            if now - start > _LONGEST_WAIT:
                raise PerfguardError(
                    f"a thread or a process was still computing {_LONGEST_WAIT:g} s after the call that set it going "
                    "had returned. Wait for it inside the callable, or start it before the check."
                )
            started = [worker for worker in self._workers() if worker not in known]
            known.update(started)
            going = {**alive, **{worker: Reading(True, 0.0) for worker in started}}
            window_start, busy_until, process_cpu = now, now, worker_time()
        return cpu, busy_until - start
