"""Keep tracers and the garbage collector out of the clock."""

import contextlib
import gc
import sys
import threading
from collections.abc import Iterator
from typing import Any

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


@contextlib.contextmanager
def undisturbed() -> Iterator[None]:
    """Pause coverage, debuggers, profilers and automatic garbage collection."""
    with contextlib.ExitStack() as stack:
        if gc.isenabled():
            stack.callback(gc.enable)
            gc.disable()
        if monitoring := getattr(sys, "monitoring", None):
            _pause_monitoring(stack, monitoring)
        hooks: list[tuple[Any, Any]] = [
            (threading.gettrace(), threading.settrace),
            (sys.getprofile(), sys.setprofile),
            (sys.gettrace(), sys.settrace),
        ]
        for hook, install in hooks:
            if hook is None:
                continue
            if callable(hook):
                stack.callback(install, hook)
            elif hasattr(hook, "enable"):  # cProfile's hook is not callable
                stack.callback(hook.enable)
            else:
                continue  # a profiler that we could not put back
            install(None)
        yield
