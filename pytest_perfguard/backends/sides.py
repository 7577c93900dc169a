"""What a check takes as a side, and the runner for each."""

from collections.abc import Callable
from typing import Any

from ..errors import PerfguardError
from ..wording import brief
from .adapted import Adapted
from .base import Loaded, parts_of
from .models import is_estimator, is_onnx_source, is_session, is_torch_module
from .runners import Runner


def runner_for(side: Any, role: str) -> Runner:
    if isinstance(side, Runner):
        return side
    if isinstance(side, Adapted):
        return runner_for(side.side, role)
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


def adapt(
    side: Any, before: Callable[..., Any] | None = None, after: Callable[[Any], Any] | None = None
) -> Callable[..., Any]:
    """Give one side conversions of its own, which run outside the clock.

    Args:
        side: Anything that a check takes as a side: a function, a torch module, a session or a loaded model.
        before: It gets the check's arguments, and returns the side's: a tuple of them, ``case(...)``, or the only one.
        after: It gets what the side returns, and returns what is compared.

    Example:
        >>> import numpy as np
        >>> from pytest_perfguard import adapt, compare
        >>> by_columns = adapt(lambda x: x.cumsum(1), before=np.transpose, after=np.transpose)
        >>> compare(lambda x: x.cumsum(0), by_columns, np.eye(2, 3)).verdict
        'pass'
    """
    for name, conversion in (("before", before), ("after", after)):
        if not (conversion is None or callable(conversion)):
            raise PerfguardError(f"adapt() has {name}={brief(conversion)}, but needs a function there.")
    if not (callable(side) or is_session(side)):
        runner_for(side, "side in adapt()")  # This says what to give instead.
    return Adapted(side, before, after, isinstance(side, Loaded) or is_session(side))
