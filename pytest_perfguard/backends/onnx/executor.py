"""An executor holds one ONNX model in one runtime. Other packages implement the plainer ``Engine``."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from ..onnx_model import OnnxModel
from ..runners import Call, OperatorSeconds
from .inputs import Input, declared_inputs

Launcher = Callable[[OnnxModel, int | None], "Executor"]  # Makes an executor that uses at most so many threads.


class Optimisation(NamedTuple):
    level: str
    entries: Sequence[tuple[str, str]]
    of: OnnxModel
    executor_for: Callable[[OnnxModel], "Executor"]  # This executor optimises at that level.


class Form(NamedTuple):
    """A model as it was written, or as an executor has rewritten it."""

    model: Callable[[], OnnxModel]
    unoptimised: Callable[[OnnxModel], "Executor"]  # This executor runs a part of the model as it stands.
    optimisation: Optimisation | None = None


class Executor(ABC):
    """One ONNX model, ready to run."""

    model: OnnxModel
    inputs: list[Input]
    output_names: list[str]

    @abstractmethod
    def call(self, feed: dict[str, Any], names: list[str], transfers: bool) -> Call:
        """A call whose finished result is the list of the named outputs."""

    @abstractmethod
    def forms(self) -> Iterator[Form]:
        """The forms of the model, from the least changed to the one that runs."""

    def float64_launcher(self) -> Launcher:
        """The launcher for a float64 copy of the model. Some runtimes accept float64 but compute in float32."""
        return ReferenceExecutor

    def close(self) -> None:  # noqa: B027 (most executors hold only memory)
        """Release the runtime's resources."""

    def verify(self) -> None:  # noqa: B027 (most executors have one place to run)
        """Raise if the executor has left its device."""

    def precision_hint(self) -> str | None:
        return None

    def peak_bytes(self, feed: dict[str, Any]) -> int | None:
        """The bytes that one run allocates where tracemalloc cannot see them, or None if they are unknown."""
        return None

    def operator_seconds(self, feed: dict[str, Any], runs: int) -> OperatorSeconds:
        return {}


class ReferenceExecutor(Executor):
    """ONNX's reference evaluator, which runs a model in numpy and has no threads of its own."""

    def __init__(self, model: OnnxModel, threads: int | None = None) -> None:
        from onnx.reference import ReferenceEvaluator

        proto = model.parse_with_weights()
        try:
            self._evaluator = ReferenceEvaluator(proto)
        except Exception as error:
            raise model.damaged(error) from None
        self.model, self.inputs = model, declared_inputs(proto.graph)
        self.output_names = [info.name for info in proto.graph.output]

    def call(self, feed: dict[str, Any], names: list[str], transfers: bool) -> Call:
        return Call(functools.partial(self._evaluator.run, names, feed))

    def forms(self) -> Iterator[Form]:
        yield Form(lambda: self.model, ReferenceExecutor)

    def peak_bytes(self, feed: dict[str, Any]) -> int:
        return 0
