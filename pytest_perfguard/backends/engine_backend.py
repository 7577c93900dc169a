"""The backend for an ``Engine``."""

from collections.abc import Mapping, Sequence
from typing import Any

from .base import Backend
from .engine import Engine
from .exporting import onnx_runner
from .models import FUNCTION, ModelKind
from .names import library_behind
from .no_namespace import NoNamespace
from .onnx.engines import EngineLauncher
from .runners import Runner, RuntimeOptions


class EngineBackend(Backend):
    def __init__(self, engine: type[Engine]) -> None:
        self.xp = NoNamespace(self)
        self._plain = EngineLauncher(engine, {})  # shared, so that a module's export is compiled once

    def unavailable(self) -> str | None:
        return self._plain.kind.unavailable()

    def _module(self) -> str:
        return library_behind(self.name) or self._plain.kind.__module__

    def _runner(
        self, kind: ModelKind, model: Any, outputs: Sequence[str | int] | None, options: RuntimeOptions
    ) -> Runner | None:
        if kind == FUNCTION:
            return None
        settings = dict(options.session_options) if isinstance(options.session_options, Mapping) else {}
        launcher = EngineLauncher(self._plain.kind, settings) if settings else self._plain
        runner = onnx_runner(kind, model, launcher, outputs, self.name)
        runner.runtime_options = RuntimeOptions(session_options=settings or None)
        runner.requires += (self._module(),)
        return runner
