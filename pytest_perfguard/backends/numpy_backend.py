"""numpy, with ONNX's reference evaluator for models."""

from collections.abc import Sequence
from typing import Any

import array_api_compat.numpy

from .arrays import leaf_to_host
from .base import ONNX_MODEL, TORCH_MODULE, Backend, FunctionRunner
from .onnx_reference import ReferenceEngine
from .onnx_runners import onnx_runner
from .runners import Runner


class NumpyBackend(Backend):
    xp = array_api_compat.numpy

    def asarray(self, x: Any) -> Any:
        host = leaf_to_host(x)
        return host if hasattr(host, "tocsr") else self.xp.asanyarray(host)

    def _runner(self, kind: str, model: Any, outputs: Sequence[str | int] | None) -> Runner | None:
        if kind in (ONNX_MODEL, TORCH_MODULE):
            return onnx_runner(kind, model, ReferenceEngine, outputs, self.name)
        return FunctionRunner(model, self, outputs)
