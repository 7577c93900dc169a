"""torch, on the CPU and on CUDA."""

from typing import Any

import array_api_compat.torch
import torch

from ..base import Backend
from ..models import TORCH_MODULE, ModelKind
from ..runners import Runner, RuntimeOptions, WantedOutputs
from .module import ModuleRunner, if_sparse, on_device


class TorchBackend(Backend):
    xp = array_api_compat.torch

    def _device(self) -> Any:
        return torch.device("cpu")

    def asarray(self, x: Any) -> Any:
        return on_device(x, self._device())

    def _from_other(self, value: Any) -> Any:
        return super()._from_other(if_sparse(value, self._device()))

    def _runner(self, kind: ModelKind, model: Any, outputs: WantedOutputs, options: RuntimeOptions) -> Runner | None:
        if kind == TORCH_MODULE:
            return ModuleRunner(model, self._device(), outputs)
        return super()._runner(kind, model, outputs, options)


class TorchCudaBackend(TorchBackend):
    def _device(self) -> Any:
        return torch.device("cuda", torch.cuda.current_device())

    def unavailable(self) -> str | None:
        if not torch.backends.cuda.is_built():
            return f"torch {torch.__version__} is built without CUDA: install a CUDA build of torch"
        torch.cuda.init()  # This raises with the driver's own reason.
        (torch.ones(1, device=self._device()) + 1).item()  # A listed device may still have no kernels.
        return None

    def synchronize(self) -> None:
        torch.cuda.synchronize()
