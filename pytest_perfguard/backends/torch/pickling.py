"""Pickle compiled and traced torch objects. All use of dynamo's private attributes is here."""

import copyreg
import functools
import inspect
import io
import types
from collections.abc import Callable
from operator import methodcaller
from typing import Any

import torch

from ...errors import NotCapturedError
from .tensors import span_of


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


class _Made:
    """Unpickles as ``function(argument)``."""

    def __init__(self, function: Callable[[Any], Any], argument: object) -> None:
        self._reduced = function, (argument,)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced


def _reduce_tensor(value: Any) -> tuple[Any, ...] | None:
    """As the bytes of a numpy array. torch's own form holds an address, so equal tensors would differ in it."""
    if (
        value.layout != torch.strided
        or value.is_nested
        or value.is_quantized
        or value.is_meta
        or not value.numel()
        or vars(value)
    ):
        return None
    tensor = value.detach().resolve_conj().resolve_neg()
    if span_of(tensor) > 2 * tensor.numel():  # a view would bring its gaps along
        tensor = tensor.clone()
    data = tensor.as_strided((span_of(tensor),), (1,)).cpu().view(torch.uint8).numpy()
    steps = (
        methodcaller("to", value.device, copy=True),  # aligned as torch's own memory is
        methodcaller("view", tensor.dtype),
        methodcaller("as_strided", tuple(tensor.shape), tensor.stride()),
        methodcaller("detach"),
    )
    made = functools.reduce(lambda so_far, step: _Made(step, so_far), steps, _Made(torch.from_numpy, data))
    return (
        methodcaller("requires_grad_", value.requires_grad),
        (made,),
    )


def reduce_torch_object(value: Any) -> tuple[Any, ...] | None:
    if _compiled(value):
        return _compile_again(value), (value._torchdynamo_orig_callable,)
    if isinstance(value, torch.jit.ScriptModule | torch.jit.ScriptFunction):
        return torch.jit.load, (io.BytesIO(value.save_to_buffer()),)
    if isinstance(value, torch.nn.Module):
        if type(value).__name__ == "OptimizedModule":
            return _compile_again(value.forward), (value._orig_mod,)
        if compiled := getattr(value, "_compiled_call_impl", None):
            # After module.compile(), plain pickle drops this and the copy runs eagerly.
            state = {**value.__getstate__(), "_compiled_call_impl": compiled}
            return copyreg.__newobj__, (type(value),), state  # type: ignore[attr-defined]
    return _reduce_tensor(value) if type(value) is torch.Tensor else None
