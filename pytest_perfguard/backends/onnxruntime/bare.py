"""Run an ``InferenceSession`` that the user made."""

from collections.abc import Mapping
from typing import Any

from ..onnx.inputs import bind_inputs, declared_axes
from ..onnx.runners import GraphRunner, Prepared, Preparer, widened_runner
from ..onnx_model import OnnxModel
from ..runners import Runner, Setup
from .executor import SessionExecutor
from .launching import ON_CPU
from .sessions import describe_session
from .settings import CPU, IN_CUDA_MEMORY


class BareSessionRunner(GraphRunner):
    """Runs a session that the user made, with the user's options."""

    requires = ("onnxruntime",)

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._executor = SessionExecutor(model)
        self.on_device = self._executor.provider != CPU
        self.backend_name = "onnxruntime-cuda" if self._executor.provider in IN_CUDA_MEMORY else "onnxruntime"

    def _preparer(self, setup: Setup) -> Preparer:
        executor = self._executor
        return lambda *arguments: Prepared(executor, self._onnx_model, bind_inputs(executor.inputs, *arguments))

    def _onnx_model(self) -> OnnxModel:
        return describe_session(self.model)[0]

    def verify(self) -> None:
        self._executor.verify()

    def precision_hint(self) -> str | None:
        return self._executor.precision_hint()

    def fixed_axes(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> set[tuple[int, int]]:
        return declared_axes(self._executor.inputs, args, kwargs)

    def widened(self) -> Runner:
        return widened_runner(self._onnx_model(), ON_CPU, None)
