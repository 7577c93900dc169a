"""Run torch code in float64."""

import contextlib
import copy
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from ...arrays.nested import leaves, map_leaves
from ...arrays.weights import refuse_if_too_large
from .devices import able_to_hold

_WIDE = (torch.float64, torch.complex128)
_IN_PLACE_OPERATORS = frozenset({"__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__", "__ipow__"})


def _is_narrow(value: object) -> bool:
    is_float = isinstance(value, torch.Tensor) and (value.is_floating_point() or value.is_complex())
    return is_float and getattr(value, "dtype", None) not in _WIDE


def _wide(value: Any) -> Any:
    return value.to(_WIDE[value.is_complex()]) if _is_narrow(value) else value


def loose_tensors(module: Any) -> list[Any]:
    """The tensors that are plain attributes, and neither parameters nor buffers."""
    return [value for part in module.modules() for value in vars(part).values() if isinstance(value, torch.Tensor)]


def copy_of(module: Any, change: Callable[[Any], Any]) -> Any:
    """Hooks such as weight_norm's keep computed tensors, which deepcopy refuses. These go through ``change``."""
    return copy.deepcopy(module, {id(tensor): change(tensor.detach()).clone() for tensor in loose_tensors(module)})


def widened_copy(module: Any) -> Any:
    def within_reach(tensor: Any) -> Any:
        return tensor.to(able_to_hold(torch.float64, tensor.device))

    refuse_if_too_large(sum(weight.numel() for weight in module.parameters()))
    clone = copy_of(module, lambda tensor: _wide(within_reach(tensor)))
    is_within_reach = all(able_to_hold(torch.float64, each.device) == each.device for each in clone.parameters())
    return (clone if is_within_reach else clone.cpu()).double()


def _is_input(tensor: torch.Tensor) -> bool:
    """Inputs are in float64 by now, or else they are ids."""
    return tensor.dtype in (*_WIDE, torch.int64, torch.int32)


def _wide_dtype(value: object) -> object:
    return torch.float64 if value is torch.float32 else value


class _Promoting(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Widen a captured weight where it meets an input, and keep float64 where code asks for float32 to be accurate."""

    def __init__(self, on_weight: Callable[[Any], None]) -> None:
        super().__init__()
        self._on_weight = on_weight

    def __torch_function__(
        self, function: Callable[..., Any], _: object, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        writes = name in _IN_PLACE_OPERATORS or (name.endswith("_") and not name.endswith("__")) or "out" in kwargs
        tensors = [leaf for leaf in leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        if writes or function in (torch.autograd.grad, torch.autograd.backward, torch.Tensor.view):
            return function(*args, **kwargs)
        if any(map(_is_narrow, tensors)) and any(map(_is_input, tensors)):
            for weight in filter(_is_narrow, tensors):
                self._on_weight(weight)
            args, kwargs = map_leaves(_wide, (args, kwargs))
        if any(tensor.dtype in _WIDE for tensor in tensors):
            args, kwargs = list(map(_wide_dtype, args)), {key: _wide_dtype(value) for key, value in kwargs.items()}
            function = torch.Tensor.double if function is torch.Tensor.float else function
        return function(*args, **kwargs)


@contextlib.contextmanager
def in_float64(on_weight: Callable[[Any], None]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float64)
        if "torch._dynamo" in sys.modules:  # compiling again would take long, and use up the function's recompiles
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        stack.enter_context(_Promoting(on_weight))
        yield
