"""Watch jax and torch.compile at work. All use of their internal event names and counters is here."""

import contextlib
import sys
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

_JAX_STAGES = tuple(
    f"/jax/core/compile/{stage}_duration" for stage in ("jaxpr_trace", "jaxpr_to_mlir_module", "backend_compile")
)


class Compilation(NamedTuple):
    function: str
    reason: str | None = None


def _dynamo() -> Any:
    return sys.modules.get("torch._dynamo.utils")


def _dynamo_metrics() -> list[Any]:
    return list(_dynamo().get_compilation_metrics()) if _dynamo() else []


def _times_dynamo_gave_up() -> int:
    refusals = _dynamo().counters["unimplemented"] if _dynamo() else {}
    return sum(number for why, number in refusals.items() if _is_limit(why))


def _is_limit(text: object) -> bool:
    return any(words in str(text).lower().replace("_", " ") for words in ("recompile limit", "cache size limit"))


class Watch:
    """What was compiled while it was open."""

    def __init__(self) -> None:
        self.compilations: list[Compilation] = []
        self.gave_up = False  # dynamo hit its limit, and runs the function eagerly from then on
        self._spans: list[tuple[float, float]] = []
        self._dynamo_seconds = 0.0

    def on_jax_event(self, event: str, seconds: float, **details: Any) -> None:
        if event in _JAX_STAGES:
            self._spans.append((time.perf_counter() - seconds, time.perf_counter()))
        if event == _JAX_STAGES[-1]:
            self.compilations.append(Compilation(str(details.get("fun_name", "a jax function"))))

    def on_dynamo_metric(self, metric: Any) -> None:
        self._dynamo_seconds += (metric.duration_us or 0) / 1e6
        if _is_limit(metric.fail_reason):
            self.gave_up = True
        elif metric.co_name is not None and getattr(metric, "is_forward", True) is not False:
            reason = getattr(metric, "recompile_reason", None)
            self.compilations.append(Compilation(metric.co_name, reason and str(reason).splitlines()[0]))

    @property
    def seconds(self) -> float:
        total, reached = self._dynamo_seconds, 0.0
        for start, end in sorted(self._spans):  # a function's trace holds those of the ones that it calls
            total += max(0.0, end - max(start, reached))
            reached = max(reached, end)
        return total


@contextlib.contextmanager
def watching() -> Iterator[Watch]:
    watch, known, refusals = Watch(), _dynamo_metrics(), _times_dynamo_gave_up()
    monitoring: Any = sys.modules.get("jax._src.monitoring")
    listener = watch.on_jax_event
    if monitoring:
        monitoring.register_event_duration_secs_listener(listener)
    try:
        yield watch
    finally:
        if monitoring:
            remove = getattr(monitoring, "unregister_event_duration_listener", None)
            (remove or monitoring._unregister_event_duration_listener_by_callback)(listener)  # before jax 0.8
    seen = set(map(id, known))
    for metric in _dynamo_metrics():
        if id(metric) not in seen:
            watch.on_dynamo_metric(metric)
    watch.gave_up |= _times_dynamo_gave_up() > refusals
