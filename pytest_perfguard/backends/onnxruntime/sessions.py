"""Read the inputs and the model of an ``InferenceSession``. All use of its private attributes is here."""

from typing import Any

import numpy as np
import onnxruntime

from ...errors import NotCapturedError
from ...log import logger
from ..onnx.inputs import Input
from ..onnx_model import OnnxModel
from .library import narrow_dtype
from .settings import SessionDescription, build_session, describe_settings

_DTYPES = {"float": "float32", "double": "float64", "string": "str"}
_FATAL_ONLY = 4  # At this log level, onnxruntime does not print the error of a run.
_PROBE_LENGTH = 2  # Made-up inputs have this length on each dynamic axis.


def inputs_of(session: Any) -> list[Input]:
    def describe(argument: Any, required: bool) -> Input:
        kind, _, element = argument.type.removesuffix(")").partition("(")
        dtype = (narrow_dtype(argument.type) or _DTYPES.get(element, element)) if kind == "tensor" else None
        return Input(argument.name, dtype, tuple(argument.shape), required and kind != "optional")

    return [describe(argument, True) for argument in session.get_inputs()] + [
        describe(argument, False) for argument in session.get_overridable_initializers()
    ]


def _probe(session: Any) -> bytes | None:
    """The outputs for made-up inputs, as bytes; ``None`` if the model refuses them."""
    rng, feed = np.random.default_rng(0), {}
    try:
        for spec in inputs_of(session):
            if spec.required:
                shape = [length if isinstance(length, int) else _PROBE_LENGTH for length in spec.shape or ()]
                feed[spec.name] = np.asarray(2 * rng.random(shape)).astype(spec.dtype)
        quiet = onnxruntime.RunOptions()
        quiet.log_severity_level = _FATAL_ONLY
        outputs = session.run(None, feed, quiet)
        return b"".join(
            each.tobytes() if isinstance(each, np.ndarray) and not each.dtype.hasobject else repr(each).encode()
            for each in outputs
        )
    except Exception:
        logger.debug("the model refuses made-up inputs", exc_info=True)
        return None


def _is_same_model(session: Any, rebuilt: Any) -> bool:
    if inputs_of(session) != inputs_of(rebuilt):
        return False
    expected = _probe(session)
    # A model that does not repeat its own outputs is random, and cannot be told apart.
    return expected is None or expected == _probe(rebuilt) or expected != _probe(session)


def describe_session(session: Any) -> tuple[OnnxModel, SessionDescription]:
    description = describe_settings(session)
    if data := getattr(session, "_model_bytes", None):
        return OnnxModel(data), description
    path = getattr(session, "_model_path", None)
    try:
        model = OnnxModel.read(path)
        # The session keeps only the path, and what lies there now may be another model.
        is_same = _is_same_model(session, build_session(model, description))
    except Exception as error:
        raise NotCapturedError(
            f"a session's model cannot be read again from {path}; give it an absolute path"
        ) from error
    if not is_same:
        raise NotCapturedError(f"{path} has changed since its session was made")
    return model, description
