"""The protocol for whatever runs an ONNX model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ...arrays.nested import Outputs
from ..runners import Call, Setup, output_positions
from .inputs import Input
from .model import OnnxModel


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
