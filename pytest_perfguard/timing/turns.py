"""Timed sections on one machine take turns."""

import contextlib
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path

_HELD = "PERFGUARD_HAS_TURN"


def _acquired(path: Path, on_wait: Callable[[float], None] | None) -> AbstractContextManager[object]:
    import filelock

    lock, start = filelock.FileLock(path, mode=0o666), time.monotonic()
    while True:
        with contextlib.suppress(filelock.Timeout):
            return lock.acquire(timeout=0.25, poll_interval=0.02)
        if on_wait:
            on_wait(time.monotonic() - start)


@contextlib.contextmanager
def own_turn(on_wait: Callable[[float], None] | None = None) -> Iterator[None]:
    """Wait for other processes' timing to end. The system releases the lock if its holder is killed."""
    with contextlib.ExitStack() as stack:
        # A check inside a timed callable, or in a process that it starts, would wait for itself.
        if _HELD not in os.environ:
            # Where another user's file cannot be opened, at least this user's processes take turns.
            for name in ("pytest-perfguard.lock", f"pytest-perfguard-{getattr(os, 'getuid', str)()}.lock"):
                with contextlib.suppress(OSError, NotImplementedError):
                    stack.enter_context(_acquired(Path(tempfile.gettempdir(), name), on_wait))
                    break
            stack.callback(os.environ.pop, _HELD, None)
            os.environ[_HELD] = "1"
        yield
