"""Put a model of any library on an ONNX runtime, by exporting it where that is needed."""

from importlib.util import find_spec
from typing import Any

from ..errors import UnsupportedModelError
from .models import ONNX_MODEL, TORCH_MODULE, ModelKind
from .onnx.executor import Launcher
from .onnx.runners import opened_runner
from .runners import Runner, WantedOutputs


def _export_runner(kind: ModelKind, model: Any, launcher: Launcher, outputs: WantedOutputs) -> Runner:
    if kind == TORCH_MODULE:
        from .torch.export import ModuleExportRunner

        return ModuleExportRunner(model, launcher, outputs)
    from .sklearn import EstimatorRunner

    return EstimatorRunner(model, launcher, outputs)


def onnx_runner(
    kind: ModelKind, model: Any, outputs: WantedOutputs, backend: str, launcher: Launcher, needs: str = "onnx"
) -> Runner:
    """``needs`` is the module that ``launcher`` imports."""
    runner = None if kind == ONNX_MODEL else _export_runner(kind, model, launcher, outputs)
    modules = tuple(dict.fromkeys((needs, *(runner.requires if runner else ()))))
    if missing := [module for module in modules if find_spec(module) is None]:
        message = f"{backend} needs more to run {kind.description}: pip install {' '.join(missing)}"
        raise UnsupportedModelError(backend, message)
    runner = runner or opened_runner(model, launcher, outputs)
    runner.requires = modules
    return runner
