"""onnxruntime, on the CPU and on CUDA."""

import contextlib
import functools
import io
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnxruntime

from ..errors import PerfguardError, UnsupportedModelError
from .arrays import leaf_to_host
from .base import FUNCTION, Backend
from .onnx_inputs import Input, bind_inputs
from .onnx_model import OnnxModel
from .onnx_runners import Engine, named_call, onnx_runner
from .runners import Binder, Call, Runner, Setup

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_ERRORS_ONLY = 3
_DTYPES = {"float": "float32", "double": "float64", "string": "str"}
# One Identity node from "x" to "y", so that CUDA can be probed without the onnx package.
PROBE_MODEL = bytes.fromhex(
    "08083a370a100a017812017922084964656e746974791201675a0f0a0178120a0a08080112040a020801"
    "620f0a0179120a0a08080112040a02080142040a001011"
)


def inputs_of(session: Any) -> list[Input]:
    def describe(argument: Any, required: bool) -> Input:
        kind, _, element = argument.type.removesuffix(")").partition("(")
        dtype = _DTYPES.get(element, element) if kind == "tensor" else None
        return Input(argument.name, dtype, tuple(argument.shape), required and kind != "optional")

    return [describe(argument, True) for argument in session.get_inputs()] + [
        describe(argument, False) for argument in session.get_overridable_initializers()
    ]


class SessionEngine(Engine):
    requires = ("onnxruntime",)
    provider = CPU

    def __init__(self, model: OnnxModel, threads: int | None) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _ERRORS_ONLY
        if threads:
            options.intra_op_num_threads = threads
        source = str(model.path) if model.path and model.may_have_external_data else model.data
        try:
            session = onnxruntime.InferenceSession(source, options, providers=[self.provider], enable_fallback=0)
        except Exception as error:
            raise model.damaged(error) from None
        session.disable_fallback()
        self._adopt(session)
        self.verify()

    def _adopt(self, session: Any) -> None:
        self._session = session
        self.inputs = inputs_of(session)
        self.output_names = [output.name for output in session.get_outputs()]

    def call(self, feed: dict[str, Any], names: list[str], transfers: bool) -> Call:
        if not self.on_device or transfers:
            return Call(functools.partial(self._session.run, names, feed))
        return bound_call(self._session, feed, names, "cuda")

    def verify(self) -> None:
        # Asked for CUDA, onnxruntime hands out a CPU session, or moves to one in mid-run, without raising.
        if self.provider not in (providers := self._session.get_providers()):
            raise PerfguardError(
                f"onnxruntime fell back from {self.provider} to {', '.join(providers)}. Check that "
                "onnxruntime-gpu matches the installed CUDA and cuDNN; `perfguard backends` says more."
            )

    def precision_hint(self) -> str | None:
        options = self._session.get_provider_options().get(CUDA)
        if options is None or options.get("use_tf32", "1") == "0":
            return None
        return (
            "onnxruntime's CUDA provider has use_tf32 on, which keeps about 3 digits; to rule it out, pass "
            f"a session made with providers=[({CUDA!r}, {{'use_tf32': '0'}})]"
        )


def bound_call(session: Any, feed: dict[str, Any], names: list[str], device: str) -> Call:
    """A call whose inputs are on ``device`` beforehand, and whose outputs stay there."""
    binding, held = session.io_binding(), []
    device_id = int(session.get_provider_options().get(CUDA, {}).get("device_id", 0))
    for name, value in feed.items():
        if not isinstance(value, np.ndarray) or value.dtype.hasobject:
            # Strings, sequences and maps exist on the host alone, and cannot be bound.
            return Call(functools.partial(session.run, names, feed))
        held.append(onnxruntime.OrtValue.ortvalue_from_numpy(value, device, device_id))
        binding.bind_ortvalue_input(name, held[-1])
    types = {output.name: output.type for output in session.get_outputs()}
    if any(not types[name].startswith("tensor") or "string" in types[name] for name in names):
        return Call(functools.partial(session.run, names, feed))
    for name in names:
        binding.bind_output(name, device, device_id)
    binding.synchronize_inputs()

    def run(_keep_alive: object = (held, feed)) -> None:
        session.run_with_iobinding(binding)
        binding.synchronize_outputs()

    return Call(run, finish=lambda _: binding.copy_outputs_to_cpu())


class CudaSessionEngine(SessionEngine):
    provider = CUDA
    on_device = True


class _GivenSession(SessionEngine):
    def __init__(self, session: Any) -> None:
        self.provider = session.get_providers()[0]
        self.on_device = self.provider == CUDA
        self._adopt(session)


class BareSessionRunner(Runner):
    """Runs a session that the user made, with the user's options."""

    requires = ("onnxruntime",)

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._engine = _GivenSession(model)
        self.on_device = self._engine.provider != CPU
        self.backend_name = "onnxruntime-cuda" if self._engine.on_device else "onnxruntime"

    def open(self, setup: Setup) -> Binder:
        engine = self._engine
        return lambda args, kwargs: named_call(engine, bind_inputs(engine.inputs, args, kwargs), None, setup)

    def verify(self) -> None:
        self._engine.verify()

    def precision_hint(self) -> str | None:
        return self._engine.precision_hint()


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

    def _runner(self, kind: str, model: Any, outputs: Sequence[str | int] | None) -> Runner | None:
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
