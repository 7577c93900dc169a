"""onnxruntime, on the CPU and on CUDA."""

import contextlib
import functools
import io
import warnings
from typing import Any

import numpy as np
import onnxruntime

from ...arrays.to_numpy import leaf_to_host
from ..base import Backend, NoNamespace
from ..exporting import onnx_runner
from ..models import FUNCTION, ModelKind
from ..runners import Runner, RuntimeOptions, WantedOutputs
from .executor import launch_session
from .load_options import checked_options
from .settings import CPU, CUDA

# One Identity node from "x" to "y", so that CUDA can be probed without the onnx package.
PROBE_MODEL = bytes.fromhex(
    "08083a370a100a017812017922084964656e746974791201675a0f0a0178120a0a08080112040a020801"
    "620f0a0179120a0a08080112040a02080142040a001011"
)
_LONGEST_DETAIL = 200  # A reason to skip should fit on a line or two.


class OrtBackend(Backend):
    _provider = CPU

    def __init__(self) -> None:
        self.xp = NoNamespace(self)
        # Loads without options share this launcher, so that a module's export gets one session.
        self._plain_launcher = functools.partial(launch_session, default_provider=self._provider)

    def _runner(self, kind: ModelKind, model: Any, outputs: WantedOutputs, options: RuntimeOptions) -> Runner | None:
        if kind == FUNCTION:
            return None
        checked, launcher = checked_options(options, self._provider), self._plain_launcher
        if checked != RuntimeOptions():
            launcher = functools.partial(launcher, checked=checked, given_options=options.session_options)
        runner = onnx_runner(kind, model, outputs, self.name, launcher, needs="onnxruntime")
        runner.runtime_options = checked
        runner.on_device = (checked.providers[0][0] if checked.providers else self._provider) != CPU
        return runner


class OrtCudaBackend(OrtBackend):
    """Every run ends by waiting for the device, so ``synchronize`` has nothing to do."""

    _provider = CUDA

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
            detail = printed.getvalue().strip().partition("\n")[0][:_LONGEST_DETAIL]
            return f"onnxruntime-gpu found no usable driver, CUDA or cuDNN. {detail}".strip()
        return None

    def asarray(self, x: Any) -> Any:
        return onnxruntime.OrtValue.ortvalue_from_numpy(np.asarray(leaf_to_host(x), order="C"), "cuda", 0)
