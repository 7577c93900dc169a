"""Run an ONNX model, given or exported, on any engine."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from ...arrays.nested import Outputs, leaves
from ...errors import PerfguardError
from ...log import logger
from ..runners import Arguments, Binder, Call, Dynamic, Runner, Setup, output_positions, picking, unchanged
from .engine import Engine, named_call
from .inputs import bind_inputs, declared_axes
from .model import OnnxModel
from .reference import ReferenceEngine
from .widening import widened_model


@dataclass(frozen=True, eq=False)
class Export:
    """An ONNX model with its engines, and how its outputs become those of the original."""

    model: OnnxModel
    restore: Callable[[Outputs], Any] = unchanged
    traced_on: Arguments | None = None  # if it is to serve every size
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

    def fixed_axes(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> set[tuple[int, int]]:
        return declared_axes(self._use(self._export, None).inputs, args, kwargs)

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
    TAKES_DYNAMIC: bool

    def exporting(self, model: Any, dynamic: Dynamic | None) -> Exporting:
        """For the model as it is now: from arguments to the export that fits them, and its arguments."""

    def free_axes(self, model: Any, dynamic: Dynamic | None, arguments: Arguments) -> set[tuple[int, int]]:
        """Those that one export serves at any length, each as the id of its array and its number."""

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
        self._first: Export | None = None

    def open(self, setup: Setup) -> Binder:
        exporting = self._exporter.exporting(self.model, self.dynamic)
        if self.traced_on:  # a replay, or a changed model, is traced on the same sizes
            exporting(*self.traced_on)
        self._first = None

        def bind(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Call:
            export, args = exporting(args, kwargs)
            if self._first is None:  # the search for a cause may lead to others
                self._first, self.traced_on = export, export.traced_on
            engine = self._use(export, setup.threads)
            call = named_call(engine, bind_inputs(engine.inputs, args, {}), None, setup)
            return picking(replace(call, finish=lambda raw: export.restore(call.finish(raw))), self._outputs)

        return bind

    def stamp(self) -> object:
        return self._exporter.stamp(self.model)

    def randomness(self) -> str | None:
        return self._exporter.randomness(self.model)

    def fixed_axes(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> set[tuple[int, int]]:
        every = {(id(leaf), axis) for leaf in leaves((args, kwargs)) for axis in range(len(getattr(leaf, "shape", ())))}
        return every - self._exporter.free_axes(self.model, self.dynamic, (args, kwargs))

    @property
    def has_only_a_batch_axis(self) -> bool:
        return self.dynamic is None and self._exporter.TAKES_DYNAMIC

    def widened(self) -> Runner | None:
        return self._exporter.widened(self.model, self._outputs)

    def exported(self) -> bytes | None:
        return self._first.model.data if self._first else None
