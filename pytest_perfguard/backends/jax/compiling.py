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


class _Listener:
    """Also an import finder that finds nothing, and so gets to subscribe while a callable first imports jax."""

    def __init__(self, activity: CompilerActivity) -> None:
        self._activity = activity
        self._monitoring: Any = None
        self.spans: list[tuple[float, float]] = []

    def __call__(self, event: str, seconds: float, **details: Any) -> None:
        if event in _EVENTS:
            now = time.perf_counter()
            self.spans.append((now - seconds, now))
        if event == _COMPILE_EVENT:
            self._activity.compilations.append(Compilation(str(details.get("fun_name", "a jax function"))))

    def find_spec(self, *_: object, **__: object) -> None:
        self.subscribe()

    def subscribe(self) -> bool:
        monitoring: Any = sys.modules.get("jax._src.monitoring")
        if self._monitoring is None and hasattr(monitoring, "register_event_duration_secs_listener"):
            self._monitoring = monitoring
            monitoring.register_event_duration_secs_listener(self)
        return self._monitoring is not None

    def unsubscribe(self) -> None:
        if hasattr(self._monitoring, "unregister_event_duration_listener"):
            self._monitoring.unregister_event_duration_listener(self)
        elif self._monitoring:  # before jax 0.8
            self._monitoring._unregister_event_duration_listener_by_callback(self)


@contextlib.contextmanager
def watching_jax(activity: CompilerActivity) -> Iterator[None]:
    listener = _Listener(activity)
    if not listener.subscribe():
        sys.meta_path.insert(0, listener)
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):
            sys.meta_path.remove(listener)
        listener.unsubscribe()
    activity.seconds += _covered_seconds(listener.spans)
