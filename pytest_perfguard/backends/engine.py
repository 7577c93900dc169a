"""The public protocol for a runtime of ONNX models, and the executor and backend that drive it."""

import functools
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ..errors import PerfguardError
from ..wording import count, error_line
from .base import Backend, NoNamespace
from .exporting import onnx_runner
from .models import FUNCTION, ModelKind
from .names import library_behind
from .onnx.executor import Executor, Form
from .onnx.inputs import declared_inputs
from .onnx_model import OnnxModel
from .runners import Call, Runner, RuntimeOptions, WantedOutputs


class Engine(ABC):
    """One ONNX model in a runtime, ready to run.

    To add a runtime, subclass this and name the class in the entry-point group ``pytest_perfguard.backends``. That
    makes a backend which takes ONNX models, and whatever can be exported to them.
    """

    @classmethod
    def unavailable(cls) -> str | None:
        """Why the runtime cannot run here, or ``None`` if it can."""
        return None

    @abstractmethod
    def __init__(self, model: bytes | str, threads: int | None, options: Mapping[str, Any]) -> None:
        """Load and compile the model. This is never timed.

        Args:
            model: The model with its weights. If those take 2 GB or more, the path of its file.
            threads: The most threads to use, or ``None`` for the runtime's default.
            options: The dict that was given to ``load`` as ``session_options``.
        """

    @abstractmethod
    def run(self, inputs: Mapping[str, Any]) -> Sequence[Any]:
        """All outputs in the model's order, once they are complete. This is what is timed.

        Args:
            inputs: Contiguous numpy arrays by name, with the dtypes and shapes that the model declares.
        """

    def close(self) -> None:  # noqa: B027 (many have nothing to release)
        """Release what it holds. This is called once, when it is no longer needed or else when Python exits."""


class _EngineExecutor(Executor):
    def __init__(self, kind: type[Engine], options: Mapping[str, Any], model: OnnxModel, threads: int | None) -> None:
        graph, source = model.parse().graph, model.self_contained()
        self.model, self.inputs = model, declared_inputs(graph)
        self.output_names = [info.name for info in graph.output]
        self._kind, self._options = kind, options
        try:
            self._engine = kind(source, threads, dict(options))
        except PerfguardError:
            raise
        except Exception as error:
            raise PerfguardError(
                f"{kind.__name__} cannot load the {model!r} ({error_line(error)}). The error above has the runtime's "
                "own words. Change what it names, or leave this backend out of backends=[...]."
            ) from error
        self._finalizer = weakref.finalize(self, self._engine.close)

    def close(self) -> None:
        self._finalizer()

    def _named(self, names: list[str], outputs: Sequence[Any]) -> list[Any]:
        if len(outputs) != len(self.output_names):
            raise PerfguardError(
                f"{self._kind.__name__}.run returned {count(len(outputs), 'output')}, and the model has "
                f"{len(self.output_names)}. Return a list of them all, in the model's order."
            )
        return [outputs[self.output_names.index(name)] for name in names]

    def call(self, feed: dict[str, Any], names: list[str], transfers: bool) -> Call:
        # The call refers to this object through ``finish``, which keeps the engine open.
        return Call(functools.partial(self._engine.run, feed), finish=functools.partial(self._named, names))

    def forms(self) -> Iterator[Form]:
        yield Form(lambda: self.model, lambda part: _EngineExecutor(self._kind, self._options, part, 1))


class EngineBackend(Backend):
    def __init__(self, engine: type[Engine]) -> None:
        self.xp, self._engine = NoNamespace(self), engine
        # Loads without options share this launcher, so that a module's export is compiled once.
        self._plain_launcher = functools.partial(_EngineExecutor, engine, {})

    def unavailable(self) -> str | None:
        return self._engine.unavailable()

    def _module(self) -> str:
        return library_behind(self.name) or self._engine.__module__

    def _runner(self, kind: ModelKind, model: Any, outputs: WantedOutputs, options: RuntimeOptions) -> Runner | None:
        if kind == FUNCTION:
            return None
        settings = dict(options.session_options) if isinstance(options.session_options, Mapping) else {}
        launcher = functools.partial(_EngineExecutor, self._engine, settings) if settings else self._plain_launcher
        runner = onnx_runner(kind, model, outputs, self.name, launcher)
        runner.runtime_options = RuntimeOptions(session_options=settings or None)
        runner.requires += (self._module(),)
        return runner
