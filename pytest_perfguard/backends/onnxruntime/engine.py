"""Run ONNX models in onnxruntime's sessions."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnxruntime

from ...errors import PerfguardError
from ..onnx.engine import Engine, Form
from ..onnx.inputs import Input
from ..onnx.model import OnnxModel
from ..runners import Call, OperatorSeconds
from .optimiser import forms_of
from .profiling import operator_seconds
from .settings import CPU, CUDA, ERRORS_ONLY, describe_settings

_DTYPES = {"float": "float32", "double": "float64", "string": "str"}


def inputs_of(session: Any) -> list[Input]:
    def describe(argument: Any, required: bool) -> Input:
        kind, _, element = argument.type.removesuffix(")").partition("(")
        dtype = _DTYPES.get(element, element) if kind == "tensor" else None
        return Input(argument.name, dtype, tuple(argument.shape), required and kind != "optional")

    return [describe(argument, True) for argument in session.get_inputs()] + [
        describe(argument, False) for argument in session.get_overridable_initializers()
    ]


class SessionEngine(Engine):
    requires = ("onnxruntime",)
    provider = CPU

    def __init__(self, model: OnnxModel, threads: int | None) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = ERRORS_ONLY
        if threads:
            options.intra_op_num_threads = threads
        try:
            session = onnxruntime.InferenceSession(model.source, options, providers=[self.provider], enable_fallback=0)
        except Exception as error:
            raise model.damaged(error) from None
        session.disable_fallback()
        self._adopt(session)
        self.verify()

    def _adopt(self, session: Any) -> None:
        self._session = session
        self.inputs = inputs_of(session)
        self.output_names = [output.name for output in session.get_outputs()]

    def call(self, feed: dict[str, Any], names: list[str], transfers: bool) -> Call:
        if not self.on_device or transfers:
            return Call(functools.partial(self._session.run, names, feed))
        return bound_call(self._session, feed, names, "cuda")

    def verify(self) -> None:
        # Asked for CUDA, onnxruntime hands out a CPU session, or moves to one in mid-run, without raising.
        if self.provider not in (providers := self._session.get_providers()):
            raise PerfguardError(
                f"onnxruntime fell back from {self.provider} to {', '.join(providers)}. Check that "
                "onnxruntime-gpu matches the installed CUDA and cuDNN; `perfguard backends` says more."
            )

    def forms(self, model: OnnxModel) -> Iterator[Form]:
        return forms_of(model, describe_settings(self._session), GivenSessionEngine)

    def operator_seconds(self, model: OnnxModel, feed: dict[str, Any], runs: int) -> OperatorSeconds:
        return operator_seconds(model, describe_settings(self._session), feed, runs)

    def precision_hint(self) -> str | None:
        options = self._session.get_provider_options().get(CUDA)
        if options is None or options.get("use_tf32", "1") == "0":
            return None
        return (
            "onnxruntime's CUDA provider has use_tf32 on, which keeps about 3 digits; to rule it out, pass "
            f"a session made with providers=[({CUDA!r}, {{'use_tf32': '0'}})]"
        )


def bound_call(session: Any, feed: dict[str, Any], names: list[str], device: str) -> Call:
    """A call whose inputs are on ``device`` beforehand, and whose outputs stay there."""
    binding, held = session.io_binding(), []
    device_id = int(session.get_provider_options().get(CUDA, {}).get("device_id", 0))
    for name, value in feed.items():
        if not isinstance(value, np.ndarray) or value.dtype.hasobject:
            # Strings, sequences and maps exist on the host alone, and cannot be bound.
            return Call(functools.partial(session.run, names, feed))
        held.append(onnxruntime.OrtValue.ortvalue_from_numpy(value, device, device_id))
        binding.bind_ortvalue_input(name, held[-1])
    types = {output.name: output.type for output in session.get_outputs()}
    if any(not types[name].startswith("tensor") or "string" in types[name] for name in names):
        return Call(functools.partial(session.run, names, feed))
    for name in names:
        binding.bind_output(name, device, device_id)
    binding.synchronize_inputs()

    def run(_keep_alive: object = (held, feed)) -> None:
        session.run_with_iobinding(binding)
        binding.synchronize_outputs()

    return Call(run, finish=lambda _: binding.copy_outputs_to_cpu())


class GivenSessionEngine(SessionEngine):
    """Around a session that exists already."""

    def __init__(self, session: Any) -> None:
        self.provider = session.get_providers()[0]
        self.on_device = self.provider == CUDA
        self._adopt(session)


class CudaSessionEngine(SessionEngine):
    provider = CUDA
    on_device = True
