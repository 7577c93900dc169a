"""Timed sections on one machine take turns."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

_HELD = "PERFGUARD_HAS_TURN"


@contextlib.contextmanager
def own_turn() -> Iterator[None]:
    """Wait for other processes' timing to end. The system releases the lock if its holder is killed."""
    import filelock

    with contextlib.ExitStack() as stack:
        # A check inside a timed callable, or in a process that it starts, would wait for itself.
        if _HELD not in os.environ:
            # Where another user's file cannot be opened, at least this user's processes take turns.
            for name in ("pytest-perfguard.lock", f"pytest-perfguard-{getattr(os, 'getuid', str)()}.lock"):
                with contextlib.suppress(OSError, NotImplementedError):
                    lock = filelock.FileLock(Path(tempfile.gettempdir(), name), mode=0o666)
                    stack.enter_context(lock.acquire(poll_interval=0.02))
                    break
            stack.callback(os.environ.pop, _HELD, None)
            os.environ[_HELD] = "1"
        yield
