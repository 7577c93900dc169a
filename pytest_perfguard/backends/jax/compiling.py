"""Watch jax compile, without importing it. All use of its internal event names is here."""

import contextlib
import sys
import time
from collections.abc import Iterator
from typing import Any

from ..compilation import Compilation, CompilerActivity

_COMPILE_EVENT = "/jax/core/compile/backend_compile_duration"
_EVENTS = ("/jax/core/compile/jaxpr_trace_duration", "/jax/core/compile/jaxpr_to_mlir_module_duration", _COMPILE_EVENT)


def _covered_seconds(spans: list[tuple[float, float]]) -> float:
    total, reached = 0.0, 0.0
    for start, end in sorted(spans):  # a function's trace holds those of the ones that it calls
        total += max(0.0, end - max(start, reached))
        reached = max(reached, end)
    return total


@contextlib.contextmanager
def watching_jax(activity: CompilerActivity) -> Iterator[None]:
    monitoring: Any = sys.modules.get("jax._src.monitoring")
    if monitoring is None:
        yield
        return
    spans = []

    def listen(event: str, seconds: float, **details: Any) -> None:
        if event in _EVENTS:
            now = time.perf_counter()
            spans.append((now - seconds, now))
        if event == _COMPILE_EVENT:
            activity.compilations.append(Compilation(str(details.get("fun_name", "a jax function"))))

    monitoring.register_event_duration_secs_listener(listen)
    try:
        yield
    finally:
        if hasattr(monitoring, "unregister_event_duration_listener"):
            monitoring.unregister_event_duration_listener(listen)
        else:  # before jax 0.8
            monitoring._unregister_event_duration_listener_by_callback(listen)
    activity.seconds += _covered_seconds(spans)
