"""Run an ``InferenceSession`` that the user made."""

from collections.abc import Mapping
from typing import Any

from ..onnx.engine import named_call
from ..onnx.inputs import bind_inputs, declared_axes
from ..onnx.runners import widened_runner
from ..runners import Binder, Runner, Setup
from .engine import CPU, CUDA, SessionEngine
from .sessions import describe_session


class _UsersSessionEngine(SessionEngine):
    def __init__(self, session: Any) -> None:
        self.provider = session.get_providers()[0]
        self.on_device = self.provider == CUDA
        self._adopt(session)


class BareSessionRunner(Runner):
    """Runs a session that the user made, with the user's options."""

    requires = ("onnxruntime",)
    runs_graph = True

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._engine = _UsersSessionEngine(model)
        self.on_device = self._engine.provider != CPU
        self.backend_name = "onnxruntime-cuda" if self._engine.on_device else "onnxruntime"

    def open(self, setup: Setup) -> Binder:
        engine = self._engine
        return lambda args, kwargs: named_call(engine, bind_inputs(engine.inputs, args, kwargs), None, setup)

    def verify(self) -> None:
        self._engine.verify()

    def precision_hint(self) -> str | None:
        return self._engine.precision_hint()

    def fixed_axes(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> set[tuple[int, int]]:
        return declared_axes(self._engine.inputs, args, kwargs)

    def widened(self) -> Runner:
        return widened_runner(describe_session(self.model)[0], SessionEngine, None)
