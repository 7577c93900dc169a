"""Run an ONNX model, given or exported, on any engine."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from typing import Any, Protocol

from ..errors import UnsupportedModelError
from ..values import Outputs
from .base import ONNX_MODEL, TORCH_MODULE
from .onnx_inputs import Input, bind_inputs
from .onnx_model import OnnxModel
from .runners import Binder, Call, Runner, Setup, output_positions, picking, unchanged


class Engine(ABC):
    """One ONNX model, ready to run."""

    requires: tuple[str, ...]
    on_device = False
    inputs: list[Input]
    output_names: list[str]

    @abstractmethod
    def __init__(self, model: OnnxModel, threads: int | None) -> None: ...

    @abstractmethod
    def call(self, feed: dict[str, Any], names: list[str], transfers: bool) -> Call:
        """A call whose finished result is the list of the named outputs."""

    def verify(self) -> None:  # noqa: B027 (most engines have one place to run)
        """Raise if the engine has left its device."""

    def precision_hint(self) -> str | None:
        return None


def named_call(engine: Engine, feed: dict[str, Any], wanted: Sequence[str | int] | None, setup: Setup) -> Call:
    names = engine.output_names
    if wanted is not None:
        names = [names[position] for position in output_positions(wanted, names)]
    call = engine.call(feed, names, setup.transfers)
    return replace(call, finish=lambda raw: Outputs(call.finish(raw), names))


@dataclass(frozen=True, eq=False)
class Export:
    """An ONNX model with its engines, and how its outputs become those of the original."""

    model: OnnxModel
    restore: Callable[[Outputs], Any] = unchanged
    engines: dict[tuple[type[Engine], int | None], Engine] = field(default_factory=dict)


class EngineRunner(Runner):
    """What all runners on an engine share."""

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


Exporting = Callable[[tuple[Any, ...], Mapping[str, Any]], tuple[Export, tuple[Any, ...]]]


class Exporter(Protocol):
    """A module that turns one library's models into ONNX."""

    REQUIRES: tuple[str, ...]

    def exporting(self, model: Any) -> Exporting:
        """For the model as it is now: from arguments to the export that fits them, and its arguments."""

    def stamp(self, model: Any) -> object: ...

    def randomness(self, model: Any) -> str | None: ...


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

    def exported(self) -> bytes | None:
        return self._last.model.data if self._last else None


def _require(modules: Sequence[str], kind: str, backend: str) -> None:
    if missing := [module for module in dict.fromkeys(modules) if find_spec(module) is None]:
        names = " ".join(missing)
        raise UnsupportedModelError(backend, f"{backend} needs more to run {kind}: pip install {names}")


def onnx_runner(
    kind: str, model: Any, engine_type: type[Engine], outputs: Sequence[str | int] | None, backend: str
) -> Runner:
    if kind == ONNX_MODEL:
        _require(engine_type.requires, kind, backend)
        return OnnxRunner(model, engine_type, outputs)
    exporter: Exporter
    if kind == TORCH_MODULE:
        from . import torch_export

        exporter = torch_export
    else:
        from . import sklearn_export

        exporter = sklearn_export
    _require(engine_type.requires + exporter.REQUIRES, kind, backend)
    return ExportRunner(model, exporter, engine_type, outputs)
