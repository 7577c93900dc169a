"""What runners need from whatever runs an ONNX model. Other packages implement the plainer ``Engine``."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

from ...arrays.nested import Outputs
from ..onnx_model import OnnxModel
from ..runners import Call, OperatorSeconds, Setup, output_positions
from .inputs import Input


class Optimisation(NamedTuple):
    level: str
    entries: Sequence[tuple[str, str]]
    of: OnnxModel
    executor_for: Callable[[OnnxModel], "Executor"]  # at that level


class Form(NamedTuple):
    """A model as it was written, or as an executor has rewritten it."""

    model: Callable[[], OnnxModel]
    unoptimised: Callable[[OnnxModel], "Executor"]  # runs a part of it as it stands
    optimisation: Optimisation | None = None


class Executor(ABC):
    """One ONNX model, ready to run."""

    inputs: list[Input]
    output_names: list[str]

    @abstractmethod
    def call(self, feed: dict[str, Any], names: list[str], transfers: bool) -> Call:
        """A call whose finished result is the list of the named outputs."""

    def close(self) -> None:  # noqa: B027
        """Let go of what it holds."""

    def verify(self) -> None:  # noqa: B027 (most executors have one place to run)
        """Raise if the executor has left its device."""

    def precision_hint(self) -> str | None:
        return None

    @abstractmethod
    def forms(self, model: OnnxModel) -> Iterator[Form]:
        """Of its own model, from the least changed to the one that it runs."""

    def peak_bytes(self, model: OnnxModel, feed: dict[str, Any]) -> int | None:
        """What one run allocates out of tracemalloc's sight. None if that cannot be told."""
        return None

    def operator_seconds(self, model: OnnxModel, feed: dict[str, Any], runs: int) -> OperatorSeconds:
        return {}


class Launcher(Protocol):
    """Makes executors of one kind, with the same settings."""

    @property
    def requires(self) -> tuple[str, ...]: ...

    @property
    def on_device(self) -> bool: ...

    @property
    def for_float64(self) -> "Launcher":
        """One that really computes in float64."""

    def __call__(self, model: OnnxModel, threads: int | None) -> Executor: ...


def run_once(executor: Executor, feed: Mapping[str, Any]) -> list[Any]:
    with contextlib.closing(executor):
        return list(executor.call(dict(feed), executor.output_names, True).run())


def named_call(
    executor: Executor,
    feed: dict[str, Any],
    wanted: Sequence[str | int] | None,
    setup: Setup,
    instead: Callable[[dict[str, Any], list[str]], list[Any]] | None = None,
) -> Call:
    """``instead`` runs the model in the executor's place."""
    names = executor.output_names
    if wanted is not None:
        names = [names[position] for position in output_positions(wanted, names)]
    call = Call(instead, (feed, names)) if instead else executor.call(feed, names, setup.transfers)
    return replace(call, finish=lambda raw: Outputs(call.finish(raw), names))
