"""Recognise the kinds of model, without importing their libraries."""

import os
from typing import Any, NamedTuple

from ..arrays.libraries import is_instance
from ..errors import PerfguardError
from ..wording import brief
from .onnx_model import OnnxModel


class ModelKind(NamedTuple):
    description: str
    runs_on: str


FUNCTION = ModelKind("a Python function", "numpy, torch, torch-compile, jax, cupy, torch-cuda")
TORCH_MODULE = ModelKind(
    "a torch module", "numpy, torch, torch-compile, onnxruntime, openvino, torch-cuda, onnxruntime-cuda"
)
ONNX_MODEL = ModelKind("an ONNX model", "numpy, onnxruntime, openvino, onnxruntime-cuda")
SKLEARN_METHOD = ModelKind("a scikit-learn method", "numpy, onnxruntime, openvino, onnxruntime-cuda")


def is_torch_module(value: object) -> bool:
    return is_instance(value, "torch.nn", "Module")


def is_session(value: object) -> bool:
    return is_instance(value, "onnxruntime", "InferenceSession")


def is_estimator(value: object) -> bool:
    return is_instance(value, "sklearn.base", "BaseEstimator")


def has_steps(value: object) -> bool:
    """True for a fitted estimator that is made of others."""
    inner = getattr(value, "best_estimator_", value)
    return is_estimator(inner) and any(hasattr(inner, name) for name in ("steps", "transformers_", "transformer_list"))


def is_onnx_source(value: object) -> bool:
    return isinstance(value, str | os.PathLike | bytes) or is_instance(value, "onnx", "ModelProto")


def classify(model: Any) -> tuple[ModelKind, Any]:
    """The kind of what ``load`` was given, and the model itself, read if it is a file."""
    if isinstance(model, OnnxModel):
        return ONNX_MODEL, model
    if is_onnx_source(model):
        return ONNX_MODEL, OnnxModel.read(model)
    if is_torch_module(model):
        return TORCH_MODULE, model
    if is_estimator(getattr(model, "__self__", None)):
        return SKLEARN_METHOD, model
    if callable(model):
        return FUNCTION, model
    fix = "Give a function, a torch module, an ONNX path, bytes or ModelProto, or a scikit-learn method."
    if is_estimator(model):
        fix = "Give one of its methods, as in load(model.predict)."
    elif is_session(model):
        fix = "Give the model's path or bytes, or pass the session straight to the check."
    raise PerfguardError(f"load() cannot take {brief(model)}. {fix}")
