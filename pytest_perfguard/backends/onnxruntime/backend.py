"""onnxruntime, on the CPU and on CUDA."""

import contextlib
import io
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnxruntime

from ...arrays.host import leaf_to_host
from ...errors import UnsupportedModelError
from ..base import Backend
from ..exporting import onnx_runner
from ..models import FUNCTION, ModelKind
from ..runners import Runner
from .engine import CudaSessionEngine, SessionEngine
from .settings import CUDA

# One Identity node from "x" to "y", so that CUDA can be probed without the onnx package.
PROBE_MODEL = bytes.fromhex(
    "08083a370a100a017812017922084964656e746974791201675a0f0a0178120a0a08080112040a020801"
    "620f0a0179120a0a08080112040a02080142040a001011"
)


class _NoNamespace:
    """False, and on any use an error that lets a test under the default backends skip."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def __bool__(self) -> bool:
        return False

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_"):
            raise AttributeError(attribute)
        name = self._backend.name
        raise UnsupportedModelError(name, f"{name} has no array namespace (xp). Leave it out of backends=[...].")


class OrtBackend(Backend):
    _engine_type: type[SessionEngine] = SessionEngine

    def __init__(self) -> None:
        self.xp = _NoNamespace(self)

    def asarray(self, x: Any) -> Any:
        return np.asarray(leaf_to_host(x))

    def _runner(self, kind: ModelKind, model: Any, outputs: Sequence[str | int] | None) -> Runner | None:
        return None if kind == FUNCTION else onnx_runner(kind, model, self._engine_type, outputs, self.name)


class OrtCudaBackend(OrtBackend):
    """Every run ends by waiting for the device, so ``synchronize`` has nothing to do."""

    _engine_type = CudaSessionEngine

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
