"""Convert a fitted scikit-learn estimator's method to ONNX, with that method's output and shape."""

import warnings
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from ..errors import PerfguardError
from ..values import Outputs, leaves
from ..wording import error_line, suggest
from .arrays import fingerprint, leaf_to_host, take_rows
from .onnx_model import OnnxModel
from .onnx_runners import Export, Exporting

REQUIRES: tuple[str, ...] = ("sklearn", "skl2onnx")
# For each method, the names that skl2onnx gives its result, best first.
_OUTPUT_NAMES = {
    "predict": ("label", "output_label", "variable", "GPmean"),
    "predict_proba": ("probabilities", "output_probability"),
    "predict_log_proba": ("probabilities", "output_probability"),
    "decision_function": ("scores", "probabilities", "output_probability"),
    "score_samples": ("score_samples",),
    "transform": ("variable", "scores", "transformed_column"),
}
_MADE: "weakref.WeakKeyDictionary[Any, tuple[object, dict[object, Export]]]" = weakref.WeakKeyDictionary()


def stamp(model: Any) -> object:
    """Fitting again replaces an estimator's attributes."""
    estimator = model.__self__
    parts = [estimator, *(step for _, step in getattr(estimator, "steps", ()))]
    return [id(value) for part in parts for value in leaves(getattr(part, "__dict__", {}))]


def randomness(model: Any) -> str | None:
    return None


def _end_step(estimator: Any, end: int) -> Any:
    """The first or last estimator inside pipelines and searches."""
    while hasattr(estimator, "steps") or hasattr(estimator, "best_estimator_"):
        estimator = estimator.steps[end][1] if hasattr(estimator, "steps") else estimator.best_estimator_
    return estimator


def _convert(estimator: Any, method: str, sample: Any) -> Any:
    from skl2onnx import get_latest_tested_opset_version, to_onnx
    from skl2onnx.common.data_types import StringTensorType

    final, options = _end_step(estimator, -1), {}
    estimator = getattr(estimator, "best_estimator_", estimator)
    if is_classifier(final):
        # Each converter refuses the options that it has no use for; with none, a pipeline adds zipmap itself.
        if hasattr(final, "predict_proba"):
            options["zipmap"] = False
        if method == "decision_function" or not options:
            options["raw_scores"] = method == "decision_function"
    if method == "score_samples":
        options["score_samples"] = True
    is_text = isinstance(sample, np.ndarray) and sample.dtype.hasobject
    types = [("X", StringTensorType([None, *sample.shape[1:]]))] if is_text else None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return to_onnx(
            estimator,
            sample,
            initial_types=types,
            options={id(final): options} if options else None,
            target_opset={"": get_latest_tested_opset_version(), "ai.onnx.ml": 3},
        )


def _make(model: Any, sample: Any, fed: Any) -> Export:
    __tracebackhide__ = True
    estimator, method = model.__self__, model.__name__
    expected = model(sample)  # also raises the estimator's own errors, such as "not fitted"
    label = f"{type(estimator).__name__}.{method}"
    try:
        if not hasattr(expected, "shape"):
            raise TypeError(f"it returns a {type(expected).__name__}, not one array")
        proto = _convert(estimator, method, fed)
        names = [output.name for output in proto.graph.output]
        name = next((name for name in _OUTPUT_NAMES[method] if name in names), None)
        if name is None and (len(names) > 1 or method not in ("predict", "transform")):
            raise ValueError(f"none of the converted outputs {names} is the result of {method}")
    except Exception as error:
        raise PerfguardError(
            f"{label} could not be converted to ONNX ({error_line(error)}). "
            "Convert it yourself with skl2onnx, and load the result."
        ) from error
    position, trailing = names.index(name) if name else 0, expected.shape[1:]

    def restore(outputs: Outputs) -> Any:
        result = outputs[position]
        if isinstance(result, list):  # a ZipMap
            result = np.array([list(row.values()) for row in result], np.float32)
        if method == "decision_function" and not trailing and result.shape[1:] == (2,):
            return result[:, 1]  # two classes: scikit-learn gives only the second's score
        if method == "predict_log_proba":
            with np.errstate(divide="ignore"):
                result = np.log(result)
        return result.reshape(len(result), *trailing) if result[:1].size == np.prod(trailing) else result

    advice = f"skl2onnx made it from {label}. Many of its converters need float32 inputs; else convert it yourself."
    return Export(OnnxModel(proto.SerializeToString(), advice=advice), restore)


def exporting(model: Any) -> Exporting:
    estimator, method = model.__self__, model.__name__
    if method not in _OUTPUT_NAMES:
        raise PerfguardError(f"the method {method!r} has no ONNX form. {suggest(method, _OUTPUT_NAMES)}")
    state = fingerprint(estimator)
    if estimator not in _MADE or _MADE[estimator][0] != state:
        _MADE[estimator] = state, {}
    made = _MADE[estimator][1]

    def export_for(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[Export, tuple[Any, ...]]:
        __tracebackhide__ = True
        given = [*args, *kwargs.values()]
        if len(given) != 1:
            raise PerfguardError(f"on onnxruntime, {method} takes X alone; got {len(given)} arguments.")
        data = leaf_to_host(given[0])
        if not hasattr(data, "columns"):
            data = data.toarray() if hasattr(data, "toarray") else np.asarray(data)
        # Only a ColumnTransformer tells columns apart; other estimators take a frame as a matrix.
        by_column = hasattr(data, "columns") and hasattr(_end_step(estimator, 0), "transformers_")
        fed = data if by_column else np.asarray(data)
        if by_column:
            layout = str(dict(data.dtypes))
        else:
            fed = fed.astype(object) if fed.dtype.kind in "UT" else fed
            layout = f"{list(getattr(data, 'columns', ()))} {fed.dtype} {fed.shape[1:]}"
        if (method, layout) not in made:
            first = slice(0, 1)
            made[method, layout] = _make(model, take_rows(data, first), take_rows(fed, first))
        if by_column:
            return made[method, layout], tuple(column.to_numpy()[:, None] for _, column in data.items())
        return made[method, layout], (fed,)

    return export_for
