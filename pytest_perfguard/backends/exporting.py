"""Put a model of any library on an ONNX runtime, through that library's exporter."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

from ..errors import UnsupportedModelError
from .models import ONNX_MODEL, TORCH_MODULE, ModelKind
from .onnx.executor import Launcher
from .onnx.runners import Exporter, ExportRunner, OnnxRunner
from .runners import Runner


def _require(modules: Sequence[str], kind: ModelKind, backend: str) -> None:
    if missing := [module for module in dict.fromkeys(modules) if find_spec(module) is None]:
        message = f"{backend} needs more to run {kind.description}: pip install {' '.join(missing)}"
        raise UnsupportedModelError(backend, message)


def _exporter_for(kind: ModelKind) -> Exporter:
    if kind == TORCH_MODULE:
        from .torch import export

        return export
    from . import sklearn

    return sklearn


def onnx_runner(
    kind: ModelKind, model: Any, launcher: Launcher, outputs: Sequence[str | int] | None, backend: str
) -> Runner:
    if kind == ONNX_MODEL:
        _require(launcher.requires, kind, backend)
        return OnnxRunner(model, launcher, outputs)
    exporter = _exporter_for(kind)
    _require(launcher.requires + exporter.requires(model), kind, backend)
    return ExportRunner(model, exporter, launcher, outputs)
