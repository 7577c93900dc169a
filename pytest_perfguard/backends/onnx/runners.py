"""Run an ONNX model, given or exported, on any executor."""

import contextlib
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ...arrays.cases import Case
from ...arrays.nested import Outputs, leaves
from ...arrays.tracing import Watcher
from ...errors import PerfguardError
from ...log import logger
from ..onnx_model import OnnxModel
from ..runners import (
    Binder,
    Call,
    OperatorSeconds,
    Runner,
    Setup,
    Stage,
    StageName,
    WantedOutputs,
    Watched,
    output_positions,
    pick_outputs,
    unchanged,
)
from .executor import Executor, Form, Launcher, ReferenceExecutor
from .exports import Export
from .inputs import Feed, bind_inputs, declared_axes
from .widening import widened_model


@dataclass(kw_only=True)
class GraphCall(Call):
    """A call that keeps what it was made from, so that diagnosis can run the same inputs in other ways."""

    executor: Executor
    feed: dict[str, Any]
    names: list[str]
    restore: Callable[[Outputs], Any]  # Turns the named outputs into the result that the user expects.


def _graph_call(
    executor: Executor, feed: Feed, names: list[str], setup: Setup, restore: Callable[[Outputs], Any]
) -> GraphCall:
    call = executor.call(feed, names, setup.transfers)

    def finish(raw: Any) -> Any:
        return restore(Outputs(call.finish(raw), names))

    def unpack_and_run() -> Any:
        for take in feed.unpacking:  # The run has equal arrays already, which may lie on a device.
            take()
        return call.fn()

    fn = unpack_and_run if feed.unpacking else call.fn
    return GraphCall(fn, finish=finish, executor=executor, feed=feed, names=names, restore=restore)


class GraphRunner(Runner):
    """Runs an ``OnnxModel``, or a session that the user made."""

    runs_graph = is_a_model = True
    first_stage = StageName("graph")

    def __init__(self, model: Any, launcher: Launcher, outputs: WantedOutputs = None) -> None:
        super().__init__(model)
        self._launcher, self._outputs = launcher, outputs
        self._by_threads: dict[int | None, Executor] = {}
        self._executor: Executor | None = None  # The one that was used last.

    def _use(self, model: OnnxModel, by_threads: dict[int | None, Executor], threads: int | None) -> Executor:
        if threads not in by_threads:
            by_threads[threads] = self._launcher(model, threads)
        self._executor = by_threads[threads]
        return self._executor

    def _binder(self, setup: Setup) -> Callable[..., GraphCall]:
        if isinstance(self.model, OnnxModel):
            self.model.refuse_overwritten_weights()
        executor = self._use(self.model, self._by_threads, setup.threads)
        names = executor.output_names
        if self._outputs is not None:
            names = [names[position] for position in output_positions(self._outputs, names)]
        return lambda *case: _graph_call(executor, bind_inputs(executor.inputs, *case), names, setup, unchanged)

    def open(self, setup: Setup) -> Binder:
        return self._binder(setup)

    def stages(self, setup: Setup, case: Case) -> Iterator[Stage]:
        from .stepping import Stepper

        bind = self._binder(setup._replace(transfers=True))  # The inputs then stay on the host.

        def watched(stepper: Stepper, case: Case) -> Watched:
            call = bind(*case)
            return lambda watcher: call.restore(Outputs(stepper.run(call.feed, call.names, watcher), call.names))

        @contextlib.contextmanager
        def stepping(form: Form) -> Iterator[Callable[[Case], Watched]]:
            with contextlib.closing(Stepper(form)) as stepper:
                yield functools.partial(watched, stepper)

        for form in bind(*case).executor.forms():
            name = StageName("optimiser", form.optimisation.level) if form.optimisation else self.first_stage
            yield Stage(name, functools.partial(stepping, form))

    def show_values(self, setup: Setup, case: Case, watcher: Watcher) -> None:
        from .stepping import Stepper

        call = self._binder(setup._replace(transfers=True))(*case)
        with contextlib.closing(Stepper(next(call.executor.forms()), shows_text=True)) as stepper:
            stepper.run(call.feed, call.names, watcher)

    def operator_seconds(self, setup: Setup, case: Case, runs: int) -> OperatorSeconds:
        call = self._binder(setup)(*case)
        return call.executor.operator_seconds(call.feed, runs)

    def peak_bytes(self, setup: Setup, case: Case) -> int | None:
        call = self._binder(setup)(*case)
        return call.executor.peak_bytes(call.feed)

    def verify(self) -> None:
        if self._executor:
            self._executor.verify()

    def precision_hint(self) -> str | None:
        return self._executor.precision_hint() if self._executor else None

    def fixed_axes(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> set[tuple[int, int]]:
        return declared_axes(self._use(self.model, self._by_threads, None).inputs, args, kwargs)

    def graph(self) -> OnnxModel | None:
        return self._executor.model if self._executor else None

    def widened(self) -> Runner | None:
        executor = self._executor or self._use(self.model, self._by_threads, None)
        wide = widened_model(executor.model)
        try:
            return opened_runner(wide, executor.float64_launcher(), self._outputs)
        except PerfguardError:  # For example, onnxruntime has no float64 convolution.
            logger.debug("the executor does not take the float64 model", exc_info=True)
            return opened_runner(wide, ReferenceExecutor, self._outputs)


def opened_runner(model: OnnxModel, launcher: Launcher, outputs: WantedOutputs) -> GraphRunner:
    """A damaged model or a wrong output name raises here, and not at the first call."""
    runner = GraphRunner(model, launcher, outputs)
    runner.open(Setup())
    return runner


ExportFinder = Callable[[tuple[Any, ...], Mapping[str, Any]], tuple[Export, tuple[Any, ...]]]


class ExportRunner(GraphRunner, ABC):
    """Runs another library's model by exporting it. Each such library has a subclass."""

    first_stage = StageName("export")
    _first: Export | None = None

    @abstractmethod
    def export_finder(self) -> ExportFinder:
        """A function from arguments to the export that fits them and its inputs, for the model as it is now."""

    @abstractmethod
    def free_axes(self, case: Case) -> set[tuple[int, int]]:
        """The axes that one export serves at any length, each as the id of its array and its number."""

    def _binder(self, setup: Setup) -> Callable[..., GraphCall]:
        find_export = self.export_finder()
        if self.traced_on:  # A replay, or a changed model, is traced on the same sizes.
            find_export(*self.traced_on)

        def bind(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> GraphCall:
            export, args = find_export(args, kwargs)
            if self._first is None:  # The search for a cause may lead to other exports.
                self._first, self.traced_on = export, export.traced_on
            executor = self._use(export.model, export.executors.setdefault(self._launcher, {}), setup.threads)

            def restore(outputs: Outputs) -> Any:
                return pick_outputs(self._outputs, export.restore(outputs))

            return _graph_call(executor, bind_inputs(executor.inputs, args, {}), executor.output_names, setup, restore)

        return bind

    def open(self, setup: Setup) -> Binder:
        self._first = None
        return super().open(setup)

    def fixed_axes(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> set[tuple[int, int]]:
        every = {(id(leaf), axis) for leaf in leaves((args, kwargs)) for axis in range(len(getattr(leaf, "shape", ())))}
        return every - self.free_axes(Case(args, kwargs))

    def exported(self) -> OnnxModel | None:
        return self._first.model if self._first else None
