"""onnxruntime, on the CPU and on CUDA."""

import contextlib
import io
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnxruntime

from ...arrays.to_numpy import leaf_to_host
from ..base import Backend
from ..exporting import onnx_runner
from ..models import FUNCTION, ModelKind
from ..no_namespace import NoNamespace
from ..runners import Runner, RuntimeOptions
from .launching import ON_CPU, ON_CUDA
from .settings import CUDA

# One Identity node from "x" to "y", so that CUDA can be probed without the onnx package.
PROBE_MODEL = bytes.fromhex(
    "08083a370a100a017812017922084964656e746974791201675a0f0a0178120a0a08080112040a020801"
    "620f0a0179120a0a08080112040a02080142040a001011"
)


class OrtBackend(Backend):
    _launcher = ON_CPU

    def __init__(self) -> None:
        self.xp = NoNamespace(self)

    def _runner(
        self, kind: ModelKind, model: Any, outputs: Sequence[str | int] | None, options: RuntimeOptions
    ) -> Runner | None:
        if kind == FUNCTION:
            return None
        launcher = self._launcher.with_options(options)
        runner = onnx_runner(kind, model, launcher, outputs, self.name)
        runner.runtime_options = launcher.described
        return runner


class OrtCudaBackend(OrtBackend):
    """Every run ends by waiting for the device, so ``synchronize`` has nothing to do."""

    _launcher = ON_CUDA

    def unavailable(self) -> str | None:
        if CUDA not in onnxruntime.get_available_providers():
            return "this onnxruntime build has no CUDA: pip uninstall onnxruntime, then pip install onnxruntime-gpu"
        # The list above describes the build. Only a session shows whether there is a device.
        printed = io.StringIO()
        with contextlib.redirect_stdout(printed), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if hasattr(onnxruntime, "preload_dlls"):
                onnxruntime.preload_dlls()
            session = onnxruntime.InferenceSession(PROBE_MODEL, providers=[CUDA], enable_fallback=0)
        if CUDA not in session.get_providers():
            detail = printed.getvalue().strip().partition("\n")[0][:200]
            return f"onnxruntime-gpu found no usable driver, CUDA or cuDNN. {detail}".strip()
        return None

    def asarray(self, x: Any) -> Any:
        return onnxruntime.OrtValue.ortvalue_from_numpy(np.asarray(leaf_to_host(x), order="C"), "cuda", 0)
