"""Teach skl2onnx LightGBM's and XGBoost's estimators, with the converters of onnxmltools."""

import functools
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any

_CONVERTERS = {
    "lightgbm": ("onnxmltools.convert.lightgbm.operator_converters.LightGbm", "convert_lightgbm"),
    "xgboost": ("onnxmltools.convert.xgboost.operator_converters.XGBoost", "convert_xgboost"),
}


def _estimators_in(estimator: Any) -> Iterator[Any]:
    yield estimator
    yield from estimator.get_params(deep=True).values()
    if hasattr(estimator, "best_estimator_"):
        yield from _estimators_in(estimator.best_estimator_)


def libraries_in(estimator: Any) -> dict[type, str]:
    """The library of each booster in it, also inside pipelines and ensembles."""
    kinds = {type(each) for each in _estimators_in(estimator) if hasattr(each, "fit")}
    bases = ((kind, base.__module__.partition(".")[0]) for kind in kinds for base in kind.__mro__)
    return {kind: library for kind, library in bases if library in _CONVERTERS}


def _without_feature_names(convert: Callable[..., None], scope: Any, operator: Any, container: Any) -> None:
    """XGBoost's converter needs features by number, and a booster that was fitted on a frame names them."""
    booster = operator.raw_operator.get_booster()
    names, booster.feature_names = booster.feature_names, None
    try:
        convert(scope, operator, container)
    finally:
        booster.feature_names = names


def register_converters(estimator: Any) -> None:
    from skl2onnx import get_model_alias, update_registered_converter
    from skl2onnx.common import shape_calculator
    from sklearn.base import ClassifierMixin

    for kind, library in libraries_in(estimator).items():
        try:
            get_model_alias(kind)  # This succeeds if the user has registered a converter.
        except RuntimeError:
            module, name = _CONVERTERS[library]
            converter = getattr(import_module(module), name)
            if library == "xgboost":
                converter = functools.partial(_without_feature_names, converter)
            is_classifier = issubclass(kind, ClassifierMixin)
            shapes = (
                shape_calculator.calculate_linear_classifier_output_shapes
                if is_classifier
                else shape_calculator.calculate_linear_regressor_output_shapes
            )
            options = {"nocl": [True, False], "zipmap": [True, False, "columns"]} if is_classifier else None
            update_registered_converter(kind, f"{library}.{kind.__qualname__}", shapes, converter, options=options)
