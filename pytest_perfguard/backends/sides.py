"""What a check takes as a side, and the runner for each."""

import inspect
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import PerfguardError
from ..wording import brief
from .adapted import Adapted
from .base import Loaded, parts_of
from .models import is_estimator, is_onnx_source, is_session, is_torch_module
from .runners import Runner


@dataclass(frozen=True)
class Recorded:
    """What ``recorded`` returns. The check's host puts the recording itself in its place."""

    make: Callable[[], object]
    folder: Path | None


def runner_for(side: Any, role: str) -> Runner:
    if isinstance(side, Recorded):
        raise PerfguardError(
            f"recorded() can only be the reference of compare(), and here it is the {role}. An adapt() for the "
            "original goes inside the function that makes it."
        )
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


def recorded(make: Callable[[], object], path: str | os.PathLike[str] | None = None) -> Recorded:
    """A reference for ``compare`` whose answers come from a file, which ``pytest --perfguard-record`` writes.

    Args:
        make: A function of no arguments that returns the real side. It is called only while recording, so import
            the original's libraries inside it.
        path: A folder for this one recording. By default, that lies under ``__recordings__`` beside the test's file.

    Example:
        >>> import numpy as np
        >>> from pytest_perfguard import recorded
        >>> def load_original():
        ...     import scipy.special
        ...     return scipy.special.expit
        >>> def test_port(perfguard):
        ...     perfguard.compare(recorded(load_original), lambda x: 1 / (1 + np.exp(-x)), np.arange(5.0))
    """
    if isinstance(make, Adapted | Loaded) or is_torch_module(make) or not _takes_no_arguments(make):
        raise PerfguardError(
            f"recorded() needs a function of no arguments that returns the original, and got {brief(make, 40)}. "
            "Put `lambda:` before it."
        )
    if not (path is None or (isinstance(path, str | os.PathLike) and os.fspath(path))):
        raise PerfguardError(f"recorded() has path={brief(path)}, but needs the path of a folder there.")
    return Recorded(make, None if path is None else Path(path).expanduser().absolute())


def _takes_no_arguments(make: Any) -> bool:
    try:
        inspect.signature(make).bind()
    except TypeError:
        return False
    except ValueError:  # A compiled function may have no signature.
        return True
    return True
