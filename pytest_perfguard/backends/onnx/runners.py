"""Run an ONNX model, given or exported, on any engine."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from ...arrays.nested import Outputs
from ...errors import PerfguardError
from ...log import logger
from ..runners import Binder, Call, Runner, Setup, output_positions, picking, unchanged
from .engine import Engine, named_call
from .inputs import bind_inputs
from .model import OnnxModel
from .reference import ReferenceEngine
from .widening import widened_model


@dataclass(frozen=True, eq=False)
class Export:
    """An ONNX model with its engines, and how its outputs become those of the original."""

    model: OnnxModel
    restore: Callable[[Outputs], Any] = unchanged
    engines: dict[tuple[type[Engine], int | None], Engine] = field(default_factory=dict)


class EngineRunner(Runner):
    """What all runners on an engine share."""

    runs_graph = True

    def __init__(self, model: Any, engine_type: type[Engine], outputs: Sequence[str | int] | None) -> None:
        super().__init__(model)
        self.requires, self.on_device = engine_type.requires, engine_type.on_device
        self._engine_type, self._outputs = engine_type, outputs
        self._engine: Engine | None = None

    def _use(self, export: Export, threads: int | None) -> Engine:
        key = self._engine_type, threads
        if key not in export.engines:
            export.engines[key] = self._engine_type(export.model, threads)
        self._engine = export.engines[key]
        return self._engine

    def verify(self) -> None:
        if self._engine:
            self._engine.verify()

    def precision_hint(self) -> str | None:
        return self._engine.precision_hint() if self._engine else None


class OnnxRunner(EngineRunner):
    def __init__(self, model: OnnxModel, engine_type: type[Engine], outputs: Sequence[str | int] | None) -> None:
        super().__init__(model, engine_type, outputs)
        self._export = Export(model)
        # A damaged file or a wrong name is reported by load(), where the user can see which it was.
        output_positions(outputs or (), self._use(self._export, None).output_names)

    def open(self, setup: Setup) -> Binder:
        engine = self._use(self._export, setup.threads)
        return lambda args, kwargs: named_call(engine, bind_inputs(engine.inputs, args, kwargs), self._outputs, setup)

    def widened(self) -> Runner:
        return widened_runner(self.model, self._engine_type, self._outputs)


def widened_runner(model: OnnxModel, engine_type: type[Engine], outputs: Sequence[str | int] | None) -> Runner:
    wide = widened_model(model)
    try:
        return OnnxRunner(wide, engine_type, outputs)
    except PerfguardError:  # onnxruntime has no float64 convolution, for one
        logger.debug("the engine does not take the float64 model", exc_info=True)
        return OnnxRunner(wide, ReferenceEngine, outputs)


Exporting = Callable[[tuple[Any, ...], Mapping[str, Any]], tuple[Export, tuple[Any, ...]]]


class Exporter(Protocol):
    """A module that turns one library's models into ONNX."""

    REQUIRES: tuple[str, ...]

    def exporting(self, model: Any) -> Exporting:
        """For the model as it is now: from arguments to the export that fits them, and its arguments."""

    def stamp(self, model: Any) -> object: ...

    def randomness(self, model: Any) -> str | None: ...

    def widened(self, model: Any, outputs: Sequence[str | int] | None) -> Runner | None:
        """The original in float64, which is what an export of it should come near."""


class ExportRunner(EngineRunner):
    def __init__(
        self, model: Any, exporter: Exporter, engine_type: type[Engine], outputs: Sequence[str | int] | None
    ) -> None:
        super().__init__(model, engine_type, outputs)
        self.requires += exporter.REQUIRES
        self._exporter = exporter
        self._last: Export | None = None

    def open(self, setup: Setup) -> Binder:
        exporting = self._exporter.exporting(self.model)

        def bind(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Call:
            export, args = exporting(args, kwargs)
            self._last = export
            engine = self._use(export, setup.threads)
            call = named_call(engine, bind_inputs(engine.inputs, args, {}), None, setup)
            return picking(replace(call, finish=lambda raw: export.restore(call.finish(raw))), self._outputs)

        return bind

    def stamp(self) -> object:
        return self._exporter.stamp(self.model)

    def randomness(self) -> str | None:
        return self._exporter.randomness(self.model)

    def widened(self) -> Runner | None:
        return self._exporter.widened(self.model, self._outputs)

    def exported(self) -> bytes | None:
        return self._last.model.data if self._last else None
