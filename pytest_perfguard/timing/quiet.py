"""Keep tracers and the garbage collector out of the clock."""

import contextlib
import functools
import gc
import sys
import threading
from collections.abc import Callable
from typing import Any, TypeVar

__tracebackhide__ = True

T = TypeVar("T")
_MONITORING_TOOLS = 6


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
    """Run ``work`` with coverage, debuggers, profilers and automatic garbage collection paused."""
    with contextlib.ExitStack() as stack:
        if gc.isenabled():
            stack.callback(gc.enable)
            gc.disable()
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
        # Both in this very frame: a tracer counts calls and returns, and would lose its place.
        try:
            sys.settrace(None)
            if resume:
                sys.setprofile(None)
            return work()
        finally:
            if resume:
                resume()
            sys.settrace(tracer)
