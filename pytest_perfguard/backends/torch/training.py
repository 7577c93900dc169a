"""What torch's modules and optimisers hold, when they are arguments that a call may change."""

import contextlib
import copyreg
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from ...arrays.weights import refuse_if_too_large
from ...errors import PerfguardError
from .compiled import uncompiled_path

__tracebackhide__ = True


def _weights_of(optimiser: Any) -> list[Any]:
    return [weight for group in optimiser.param_groups for weight in group["params"]]


def gradient_of(tensor: Any) -> Any | None:
    return tensor.grad if tensor.is_leaf else None  # torch warns if any other tensor is asked.


def _with_gradients(weights: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """A gradient of None counts as zeros, which take no memory here."""
    for name, weight in weights.items():
        yield name, weight
        if (gradient := gradient_of(weight)) is not None:
            yield f"{name}.grad", gradient
        elif weight.requires_grad:
            yield f"{name}.grad", torch.zeros((), dtype=weight.dtype, device="cpu").expand(weight.shape)


def _by_name(named: Iterator[tuple[str, Any]]) -> dict[str, Any]:
    return {uncompiled_path(name): each for name, each in named if not torch.nn.parameter.is_lazy(each)}


def tensors_of(value: Any, known: Mapping[int, str]) -> dict[str, Any]:
    if isinstance(value, torch.nn.Module):
        return {**dict(_with_gradients(_by_name(value.named_parameters()))), **_by_name(value.named_buffers())}
    weights = _weights_of(value)
    uses = Counter(known.get(id(weight)) for weight in weights)
    found = dict(_with_gradients({f"params[{at}]": each for at, each in enumerate(weights) if id(each) not in known}))
    for at, weight in enumerate(weights):
        label = name if (name := known.get(id(weight))) and uses[name] == 1 else at
        state = value.state.get(weight, {}).items()
        found.update((f"state[{label}].{key}", each) for key, each in state if isinstance(each, torch.Tensor))
    return found


def settings_of(value: Any) -> dict[str, Any]:
    """An optimiser's switches are left out, since they choose its kernels, and each release of torch adds some."""
    if isinstance(value, torch.nn.Module):
        return {"training": value.training}
    groups = value.param_groups if isinstance(value, torch.optim.Optimizer) else []
    settings = ((f"param_groups[{at}].{key}", each) for at, group in enumerate(groups) for key, each in group.items())
    return {name: each for name, each in settings if type(each) in (int, float, tuple)}


def replace_floats(models: Sequence[Any], change: Callable[[Any], Any]) -> None:
    """Each tensor stays the same object, so that an optimiser still finds its parameters."""
    held = (each for model in models for each in tensors_of(model, {}).items())
    # Fused optimisers demand that their count of steps is float32.
    tensors = {id(tensor): tensor for name, tensor in held if not name.endswith("].step")}
    refuse_if_too_large(sum(tensor.numel() for tensor in tensors.values()))
    for tensor in tensors.values():
        if tensor.layout == torch.strided and (tensor.is_floating_point() or tensor.is_complex()) and tensor.numel():
            tensor.data = change(tensor.detach())


def _attributes(optimiser: Any) -> dict[str, Any]:
    """torch's own copy keeps three of them. A scheduler's wrapper around ``step`` is bound to the original."""
    return {name: value for name, value in vars(optimiser).items() if name != "step"}


def complete_copy(original: Any, clone: Any, deep_copy: Callable[[Any], Any]) -> None:
    if isinstance(original, torch.optim.Optimizer):
        vars(clone).update(deep_copy(_attributes(original)))
    elif isinstance(original, torch.nn.Parameter) and original.grad is not None:
        clone.grad = deep_copy(original.grad.detach())


def reduce_for_training(value: Any) -> tuple[Any, ...] | None:
    """Pickle what ``complete_copy`` adds."""
    if isinstance(value, torch.optim.Optimizer):
        return copyreg.__newobj__, (type(value),), _attributes(value)  # type: ignore[attr-defined]
    if type(value) in (torch.nn.Parameter, torch.Tensor) and (gradient := gradient_of(value)) is not None:
        return *value.__reduce_ex__(2)[:2], gradient.detach(), None, None, torch.Tensor.grad.__set__
    return None


@contextlib.contextmanager
def refusing_stray_steps(models: Sequence[Any]) -> Iterator[None]:
    modules = [model for model in models if isinstance(model, torch.nn.Module)]
    own = {id(weight) for module in modules for weight in module.parameters()}

    def before_step(optimiser: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        weights, has_closure = _weights_of(optimiser), any(map(callable, [*args, *kwargs.values()]))
        if not has_closure and own.isdisjoint(map(id, weights)) and all(each.grad is None for each in weights):
            raise PerfguardError(
                "an optimiser takes a step, but none of its parameters has a gradient. Each side works on a copy of "
                "its arguments, so pass both the model and its optimiser as arguments."
            )

    with contextlib.ExitStack() as stack:
        if len(modules) in (0, len(models)):  # A model that comes with its optimiser needs no hook.
            stack.callback(register_optimizer_step_pre_hook(before_step).remove)
        yield
