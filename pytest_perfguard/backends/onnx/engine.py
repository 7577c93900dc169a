"""The protocol for whatever runs an ONNX model."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ...arrays.nested import Outputs
from ..runners import Call, OperatorSeconds, Setup, output_positions
from .inputs import Input
from .model import OnnxModel


class Optimisation(NamedTuple):
    level: str
    entries: Sequence[tuple[str, str]]
    of: OnnxModel
    engine_for: Callable[[OnnxModel], "Engine"]  # at that level


class Form(NamedTuple):
    """A model as it was written, or as an engine has rewritten it."""

    model: Callable[[], OnnxModel]
    unoptimised: Callable[[OnnxModel], "Engine"]  # runs a part of it as it stands
    optimisation: Optimisation | None = None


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

    def close(self) -> None:  # noqa: B027
        """Let go of what it holds."""

    def verify(self) -> None:  # noqa: B027 (most engines have one place to run)
        """Raise if the engine has left its device."""

    def precision_hint(self) -> str | None:
        return None

    def forms(self, model: OnnxModel) -> Iterator[Form]:
        """Of its own model, from the least changed to the one that it runs."""
        yield Form(lambda: model, lambda part: type(self)(part, 1))

    def operator_seconds(self, model: OnnxModel, feed: dict[str, Any], runs: int) -> OperatorSeconds:
        return {}


def run_once(engine: Engine, feed: Mapping[str, Any]) -> list[Any]:
    with contextlib.closing(engine):
        return list(engine.call(dict(feed), engine.output_names, True).run())


def named_call(
    engine: Engine,
    feed: dict[str, Any],
    wanted: Sequence[str | int] | None,
    setup: Setup,
    instead: Callable[[dict[str, Any], list[str]], list[Any]] | None = None,
) -> Call:
    """``instead`` runs the model in the engine's place."""
    names = engine.output_names
    if wanted is not None:
        names = [names[position] for position in output_positions(wanted, names)]
    call = Call(instead, (feed, names)) if instead else engine.call(feed, names, setup.transfers)
    return replace(call, finish=lambda raw: Outputs(call.finish(raw), names))
