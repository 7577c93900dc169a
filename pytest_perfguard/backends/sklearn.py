"""Convert a fitted scikit-learn estimator's method to ONNX, with that method's output and shape."""

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier

from ..arrays.cases import Case
from ..arrays.editing import take_rows
from ..arrays.fingerprints import fingerprint
from ..arrays.libraries import Array, frame_library_of, sparse_library_of
from ..arrays.nested import Outputs, leaves
from ..arrays.to_numpy import leaf_to_host
from ..caches import PerModel
from ..errors import PerfguardError
from ..wording import error_line, suggest
from . import boosters
from .onnx.executor import Launcher
from .onnx.exports import Export, making_an_export
from .onnx.runners import ExportFinder, ExportRunner
from .onnx.zipmap import is_zipmap, zipmap_matrix
from .onnx_model import OnnxModel
from .runners import Runner, WantedOutputs

__tracebackhide__ = True

_HIGHEST_OPSET = 21  # The oldest onnxruntime that we declare supports this one.
_ML_OPSET = 3  # The tree operators that the converters write date from this version.
# skl2onnx gives each method's result one of these names. The first is preferred.
_OUTPUT_NAMES = {
    "predict": ("label", "output_label", "variable", "GPmean"),
    "predict_proba": ("probabilities", "output_probability"),
    "predict_log_proba": ("probabilities", "output_probability"),
    "decision_function": ("scores", "probabilities", "output_probability"),
    "score_samples": ("score_samples",),
    "transform": ("variable", "scores", "transformed_column"),
}
_EXPORTS = PerModel[dict[tuple[str, str], Export]](dict)  # The key is the method and the form of the input.


def _end_step(estimator: Any, end: int) -> Any:
    """The first or last estimator inside pipelines and searches."""
    while hasattr(estimator, "steps") or hasattr(estimator, "best_estimator_"):
        estimator = estimator.steps[end][1] if hasattr(estimator, "steps") else estimator.best_estimator_
    return estimator


def _convert(estimator: Any, method: str, sample: Any) -> Any:
    from skl2onnx import get_latest_tested_opset_version, to_onnx
    from skl2onnx.common.data_types import StringTensorType

    boosters.register_converters(estimator)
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
            target_opset={"": min(get_latest_tested_opset_version(), _HIGHEST_OPSET), "ai.onnx.ml": _ML_OPSET},
        )


def _make_export(model: Any, sample: Any, fed: Any) -> Export:
    estimator, method = model.__self__, model.__name__
    expected = model(sample)  # This also raises the estimator's own errors, such as "not fitted".
    label = f"{type(estimator).__name__}.{method}"
    try:
        if not hasattr(expected, "shape"):
            raise TypeError(f"it returns a {type(expected).__name__}, not one array")
        with making_an_export():
            proto = _convert(estimator, method, fed)
        names = [output.name for output in proto.graph.output]
        name = next((name for name in _OUTPUT_NAMES[method] if name in names), None)
        if name is None and (len(names) > 1 or method not in ("predict", "transform")):
            raise ValueError(f"none of the converted outputs {names} is the result of {method}")
    except Exception as error:
        raise PerfguardError(
            f"{label} could not be converted to ONNX ({error_line(error)}). "
            "Convert it yourself with skl2onnx or onnxmltools, and load the result."
        ) from error
    position, trailing = names.index(name) if name else 0, expected.shape[1:]

    def restore(outputs: Outputs) -> Any:
        result = outputs[position]
        if is_zipmap(result):
            result = zipmap_matrix(result).astype(np.float32)
        if method == "decision_function" and not trailing and result.shape[1:] == (2,):
            return result[:, 1]  # With two classes, scikit-learn gives only the second's score.
        if method == "predict_log_proba":
            with np.errstate(divide="ignore"):
                result = np.log(result)
        return result.reshape(len(result), *trailing) if result[:1].size == np.prod(trailing) else result

    advice = f"skl2onnx made it from {label}. Many of its converters need float32 inputs; else convert it yourself."
    return Export(OnnxModel(proto.SerializeToString(), advice=advice), restore)


class _Feed(NamedTuple):
    """X, as the estimator, the converter and the converted model each take it."""

    for_estimator: Any
    for_converter: Any
    arguments: tuple[Array, ...]
    form: str  # Inputs of one form share an export.


def _feed_for(estimator: Any, given: Any) -> _Feed:
    data = leaf_to_host(given)
    frames = frame_library_of(data)
    # Only a ColumnTransformer tells columns apart; other estimators take a frame as a matrix.
    if frames and hasattr(_end_step(estimator, 0), "transformers_"):
        columns = tuple(column[:, None] for _, column in frames.columns(data))
        return _Feed(data, data, columns, frames.column_types(data))
    sparse = sparse_library_of(data)
    matrix = sparse.to_dense(data) if sparse else np.asarray(data)
    fed = matrix.astype(object) if matrix.dtype.kind in "UT" else matrix
    names = [name for name, _ in frames.columns(data)] if frames else []
    return _Feed(data if frames else matrix, fed, (fed,), f"{names} {fed.dtype} {fed.shape[1:]}")


class EstimatorRunner(ExportRunner):
    """Runs a bound method of a fitted estimator through its export."""

    def __init__(self, model: Any, launcher: Launcher, outputs: WantedOutputs) -> None:
        super().__init__(model, launcher, outputs)
        self.requires = "sklearn", "skl2onnx", *(["onnxmltools"] if boosters.libraries_in(model.__self__) else [])

    def export_finder(self) -> ExportFinder:
        estimator, method = self.model.__self__, self.model.__name__
        if method not in _OUTPUT_NAMES:
            raise PerfguardError(f"the method {method!r} has no ONNX form. {suggest(method, _OUTPUT_NAMES)}")
        exports = _EXPORTS.entry(estimator, fingerprint(estimator))

        def export_for(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[Export, tuple[Any, ...]]:
            given = [*args, *kwargs.values()]
            if len(given) != 1:
                raise PerfguardError(f"on onnxruntime, {method} takes X alone; got {len(given)} arguments.")
            feed = _feed_for(estimator, given[0])
            if (method, feed.form) not in exports:
                first_rows = [take_rows(data, slice(0, 1)) for data in (feed.for_estimator, feed.for_converter)]
                exports[method, feed.form] = _make_export(self.model, *first_rows)
            return exports[method, feed.form], feed.arguments

        return export_for

    def free_axes(self, case: Case) -> set[tuple[int, int]]:
        return {(id(leaf), 0) for leaf in leaves(case)}

    def stamp(self) -> object:
        """Fitting again replaces an estimator's attributes."""
        estimator = self.model.__self__
        parts = [estimator, *(step for _, step in getattr(estimator, "steps", ()))]
        return [id(value) for part in parts for value in leaves(getattr(part, "__dict__", {}))]

    def widened(self) -> Runner | None:
        """The estimator itself computes in float64 when its input is float64."""
        return None if self._outputs else Runner(self.model)
