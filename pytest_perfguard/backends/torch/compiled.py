"""See through compiled and traced torch objects. All use of the private attributes of torch.compile is here."""

import copyreg
import functools
import inspect
import io
import types
from typing import Any

import torch

from ...errors import NotCapturedError

_ORIGINAL = "_orig_mod"  # The wrapper that torch.compile returns holds the user's module under this name.


def uncompiled_path(path: str) -> str:
    """The dotted path that a submodule or a weight has without torch.compile."""
    return ".".join(part for part in path.split(".") if part != _ORIGINAL)


def _compiled(function: Any) -> bool:
    # functools.wraps copies the attributes to wrappers, so check the identity that dynamo records.
    return isinstance(function, types.FunctionType) and (
        vars(function).get("_torchdynamo_wrapper_id") == id(function)
        and "torch._dynamo" in function.__globals__.get("__name__", "")
        and "get_compiler_config" in vars(function)
    )


def _compile_again(function: Any) -> Any:
    """``torch.compile`` with the options that made ``function``."""
    try:
        context = inspect.getclosurevars(function).nonlocals["self"]
        backend = context.callback
        while hasattr(backend, "_torchdynamo_orig_backend"):
            backend = backend._torchdynamo_orig_backend
        if backend.compiler_name == "inductor":
            chosen = {"options": dict(backend.config) or None}
        else:
            named = backend.compiler_name in torch.compiler.list_backends(exclude_tags=())
            chosen = {"backend": backend.compiler_name if named else backend.compiler_fn, **backend.kwargs}
        return functools.partial(torch.compile, dynamic=backend.dynamic, fullgraph=context.fullgraph, **chosen)
    except (AttributeError, KeyError):
        raise NotCapturedError(f"torch {torch.__version__} hides the options of a compiled function") from None


def reduce_compiled(value: Any) -> tuple[Any, ...] | None:
    """How to pickle a compiled or traced object so that it is compiled again when it is loaded."""
    if _compiled(value):
        return _compile_again(value), (value._torchdynamo_orig_callable,)
    if isinstance(value, torch.jit.ScriptModule | torch.jit.ScriptFunction):
        return torch.jit.load, (io.BytesIO(value.save_to_buffer()),)
    if isinstance(value, torch.nn.Module):
        if type(value).__name__ == "OptimizedModule":
            return _compile_again(value.forward), (getattr(value, _ORIGINAL),)
        if compiled := getattr(value, "_compiled_call_impl", None):
            # After module.compile(), plain pickle drops this and the copy runs eagerly.
            state = {**value.__getstate__(), "_compiled_call_impl": compiled}
            return copyreg.__newobj__, (type(value),), state  # type: ignore[attr-defined]
    return None
