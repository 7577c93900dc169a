"""Watch torch.compile and jax compile, without importing either. All use of their counters and events is here."""

import contextlib
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

COMPILER_PACKAGES = ("torch._dynamo", "jax")
_JAX_COMPILES = "/jax/core/compile/backend_compile_duration"
_JAX_EVENTS = (
    "/jax/core/compile/jaxpr_trace_duration",
    "/jax/core/compile/jaxpr_to_mlir_module_duration",
    _JAX_COMPILES,
)


class Compilation(NamedTuple):
    function: str
    reason: str | None = None


@dataclass
class CompilerActivity:
    compilations: list[Compilation] = field(default_factory=list)
    seconds: float = 0.0
    gave_up: bool = False  # True if the compiler hit its limit, and now runs the function eagerly.


def _dynamo() -> Any:
    return sys.modules.get("torch._dynamo.utils")


def _dynamo_metrics() -> list[Any]:
    return list(_dynamo().get_compilation_metrics()) if _dynamo() else []


def _times_dynamo_gave_up() -> int:
    refusals = _dynamo().counters["unimplemented"] if _dynamo() else {}
    return sum(number for why, number in refusals.items() if _is_limit(why))


def _is_limit(text: object) -> bool:
    return any(words in str(text).lower().replace("_", " ") for words in ("recompile limit", "cache size limit"))


def _add_metric(activity: CompilerActivity, metric: Any) -> None:
    activity.seconds += (metric.duration_us or 0) / 1e6
    if _is_limit(metric.fail_reason):
        activity.gave_up = True
    elif metric.co_name is not None and getattr(metric, "is_forward", True) is not False:
        reason = getattr(metric, "recompile_reason", None)
        activity.compilations.append(Compilation(metric.co_name, str(reason).splitlines()[0] if reason else None))


@contextlib.contextmanager
def _watching_dynamo(activity: CompilerActivity) -> Iterator[None]:
    earlier, refusals = _dynamo_metrics(), _times_dynamo_gave_up()
    yield
    seen = set(map(id, earlier))
    for metric in _dynamo_metrics():
        if id(metric) not in seen:
            _add_metric(activity, metric)
    activity.gave_up |= _times_dynamo_gave_up() > refusals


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
    activity = CompilerActivity()
    with _watching_dynamo(activity), _watching_jax(activity):
        yield activity
