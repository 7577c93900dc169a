"""The options as types, so that an editor completes them and a type checker catches a misspelt one."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeAlias, TypedDict, TypeVar

Value = TypeVar("Value")
# On a test that runs once for each backend, a dict by backend name, with "default" for the rest.
ByBackend: TypeAlias = Value | Mapping[str, Value | None] | None
KindOfInput: TypeAlias = Literal[
    "values", "signs", "scale", "layout", "shapes", "nan", "masks", "integers", "scalars", "empty", "extremes"
]


class _Tolerances(TypedDict, total=False):
    rtol: float | None
    atol: float | None
    min_cosine: float | None
    min_close_share: float | None
    min_top1: float | None
    min_snr: float | None


class OutputOptions(_Tolerances, total=False):
    max_error_ratio: float | None
    check: bool


PerOutput: TypeAlias = Mapping[str, OutputOptions] | Mapping[int, OutputOptions] | Mapping[str | int, OutputOptions]


class ToleranceOptions(_Tolerances, total=False):
    per_output: PerOutput | None


class _CommonOptions(TypedDict, total=False):
    rtol: ByBackend[float]
    atol: ByBackend[float]
    min_cosine: ByBackend[float]
    min_close_share: ByBackend[float]
    min_top1: ByBackend[float]
    min_snr: ByBackend[float]
    per_output: PerOutput | None
    grad: bool
    kwargs: Mapping[str, Any] | None
    post: Callable[[Any], object] | None
    check: bool | Callable[[Any, Any], object]
    measure: bool
    threads: int | None
    transfers: bool
    alpha: float
    budget: float
    diagnosis_budget: float
    on_inconclusive: Literal["estimate", "fail", "warn", "skip"]


class _ComparisonOptions(_CommonOptions, total=False):
    max_error_ratio: ByBackend[float]
    truth: object
    vary: bool | Literal["wide"] | Sequence[KindOfInput | Literal["wide"]]
    constrain: Callable[..., object] | None
    strict: bool | Sequence[Literal["dtype", "array", "inputs"]]


class CompareOptions(_ComparisonOptions, total=False):
    min_speedup: ByBackend[float]
    max_slowdown: ByBackend[float]
    max_memory_ratio: ByBackend[float]
    max_regression: ByBackend[float | str]


class BatchOptions(_ComparisonOptions, total=False):
    min_batch_speedup: ByBackend[float]
    max_memory_ratio: ByBackend[float]
    max_regression: ByBackend[float | str]


class ScalingOptions(_CommonOptions, total=False):
    max_exponent: ByBackend[float]


class ColdStartOptions(_CommonOptions, total=False):
    max_compiles: ByBackend[int]
    max_cold_ratio: ByBackend[float]


class TrackOptions(_CommonOptions, total=False):
    max_regression: ByBackend[float | str]


class TuneOptions(_CommonOptions, total=False):
    max_regret: ByBackend[float]
