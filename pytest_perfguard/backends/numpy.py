"""numpy, with ONNX's reference evaluator for models."""

from typing import Any

import array_api_compat.numpy

from ..arrays.libraries import sparse_library_of
from ..arrays.to_numpy import leaf_to_host
from .base import Backend, FunctionRunner
from .exporting import onnx_runner
from .models import ONNX_MODEL, TORCH_MODULE, ModelKind
from .onnx.executor import ReferenceExecutor
from .runners import Runner, RuntimeOptions, WantedOutputs


class NumpyBackend(Backend):
    xp = array_api_compat.numpy

    def asarray(self, x: Any) -> Any:
        host = leaf_to_host(x)
        return host if sparse_library_of(host) else self.xp.asanyarray(host)

    def _from_other(self, value: Any) -> Any:
        return leaf_to_host(value)  # Tables, sparse arrays and text are at home here.

    def _runner(self, kind: ModelKind, model: Any, outputs: WantedOutputs, options: RuntimeOptions) -> Runner | None:
        if kind in (ONNX_MODEL, TORCH_MODULE):
            return onnx_runner(kind, model, outputs, self.name, ReferenceExecutor)
        return FunctionRunner(model, self, outputs)
