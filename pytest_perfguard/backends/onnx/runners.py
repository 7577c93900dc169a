"""Run an ONNX model, given or exported, on any engine."""

import contextlib
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

from ...arrays.nested import Outputs, leaves
from ...errors import PerfguardError
from ...log import logger
from ..runners import (
    Arguments,
    Binder,
    Call,
    Dynamic,
    OperatorSeconds,
    Runner,
    Setup,
    Stage,
    StageName,
    Watched,
    code_stage,
    output_positions,
    picking,
    unchanged,
)
from .engine import Engine, Form, named_call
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


class Prepared(NamedTuple):
    """One call's arguments as an engine takes them, and the way back from its outputs."""

    engine: Engine
    model: Callable[[], OnnxModel]
    feed: dict[str, Any]
    wanted: Sequence[str | int] | None = None
    restore: Callable[[Call], Call] = unchanged

    def call(self, setup: Setup, instead: Callable[[dict[str, Any], list[str]], list[Any]] | None = None) -> Call:
        return self.restore(named_call(self.engine, self.feed, self.wanted, setup, instead))


Preparer = Callable[[tuple[Any, ...], Mapping[str, Any]], Prepared]


class GraphRunner(Runner, ABC):
    """Runs an ONNX graph, wherever that comes from."""

    runs_graph = is_a_model = True
    _stage_as_written = StageName("graph")

    @abstractmethod
    def _preparer(self, setup: Setup) -> Preparer: ...

    def open(self, setup: Setup) -> Binder:
        prepare = self._preparer(setup)
        return lambda args, kwargs: prepare(args, kwargs).call(setup)

    def stages(self, setup: Setup, arguments: Arguments) -> Iterator[Stage]:
        from .stepping import Stepper

        prepare = self._preparer(setup)

        @contextlib.contextmanager
        def stepping(form: Form) -> Iterator[Callable[[Arguments], Watched]]:
            def for_arguments(arguments: Arguments) -> Watched:
                prepared = prepare(*arguments)
                return lambda watcher: prepared.call(setup, functools.partial(stepper.run, watcher=watcher)).run()

            with contextlib.closing(Stepper(form)) as stepper:
                yield for_arguments

        prepared = prepare(*arguments)
        for form in prepared.engine.forms(prepared.model()):
            name = StageName("optimiser", form.optimisation.level) if form.optimisation else self._stage_as_written
            yield Stage(name, functools.partial(stepping, form))

    def operator_seconds(self, setup: Setup, arguments: Arguments, runs: int) -> OperatorSeconds:
        prepared = self._preparer(setup)(*arguments)
        return prepared.engine.operator_seconds(prepared.model(), prepared.feed, runs)


class EngineRunner(GraphRunner):
    """What all runners on an engine of our making share."""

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

    def _preparer(self, setup: Setup) -> Preparer:
        engine, model = self._use(self._export, setup.threads), self.model
        return lambda *arguments: Prepared(engine, lambda: model, bind_inputs(engine.inputs, *arguments), self._outputs)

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
    CAN_BE_WATCHED: bool  # in its own library, step by step

    def exporting(self, model: Any, dynamic: Dynamic | None) -> Exporting:
        """For the model as it is now: from arguments to the export that fits them, and its arguments."""

    def free_axes(self, model: Any, dynamic: Dynamic | None, arguments: Arguments) -> set[tuple[int, int]]:
        """Those that one export serves at any length, each as the id of its array and its number."""

    def stamp(self, model: Any) -> object: ...

    def randomness(self, model: Any) -> str | None: ...

    def original(self, model: Any, outputs: Sequence[str | int] | None) -> Runner | None:
        """The model in its own library."""


class ExportRunner(EngineRunner):
    _stage_as_written = StageName("export")

    def __init__(
        self, model: Any, exporter: Exporter, engine_type: type[Engine], outputs: Sequence[str | int] | None
    ) -> None:
        super().__init__(model, engine_type, outputs)
        self.requires += exporter.REQUIRES
        self._exporter = exporter
        self._first: Export | None = None

    def open(self, setup: Setup) -> Binder:
        self._first = None
        return super().open(setup)

    def _preparer(self, setup: Setup) -> Preparer:
        exporting = self._exporter.exporting(self.model, self.dynamic)
        if self.traced_on:  # a replay, or a changed model, is traced on the same sizes
            exporting(*self.traced_on)

        def prepare(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Prepared:
            export, args = exporting(args, kwargs)
            if self._first is None:  # the search for a cause may lead to others
                self._first, self.traced_on = export, export.traced_on
            engine = self._use(export, setup.threads)

            def restore(call: Call) -> Call:
                return picking(replace(call, finish=lambda raw: export.restore(call.finish(raw))), self._outputs)

            return Prepared(engine, lambda: export.model, bind_inputs(engine.inputs, args, {}), None, restore)

        return prepare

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
        """The original in float64 is what an export of it should come near."""
        original = self._exporter.original(self.model, self._outputs)
        return original and original.widened()

    def stages(self, setup: Setup, arguments: Arguments) -> Iterator[Stage]:
        if self._exporter.CAN_BE_WATCHED and (original := self._exporter.original(self.model, self._outputs)):
            yield code_stage(StageName("module"), original, setup)
        yield from super().stages(setup, arguments)

    def exported(self) -> bytes | None:
        return self._first.model.data if self._first else None
