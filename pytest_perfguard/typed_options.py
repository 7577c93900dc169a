"""The options as types, so that an editor completes them and a type checker catches a misspelt one."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeAlias, TypedDict, TypeVar

Value = TypeVar("Value")
# On a test that runs once for each backend, a dict by backend name, with "default" for the rest.
ByBackend: TypeAlias = Value | Mapping[str, Value | None] | None


class ToleranceOptions(TypedDict, total=False):
    rtol: float | None
    atol: float | None
    min_cosine: float | None


class _CommonOptions(TypedDict, total=False):
    rtol: ByBackend[float]
    atol: ByBackend[float]
    min_cosine: ByBackend[float]
    kwargs: Mapping[str, Any] | None
    post: Callable[[Any], object] | None
    check: bool | Callable[[Any, Any], object]
    measure: bool
    threads: int | None
    transfers: bool
    alpha: float
    budget: float
    on_inconclusive: Literal["estimate", "fail", "warn", "skip"]


class CompareOptions(_CommonOptions, total=False):
    min_speedup: ByBackend[float]
    max_slowdown: ByBackend[float]
    max_memory_ratio: ByBackend[float]
    max_regression: ByBackend[float]


class BatchOptions(_CommonOptions, total=False):
    min_batch_speedup: ByBackend[float]
    max_memory_ratio: ByBackend[float]
    max_regression: ByBackend[float]


class ScalingOptions(_CommonOptions, total=False):
    max_exponent: ByBackend[float]


class ColdStartOptions(_CommonOptions, total=False):
    max_compiles: ByBackend[int]
    max_cold_ratio: ByBackend[float]


class TrackOptions(_CommonOptions, total=False):
    max_regression: ByBackend[float]


class TuneOptions(_CommonOptions, total=False):
    max_regret: ByBackend[float]
