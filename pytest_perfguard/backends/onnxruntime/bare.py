"""Run an ``InferenceSession`` that the user made."""

from collections.abc import Mapping
from typing import Any

from ..onnx.inputs import bind_inputs, declared_axes
from ..onnx.model import OnnxModel
from ..onnx.runners import GraphRunner, Prepared, Preparer, widened_runner
from ..runners import Runner, Setup
from .engine import GivenSessionEngine, SessionEngine
from .sessions import describe_session
from .settings import CPU


class BareSessionRunner(GraphRunner):
    """Runs a session that the user made, with the user's options."""

    requires = ("onnxruntime",)

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._engine = GivenSessionEngine(model)
        self.on_device = self._engine.provider != CPU
        self.backend_name = "onnxruntime-cuda" if self._engine.on_device else "onnxruntime"

    def _preparer(self, setup: Setup) -> Preparer:
        engine = self._engine
        return lambda *arguments: Prepared(engine, self._onnx_model, bind_inputs(engine.inputs, *arguments))

    def _onnx_model(self) -> OnnxModel:
        return describe_session(self.model)[0]

    def verify(self) -> None:
        self._engine.verify()

    def precision_hint(self) -> str | None:
        return self._engine.precision_hint()

    def fixed_axes(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> set[tuple[int, int]]:
        return declared_axes(self._engine.inputs, args, kwargs)

    def widened(self) -> Runner:
        return widened_runner(self._onnx_model(), SessionEngine, None)
