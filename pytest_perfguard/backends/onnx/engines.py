"""Drive an ``Engine``, which knows only how to load, run and close."""

import functools
import weakref
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...errors import PerfguardError
from ...wording import count, error_line
from ..engine import Engine
from ..onnx_model import OnnxModel
from ..runners import Call
from .executor import Executor, Form, Launcher
from .reference import REFERENCE, declared_inputs


@dataclass(frozen=True, eq=False)
class EngineLauncher:
    kind: type[Engine]
    options: Mapping[str, Any]
    requires = ("onnx",)
    on_device = False

    def __call__(self, model: OnnxModel, threads: int | None) -> Executor:
        return _EngineExecutor(self.kind, self.options, model, threads)

    @property
    def for_float64(self) -> Launcher:
        """Some runtimes take float64, and compute in float32."""
        return REFERENCE


class _EngineExecutor(Executor):
    def __init__(self, kind: type[Engine], options: Mapping[str, Any], model: OnnxModel, threads: int | None) -> None:
        graph, source = model.parse().graph, model.self_contained()
        self.inputs, self.output_names = declared_inputs(graph), [info.name for info in graph.output]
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
        # Through ``finish``, the call keeps this object, and so the engine, open.
        return Call(functools.partial(self._engine.run, feed), finish=functools.partial(self._named, names))

    def forms(self, model: OnnxModel) -> Iterator[Form]:
        yield Form(lambda: model, lambda part: _EngineExecutor(self._kind, self._options, part, 1))
