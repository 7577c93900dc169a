"""Watch torch.compile and jax compile, without importing either. All use of jax's events is here."""

import contextlib
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from .dynamo import Compilation, Watch

COMPILER_PACKAGES = ("torch._dynamo", "jax")
_JAX_COMPILES = "/jax/core/compile/backend_compile_duration"
_JAX_EVENTS = (
    "/jax/core/compile/jaxpr_trace_duration",
    "/jax/core/compile/jaxpr_to_mlir_module_duration",
    _JAX_COMPILES,
)


@dataclass
class CompilerActivity:
    compilations: list[Compilation] = field(default_factory=list)
    seconds: float = 0.0
    gave_up: bool = False  # True if the compiler hit its limit, and now runs the function eagerly.


def _covered_seconds(spans: list[tuple[float, float]]) -> float:
    total, reached = 0.0, 0.0
    for start, end in sorted(spans):  # A function's trace includes those of the functions that it calls.
        total += max(0.0, end - max(start, reached))
        reached = max(reached, end)
    return total


class _JaxListener:
    """It doubles as an import finder that finds nothing, so that it can subscribe while a callable imports jax."""

    def __init__(self, activity: CompilerActivity) -> None:
        self._activity = activity
        self._monitoring: Any = None
        self.spans: list[tuple[float, float]] = []

    def __call__(self, event: str, seconds: float, **details: Any) -> None:
        if event in _JAX_EVENTS:
            now = time.perf_counter()
            self.spans.append((now - seconds, now))
        if event == _JAX_COMPILES:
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
        elif self._monitoring:  # jax before 0.8 has only the private function.
            self._monitoring._unregister_event_duration_listener_by_callback(self)


@contextlib.contextmanager
def _watching_jax(activity: CompilerActivity) -> Iterator[None]:
    listener = _JaxListener(activity)
    if not listener.subscribe():
        sys.meta_path.insert(0, listener)
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):
            sys.meta_path.remove(listener)
        listener.unsubscribe()
    activity.seconds += _covered_seconds(listener.spans)


@contextlib.contextmanager
def watching() -> Iterator[CompilerActivity]:
    """The activity is complete once the block has ended."""
    activity, watch = CompilerActivity(), Watch()
    with _watching_jax(activity):
        yield activity
    work = watch.work()
    activity.compilations += work.compilations
    activity.seconds += work.seconds
    activity.gave_up = work.gave_up
