"""Take an ``InferenceSession`` apart, and build it again. All use of its private attributes is here."""

import contextlib
from typing import Any, TypedDict

import numpy as np
import onnxruntime

from ...errors import NotCapturedError, PerfguardError
from ...log import logger
from ..onnx.model import OnnxModel
from .engine import CUDA, inputs_of

# Only options that write no file, since a bundle that holds no code may come from anyone.
_PLAIN_OPTIONS = (
    "intra_op_num_threads",
    "inter_op_num_threads",
    "enable_cpu_mem_arena",
    "enable_mem_pattern",
    "enable_mem_reuse",
    "use_deterministic_compute",
)
_ENUM_OPTIONS = {
    "graph_optimization_level": onnxruntime.GraphOptimizationLevel,
    "execution_mode": onnxruntime.ExecutionMode,
    "execution_order": onnxruntime.ExecutionOrder,
}
# Entries cannot be listed, so these are asked for one by one.
_ENTRIES = (
    "session.intra_op.allow_spinning",
    "session.inter_op.allow_spinning",
    "session.force_spinning_stop",
    "session.disable_prepacking",
    "session.set_denormal_as_zero",
    "session.disable_quant_qdq",
    "session.disable_cpu_ep_fallback",
    "session.dynamic_block_base",
    "session.x64quantprecision",
    "optimization.enable_gelu_approximation",
    "optimization.disable_specified_optimizers",
)
_CUDA_OPTIONS = ("device_id", "use_tf32", "cudnn_conv_algo_search", "prefer_nhwc")


class SessionDescription(TypedDict):
    """As a bundle's manifest stores it."""

    options: dict[str, bool | int | str]
    providers: list[tuple[str, dict[str, str]]]


def build_session(model: OnnxModel, description: SessionDescription) -> Any:
    options, given = onnxruntime.SessionOptions(), description["options"]
    options.log_severity_level = 3
    for name, value in given.items():
        if name in _ENTRIES:
            options.add_session_config_entry(name, value)
        elif name in _ENUM_OPTIONS:
            setattr(options, name, _ENUM_OPTIONS[name].__members__[value])
        elif name in _PLAIN_OPTIONS:
            setattr(options, name, value)
    providers = [
        (name, {key: value for key, value in values.items() if name != CUDA or key in _CUDA_OPTIONS})
        for name, values in description["providers"]
    ]
    wanted = providers[0][0]
    if wanted in onnxruntime.get_available_providers():
        source = str(model.path) if model.path and model.may_have_external_data else model.data
        session = onnxruntime.InferenceSession(source, options, providers=providers, enable_fallback=0)
        if wanted in session.get_providers():
            return session
    raise PerfguardError(f"a session ran on {wanted}, which onnxruntime cannot use on this machine")


def _probe(session: Any) -> bytes | None:
    """The outputs for made-up inputs, as bytes; ``None`` if the model refuses them."""
    rng, feed = np.random.default_rng(0), {}
    try:
        for spec in inputs_of(session):
            if spec.required:
                shape = [length if isinstance(length, int) else 2 for length in spec.shape or ()]
                feed[spec.name] = np.asarray(2 * rng.random(shape)).astype(spec.dtype)
        quiet = onnxruntime.RunOptions()
        quiet.log_severity_level = 4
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
    return expected is None or expected == _probe(rebuilt) or expected != _probe(session)  # the last: it is random


def describe_session(session: Any) -> tuple[OnnxModel, SessionDescription]:
    options = session.get_session_options()
    values = {name: getattr(options, name) for name in _PLAIN_OPTIONS if hasattr(options, name)}
    values.update({name: getattr(options, name).name for name in _ENUM_OPTIONS})
    for name in _ENTRIES:
        with contextlib.suppress(RuntimeError):  # not set
            values[name] = options.get_session_config_entry(name)
    by_provider = session.get_provider_options()
    description: SessionDescription = {
        "options": values,
        "providers": [(name, by_provider.get(name, {})) for name in session.get_providers()],
    }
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
