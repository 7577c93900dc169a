"""A session's options and providers as plain values, and a session from those."""

import contextlib
from collections.abc import Mapping
from typing import Any, TypedDict

import onnxruntime

from ...errors import PerfguardError
from ..onnx_model import OnnxModel

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
IN_CUDA_MEMORY = (CUDA, "TensorrtExecutionProvider", "NvTensorRTRTXExecutionProvider")
ERRORS_ONLY = 3  # This is one of onnxruntime's log levels.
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
    """A session's settings, as a bundle's manifest stores them."""

    options: dict[str, bool | int | str]
    providers: list[tuple[str, dict[str, str]]]


def describe_options(options: Any) -> dict[str, bool | int | str]:
    values = {name: getattr(options, name) for name in _PLAIN_OPTIONS if hasattr(options, name)}
    values.update({name: getattr(options, name).name for name in _ENUM_OPTIONS})
    for name in _ENTRIES:
        with contextlib.suppress(RuntimeError):  # The entry is not set.
            values[name] = options.get_session_config_entry(name)
    return values


def describe_settings(session: Any) -> SessionDescription:
    by_provider = session.get_provider_options()
    return {
        "options": describe_options(session.get_session_options()),
        "providers": [(name, by_provider.get(name, {})) for name in session.get_providers()],
    }


def with_options(description: SessionDescription, **options: bool | int | str) -> SessionDescription:
    return {**description, "options": {**description["options"], **options}}


def options_from(values: Mapping[str, bool | int | str]) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = ERRORS_ONLY
    for name, value in values.items():
        if name in _ENTRIES:
            options.add_session_config_entry(name, value)
        elif name in _ENUM_OPTIONS:
            setattr(options, name, _ENUM_OPTIONS[name].__members__[value])
        elif name in _PLAIN_OPTIONS:
            setattr(options, name, value)
    return options


def build_session(model: OnnxModel, description: SessionDescription, **writing: object) -> Any:
    """``writing`` holds the options that make it write a file, which no description may."""
    options = options_from(description["options"])
    for name, value in writing.items():
        setattr(options, name, value)
    providers = [
        (name, {key: value for key, value in values.items() if name != CUDA or key in _CUDA_OPTIONS})
        for name, values in description["providers"]
    ]
    wanted = providers[0][0]
    if wanted in onnxruntime.get_available_providers():
        session = onnxruntime.InferenceSession(model.source, options, providers=providers, enable_fallback=0)
        if wanted in session.get_providers():
            return session
    raise PerfguardError(f"a session ran on {wanted}, which onnxruntime cannot use on this machine")
