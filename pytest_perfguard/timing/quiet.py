"""Keep tracers, older objects and other processes' timing out of the clock."""

import contextlib
import functools
import os
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from .garbage import frozen_heap

__tracebackhide__ = True

T = TypeVar("T")
_MONITORING_TOOLS = 6  # sys.monitoring has this many tool ids.
_HELD = "PERFGUARD_HAS_TURN"
_POLL_EVERY = 0.02  # These are seconds, while waiting for a turn.


def _pause_monitoring(stack: contextlib.ExitStack, monitoring: Any) -> None:
    events = [event for event in vars(monitoring.events).values() if event]
    for tool in range(_MONITORING_TOOLS):
        if monitoring.get_tool(tool) is None:
            continue
        stack.callback(monitoring.set_events, tool, monitoring.get_events(tool))
        monitoring.set_events(tool, 0)
        # Events set on single code objects cannot be listed, so their callbacks are taken away.
        taken = [(event, monitoring.register_callback(tool, event, None)) for event in events]
        for event, callback in taken:
            if callback is not None:
                stack.callback(monitoring.register_callback, tool, event, callback)


def undisturbed(work: Callable[[], T]) -> T:
    """Run ``work`` with coverage, debuggers and profilers paused, and with older objects hidden from the collector."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(frozen_heap())
        if monitoring := getattr(sys, "monitoring", None):
            _pause_monitoring(stack, monitoring)
        if for_new_threads := threading.gettrace():
            stack.callback(threading.settrace, for_new_threads)
            threading.settrace(None)
        tracer, profiler = sys.gettrace(), sys.getprofile()
        # cProfile's hook is not callable. One that we could not put back stays on.
        resume = (
            functools.partial(sys.setprofile, profiler) if callable(profiler) else getattr(profiler, "enable", None)
        )
        # Pause and resume in this very frame: a tracer counts calls and returns, and would lose its place.
        try:
            sys.settrace(None)
            if resume:
                sys.setprofile(None)
            return work()
        finally:
            if resume:
                resume()
            sys.settrace(tracer)


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Raise ``BlockingIOError`` if another process has the lock."""
    if sys.platform == "win32":
        import filelock

        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(filelock.FileLock(path, timeout=0))
            except filelock.Timeout:
                raise BlockingIOError from None
            yield
        return
    import fcntl

    # filelock refuses another user's file in a shared folder. We never write to it, and can only lose our turn.
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    with contextlib.suppress(FileExistsError):
        created = os.open(path, flags | os.O_CREAT | os.O_EXCL)
        os.fchmod(created, 0o666)
        os.close(created)
    file = os.open(path, flags)
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        fcntl.flock(file, fcntl.LOCK_UN)  # A child that was forked meanwhile has the file open too.
        os.close(file)


def _wait_for(path: Path, stack: contextlib.ExitStack, on_wait: Callable[[float], None] | None) -> None:
    start = time.monotonic()
    while True:
        with contextlib.suppress(BlockingIOError):
            return stack.enter_context(_locked(path))
        time.sleep(_POLL_EVERY)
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
                    _wait_for(Path(tempfile.gettempdir(), name), stack, on_wait)
                    break
            stack.callback(os.environ.pop, _HELD, None)
            os.environ[_HELD] = "1"
        yield
