"""Keep a thread on one core. Virtual cores differ in speed by up to 2x, for seconds at a time."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from .workers import all_other_threads

_CORE_FIELD = 36  # This field of a thread's status, counted from its state, holds its core.


def usable_cores() -> set[int]:
    """Return no cores where a thread cannot be pinned."""
    if sys.platform != "linux":
        return set()
    try:
        all_other_threads()
        cores = os.sched_getaffinity(0)
        os.sched_setaffinity(0, cores)
    except OSError:  # A sandbox may forbid these calls.
        return set()
    return cores


def choose_core(cores: set[int]) -> int:
    """Prefer this thread's own core, which the scheduler chose for being free."""
    with contextlib.suppress(OSError, IndexError):
        own = int(Path("/proc/thread-self/stat").read_bytes().rpartition(b")")[2].split()[_CORE_FIELD])
        if own in cores:
            return own
    return min(cores)


@contextlib.contextmanager
def pinned(core: int) -> Iterator[None]:
    assert sys.platform == "linux"
    before, threads = os.sched_getaffinity(0), set(all_other_threads())
    os.sched_setaffinity(0, {core})
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)
        for thread in set(all_other_threads()) - threads:  # New threads have inherited the one core.
            with contextlib.suppress(OSError):
                if os.sched_getaffinity(thread.id) == {core}:
                    os.sched_setaffinity(thread.id, before)
