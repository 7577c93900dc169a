"""Run an ONNX model, given or exported, on any executor."""

import contextlib
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol
from weakref import WeakKeyDictionary

from ...arrays.cases import Case
from ...arrays.nested import Outputs, leaves
from ...errors import PerfguardError
from ...log import logger
from ..onnx_model import OnnxModel
from ..runners import (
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
from .executor import Executor, Form, Launcher, named_call
from .inputs import bind_inputs, declared_axes
from .reference import REFERENCE
from .widening import widened_model


@dataclass(frozen=True, eq=False)
class Export:
    """An ONNX model with its executors, and how its outputs become those of the original."""

    model: OnnxModel
    restore: Callable[[Outputs], Any] = unchanged
    traced_on: Case | None = None  # if it is to serve every size
    executors: WeakKeyDictionary[Launcher, dict[int | None, Executor]] = field(default_factory=WeakKeyDictionary)


class Prepared(NamedTuple):
    """One call's arguments as an executor takes them, and the way back from its outputs."""

    executor: Executor
    model: Callable[[], OnnxModel]
    feed: dict[str, Any]
    wanted: Sequence[str | int] | None = None
    restore: Callable[[Call], Call] = unchanged

    def call(self, setup: Setup, instead: Callable[[dict[str, Any], list[str]], list[Any]] | None = None) -> Call:
        return self.restore(named_call(self.executor, self.feed, self.wanted, setup, instead))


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

    def stages(self, setup: Setup, case: Case) -> Iterator[Stage]:
        from .stepping import Stepper

        prepare = self._preparer(setup)

        @contextlib.contextmanager
        def stepping(form: Form) -> Iterator[Callable[[Case], Watched]]:
            def for_arguments(case: Case) -> Watched:
                prepared = prepare(*case)
                return lambda watcher: prepared.call(setup, functools.partial(stepper.run, watcher=watcher)).run()

            with contextlib.closing(Stepper(form)) as stepper:
                yield for_arguments

        prepared = prepare(*case)
        for form in prepared.executor.forms(prepared.model()):
            name = StageName("optimiser", form.optimisation.level) if form.optimisation else self._stage_as_written
            yield Stage(name, functools.partial(stepping, form))

    def operator_seconds(self, setup: Setup, case: Case, runs: int) -> OperatorSeconds:
        prepared = self._preparer(setup)(*case)
        return prepared.executor.operator_seconds(prepared.model(), prepared.feed, runs)

    def peak_bytes(self, setup: Setup, case: Case) -> int | None:
        prepared = self._preparer(setup)(*case)
        return prepared.executor.peak_bytes(prepared.model(), prepared.feed)


class ExecutorRunner(GraphRunner):
    """What all runners on an executor of our making share."""

    def __init__(self, model: Any, launcher: Launcher, outputs: Sequence[str | int] | None) -> None:
        super().__init__(model)
        self.requires, self.on_device = launcher.requires, launcher.on_device
        self._launcher, self._outputs = launcher, outputs
        self._executor: Executor | None = None

    def _use(self, export: Export, threads: int | None) -> Executor:
        by_threads = export.executors.setdefault(self._launcher, {})
        if threads not in by_threads:
            by_threads[threads] = self._launcher(export.model, threads)
        self._executor = by_threads[threads]
        return self._executor

    def verify(self) -> None:
        if self._executor:
            self._executor.verify()

    def precision_hint(self) -> str | None:
        return self._executor.precision_hint() if self._executor else None


class OnnxRunner(ExecutorRunner):
    def __init__(self, model: OnnxModel, launcher: Launcher, outputs: Sequence[str | int] | None) -> None:
        super().__init__(model, launcher, outputs)
        self._export = Export(model)
        # A damaged file or a wrong name is reported by load(), where the user can see which it was.
        output_positions(outputs or (), self._use(self._export, None).output_names)

    def _preparer(self, setup: Setup) -> Preparer:
        self.model.refuse_overwritten_weights()
        executor, model = self._use(self._export, setup.threads), self.model
        return lambda *case: Prepared(executor, lambda: model, bind_inputs(executor.inputs, *case), self._outputs)

    def fixed_axes(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> set[tuple[int, int]]:
        return declared_axes(self._use(self._export, None).inputs, args, kwargs)

    def widened(self) -> Runner:
        return widened_runner(self.model, self._launcher, self._outputs)


def widened_runner(model: OnnxModel, launcher: Launcher, outputs: Sequence[str | int] | None) -> Runner:
    wide = widened_model(model)
    try:
        return OnnxRunner(wide, launcher.for_float64, outputs)
    except PerfguardError:  # onnxruntime has no float64 convolution, for one
        logger.debug("the executor does not take the float64 model", exc_info=True)
        return OnnxRunner(wide, REFERENCE, outputs)


Exporting = Callable[[tuple[Any, ...], Mapping[str, Any]], tuple[Export, tuple[Any, ...]]]


class Exporter(Protocol):
    """A module that turns one library's models into ONNX."""

    TAKES_DYNAMIC: bool
    CAN_BE_WATCHED: bool  # in its own library, step by step

    def requires(self, model: Any) -> tuple[str, ...]:
        """The modules that it takes to export this one."""

    def exporting(self, model: Any, dynamic: Dynamic | None) -> Exporting:
        """For the model as it is now: from arguments to the export that fits them, and its arguments."""

    def free_axes(self, model: Any, dynamic: Dynamic | None, case: Case) -> set[tuple[int, int]]:
        """Those that one export serves at any length, each as the id of its array and its number."""

    def stamp(self, model: Any) -> object: ...

    def randomness(self, model: Any) -> str | None: ...

    def original(self, model: Any, outputs: Sequence[str | int] | None) -> Runner | None:
        """The model in its own library."""


class ExportRunner(ExecutorRunner):
    _stage_as_written = StageName("export")

    def __init__(self, model: Any, exporter: Exporter, launcher: Launcher, outputs: Sequence[str | int] | None) -> None:
        super().__init__(model, launcher, outputs)
        self.requires += exporter.requires(model)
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
            executor = self._use(export, setup.threads)

            def restore(call: Call) -> Call:
                return picking(replace(call, finish=lambda raw: export.restore(call.finish(raw))), self._outputs)

            return Prepared(executor, lambda: export.model, bind_inputs(executor.inputs, args, {}), None, restore)

        return prepare

    def stamp(self) -> object:
        return self._exporter.stamp(self.model)

    def randomness(self) -> str | None:
        return self._exporter.randomness(self.model)

    def fixed_axes(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> set[tuple[int, int]]:
        every = {(id(leaf), axis) for leaf in leaves((args, kwargs)) for axis in range(len(getattr(leaf, "shape", ())))}
        return every - self._exporter.free_axes(self.model, self.dynamic, Case(args, kwargs))

    @property
    def has_only_a_batch_axis(self) -> bool:
        return self.dynamic is None and self._exporter.TAKES_DYNAMIC

    def widened(self) -> Runner | None:
        """The original in float64 is what an export of it should come near."""
        original = self._exporter.original(self.model, self._outputs)
        return original and original.widened()

    def stages(self, setup: Setup, case: Case) -> Iterator[Stage]:
        if self._exporter.CAN_BE_WATCHED and (original := self._exporter.original(self.model, self._outputs)):
            yield code_stage(StageName("module"), original, setup)
        yield from super().stages(setup, case)

    def exported(self) -> OnnxModel | None:
        return self._first.model if self._first else None
