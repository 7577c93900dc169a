"""Run ONNX models in onnxruntime's sessions."""

from collections.abc import Iterator, Sequence
from typing import Any

from ...errors import PerfguardError
from ..onnx.executor import Executor, Form
from ..onnx.inputs import Input
from ..onnx_model import OnnxModel
from ..runners import Call, OperatorSeconds
from .calls import bound_call, host_call
from .narrow import narrow_dtype
from .optimiser import forms_of
from .profiling import operator_seconds, peak_bytes
from .settings import CPU, CUDA, IN_CUDA_MEMORY, describe_settings

_DTYPES = {"float": "float32", "double": "float64", "string": "str"}


def inputs_of(session: Any) -> list[Input]:
    def describe(argument: Any, required: bool) -> Input:
        kind, _, element = argument.type.removesuffix(")").partition("(")
        dtype = (narrow_dtype(argument.type) or _DTYPES.get(element, element)) if kind == "tensor" else None
        return Input(argument.name, dtype, tuple(argument.shape), required and kind != "optional")

    return [describe(argument, True) for argument in session.get_inputs()] + [
        describe(argument, False) for argument in session.get_overridable_initializers()
    ]


class SessionExecutor(Executor):
    def __init__(self, session: Any, providers: Sequence[str] | None = None) -> None:
        """``providers`` are those that it has to stay on; by default, the first that it has now."""
        self._session, self._providers = session, providers or session.get_providers()[:1]
        self.provider = self._providers[0]
        self._settings = describe_settings(session)
        self.inputs = inputs_of(session)
        self.output_names = [output.name for output in session.get_outputs()]

    def call(self, feed: dict[str, Any], names: list[str], transfers: bool) -> Call:
        if transfers or self.provider not in IN_CUDA_MEMORY:
            return host_call(self._session, feed, names)
        device_id = self._session.get_provider_options().get(self.provider, {}).get("device_id", 0)
        return bound_call(self._session, feed, names, "cuda", int(device_id))

    def verify(self) -> None:
        # Asked for a device, onnxruntime hands out a CPU session, or moves to one in mid-run, without raising.
        active = self._session.get_providers()
        if lost := [name for name in self._providers if name not in active]:
            raise PerfguardError(
                f"onnxruntime fell back from {lost[0]} to {', '.join(active)}. Check that its build matches "
                "the installed driver and libraries, such as CUDA and cuDNN; `perfguard backends` says more."
            )

    def peak_bytes(self, model: OnnxModel, feed: dict[str, Any]) -> int | None:
        return peak_bytes(model, self._settings, feed) if self.provider == CPU else None

    def forms(self, model: OnnxModel) -> Iterator[Form]:
        return forms_of(model, self._settings, SessionExecutor)

    def operator_seconds(self, model: OnnxModel, feed: dict[str, Any], runs: int) -> OperatorSeconds:
        return operator_seconds(model, self._settings, feed, runs)

    def precision_hint(self) -> str | None:
        options = self._session.get_provider_options().get(CUDA)
        if options is None or options.get("use_tf32", "1") == "0":
            return None
        return (
            "onnxruntime's CUDA provider has use_tf32 on, which keeps about 3 digits; to rule it out, give "
            f"load() providers=[({CUDA!r}, {{'use_tf32': '0'}})]"
        )
