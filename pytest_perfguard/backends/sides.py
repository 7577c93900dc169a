"""Find the runner for whatever a check was given as a side."""

from typing import Any

from ..errors import PerfguardError
from ..wording import brief
from .base import Loaded, parts_of
from .models import is_estimator, is_onnx_source, is_session, is_torch_module
from .runners import Runner


def runner_for(side: Any, role: str) -> Runner:
    if isinstance(side, Runner):
        return side
    if isinstance(side, Loaded):
        return parts_of(side).runner
    if is_torch_module(side):
        from .torch.module import ModuleRunner

        return ModuleRunner(side)
    if is_session(side):
        from .onnxruntime.executor import session_runner

        return session_runner(side)
    if callable(side):
        return Runner(side)
    fix = "Pass the function itself and then its arguments, as in compare(f, g, x), not f(x)."
    if is_onnx_source(side):
        fix = "For an ONNX model, pass perfguard_backend.load(model) or an InferenceSession."
    elif is_estimator(side):
        fix = "Pass one of its methods, such as model.predict."
    raise PerfguardError(f"the {role} is not callable: got {type(side).__name__} {brief(side, 40)}. {fix}")
