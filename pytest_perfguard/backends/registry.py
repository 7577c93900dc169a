"""The backend behind each name. A library is imported only once its backend is asked for."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, cast

from ..caches import cached
from ..errors import PerfguardError
from ..log import logger
from ..wording import error_line
from .names import BUILT_IN, added_backends, backend_list, expand_cuda
from .telemetry import decline_telemetry

if TYPE_CHECKING:
    from .base import Backend

__tracebackhide__ = True


def _class_of(name: str) -> Callable[..., object] | str:
    """The backend's class or its engine's, or the reason why there is none."""
    if name in added_backends():
        return cast(type, added_backends()[name].load())
    if name not in BUILT_IN:
        return "the package that adds this backend is not installed"
    built_in = BUILT_IN[name]
    decline_telemetry(built_in.library)
    try:
        import_module(built_in.library)
    except ModuleNotFoundError as error:
        if error.name != built_in.library:
            raise
        return f"{built_in.library} is not installed: pip install {built_in.requirement}"
    return cast(type, getattr(import_module(f".{built_in.module}", __package__), built_in.class_name))


@cached()
def _create(name: str) -> Backend | str:
    from .base import Backend
    from .engine import Engine, EngineBackend

    try:
        if isinstance(kind := _class_of(name), str):
            return kind
        backend = EngineBackend(kind) if isinstance(kind, type) and issubclass(kind, Engine) else kind()
        if not isinstance(backend, Backend):
            return "its entry point must name a subclass of pytest_perfguard.Backend or pytest_perfguard.Engine"
        backend.name = name
        return backend.unavailable() or backend
    except Exception as error:  # A broken install raises anything, and that is the real reason.
        logger.debug("backend %s is unavailable", name, exc_info=True)
        return error_line(error)


def why_unavailable(name: str) -> str | None:
    backend = _create(name)
    return backend if isinstance(backend, str) else None


def get_backend(name: str) -> Backend:
    """The backend of this name, for use without the ``perfguard_backend`` fixture.

    Args:
        name: ``numpy``, ``torch``, ``onnxruntime``, ``jax``, ``cupy``, ``torch-cuda``, ``onnxruntime-cuda``,
            ``openvino``, ``torch-compile``, or one that another package adds.

    Raises:
        PerfguardError: if it cannot run here, with the reason.

    Example:
        >>> import numpy as np
        >>> from pytest_perfguard import get_backend
        >>> get_backend("numpy").load(np.negative)(np.ones(2))
        array([-1., -1.])
    """
    names = expand_cuda(backend_list([name], "in get_backend()"))
    if len(names) > 1:
        raise PerfguardError(f"get_backend() takes one name, and {name!r} stands for {', '.join(names)}. Give one.")
    backend = _create(names[0])
    if isinstance(backend, str):
        raise PerfguardError(f"backend {names[0]} is unavailable: {backend}")
    return backend
