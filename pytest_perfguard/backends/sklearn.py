"""Convert a fitted scikit-learn estimator's method to ONNX, with that method's output and shape."""

import warnings
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier

from ..arrays.cases import Case
from ..arrays.editing import take_rows
from ..arrays.fingerprints import fingerprint
from ..arrays.libraries import sparse_library_of
from ..arrays.nested import Outputs, leaves
from ..arrays.tables import frame_library_of
from ..arrays.to_numpy import leaf_to_host
from ..caches import PerModel
from ..errors import PerfguardError
from ..wording import error_line, suggest
from . import boosters
from .onnx.executor import Launcher
from .onnx.exports import Export, making_an_export
from .onnx.frames import adapting_code, as_matrix, by_column, common_dtype, dtypes_of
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
_EXPORTS = PerModel[dict[Hashable, Export]](dict)  # The key is the method and the form of the input.


def _end_step(estimator: Any, end: int) -> Any:
    """The first or last estimator inside pipelines and searches."""
    while hasattr(estimator, "steps") or hasattr(estimator, "best_estimator_"):
        estimator = estimator.steps[end][1] if hasattr(estimator, "steps") else estimator.best_estimator_
    return estimator


class _Feed(NamedTuple):
    """X, as the estimator and the converted model each take it."""

    for_estimator: Any
    arguments: Sequence[Any]
    inputs: tuple[tuple[str, str, tuple[int, ...]], ...]  # Each has a name, a dtype, and the shape of one row.
    columns: tuple[Hashable, ...] = ()
    to_float32: str | None = None  # If it has wider numbers, this adapts the side.


def _input_type(dtype: str, shape: tuple[int, ...]) -> Any:
    from skl2onnx.common.data_types import StringTensorType, guess_data_type

    if dtype == "str":
        return StringTensorType([None, *shape])
    ((_, found),) = guess_data_type(np.empty((1, *shape), dtype))
    return type(found)([None, *shape])


def _convert(estimator: Any, method: str, feed: _Feed) -> Any:
    from skl2onnx import get_latest_tested_opset_version, to_onnx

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
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return to_onnx(
            estimator,
            initial_types=[(name, _input_type(dtype, shape)) for name, dtype, shape in feed.inputs],
            options={id(final): options} if options else None,
            target_opset={"": min(get_latest_tested_opset_version(), _HIGHEST_OPSET), "ai.onnx.ml": _ML_OPSET},
        )


def _make_export(model: Any, feed: _Feed) -> Export:
    estimator, method = model.__self__, model.__name__
    expected = model(take_rows(feed.for_estimator, slice(0, 1)))  # This raises its own errors, such as "not fitted".
    fix = "Convert it yourself with skl2onnx or onnxmltools, and load the result."
    if feed.to_float32:
        fix = f"Many of skl2onnx's converters need float32, so try {feed.to_float32}. Else convert it yourself."
    label = f"{type(estimator).__name__}.{method}"
    try:
        if not hasattr(expected, "shape"):
            raise TypeError(f"it returns a {type(expected).__name__}, not one array")
        with making_an_export():
            proto = _convert(estimator, method, feed)
        names = [output.name for output in proto.graph.output]
        name = next((name for name in _OUTPUT_NAMES[method] if name in names), None)
        if name is None and (len(names) > 1 or method not in ("predict", "transform")):
            raise ValueError(f"none of the converted outputs {names} is the result of {method}")
    except Exception as error:
        raise PerfguardError(f"{label} could not be converted to ONNX ({error_line(error)}). {fix}") from error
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

    advice = f"skl2onnx made it from {label}. {fix}"
    return Export(OnnxModel(proto.SerializeToString(), advice=advice), restore)


def _feed_from_frame(estimator: Any, frame: Any) -> _Feed:
    dtypes = dtypes_of(frame)
    wide = {name: "float32" for name, dtype in dtypes.items() if dtype in ("float64", "int64", "int32")}
    advice = adapting_code(frame, wide) if wide else None
    # Only a ColumnTransformer tells columns apart; other estimators take a frame as a matrix.
    if not hasattr(_end_step(estimator, 0), "transformers_"):
        dtype = common_dtype(dtypes.values())
        return _Feed(frame, [as_matrix(frame, dtype)], (("X", dtype, (len(dtypes),)),), tuple(dtypes), advice)
    # The converters join only columns of one type.
    for_booleans = "float64" if "float64" in dtypes.values() else "float32"
    wanted = {name: for_booleans if dtype == "bool" else dtype for name, dtype in dtypes.items()}
    inputs = tuple((str(name), dtype, (1,)) for name, dtype in wanted.items())
    return _Feed(frame, by_column(frame, wanted), inputs, tuple(dtypes), advice)


def _feed_for(estimator: Any, given: Any) -> _Feed:
    if frame_library_of(data := leaf_to_host(given)):
        return _feed_from_frame(estimator, data)
    sparse = sparse_library_of(data)
    matrix = sparse.to_dense(data) if sparse else np.asarray(data)
    dtype = "str" if matrix.dtype.kind in "OUT" else matrix.dtype.name
    advice = 'adapt(side, before=lambda x: x.astype("float32"))' if dtype == "float64" else None
    return _Feed(matrix, [matrix], (("X", dtype, matrix.shape[1:]),), to_float32=advice)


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
            if (key := (method, feed.inputs, feed.columns)) not in exports:
                exports[key] = _make_export(self.model, feed)
            return exports[key], tuple(feed.arguments)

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
