"""Run a torch module under ``no_grad``, and leave it as it was."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from ...arrays.changes import Change
from ...arrays.copies import snapshot
from ...arrays.fingerprints import fingerprint
from ...arrays.libraries import sparse_library_of
from ...arrays.nested import leaves
from ...arrays.to_numpy import leaf_to_host
from ..runners import Binder, Call, OwnChanges, Runner, Setup, WantedOutputs, convert_arrays, picking, with_transfers
from .compiled import uncompiled_path
from .devices import able_to_hold
from .surroundings import surroundings
from .tensors import moved, to_tensor
from .widening import copy_of, loose_tensors, widened_copy


def _tensors(module: Any) -> Iterator[Any]:
    return itertools.chain(module.parameters(), module.buffers())


def on_device(value: Any, device: Any) -> Any:
    return moved(value if isinstance(value, torch.Tensor) else to_tensor(leaf_to_host(value)), device)


def if_sparse(value: Any, device: Any) -> Any:
    """Put a sparse array on the device, and leave anything else to the module."""
    return on_device(value, device) if isinstance(value, torch.Tensor) or sparse_library_of(value) else value


def device_of(module: Any) -> Any:
    return next((tensor.device for tensor in _tensors(module)), None)


def running_device(module: Any, wanted: Any) -> Any:
    """A module on the second GPU stays there, and gets its inputs there. So does one that is partly on the CPU."""
    own = [tensor.device for tensor in _tensors(module)]
    if wanted is None:
        return next((each for each in own if each.type != "cpu"), next(iter(own), None))
    return next((each for each in own if each.type == wanted.type), wanted)


def _has_to_move(module: Any, device: Any) -> bool:
    are_there = [tensor.device.type == device.type for tensor in _tensors(module)] if device is not None else []
    return not all(are_there) and (device.type == "cpu" or not any(are_there))


def _is_placed(inputs: Any, device: Any) -> bool:
    """If the user has put a tensor on the device, the others are on the CPU on purpose, as the lengths of rows are."""
    tensors = (leaf for leaf in leaves(inputs) if isinstance(leaf, torch.Tensor))
    return device is not None and device.type != "cpu" and any(each.device.type == device.type for each in tensors)


def _attributes(module: Any) -> list[Any]:
    """The module's modes, settings, hooks and loose tensors."""
    return [
        (type(part), name, id(leaf) if callable(leaf) else fingerprint(leaf))
        for part in module.modules()
        for name, value in vars(part).items()
        if name not in ("_parameters", "_buffers", "_modules")
        for leaf in leaves(value)
    ]


def stamp(module: Any) -> object:
    """A value that changes with modes, attributes and weights, but not with a write through ``.data``."""
    versions = [(id(weight), 0 if weight.is_inference() else weight._version) for weight in module.parameters()]
    return _attributes(module), versions, fingerprint(list(module.buffers()))


def state_of(module: Any) -> object:
    """A thorough ``stamp``, which reads every weight and what the module's code reads outside the module."""
    return _attributes(module), fingerprint(list(_tensors(module))), surroundings(map(type, module.modules()))


def randomness(module: Any) -> str | None:
    is_training = any(part.training for part in module.modules())
    return "the module is in training mode: call .eval()" if is_training else None


def _has_changed(buffer: torch.Tensor, before: torch.Tensor) -> bool:
    """NaN equals NaN here: a buffer that no call wrote to may be a read-only map, where a write would crash."""
    if torch.equal(buffer, before):
        return False
    return buffer.shape != before.shape or not ((buffer == before) | (buffer.isnan() & before.isnan())).all()


def _is_written(buffer: Any, before: Any) -> bool:
    return bool(buffer.layout == torch.strided and not buffer.is_meta and _has_changed(buffer, before))


def _is_another_kind(buffer: Any, before: Any) -> bool:
    return buffer is None or before is None or (buffer.dtype, buffer.device) != (before.dtype, before.device)


def _start_from(value: Any, buffer: Any, device: Any) -> Any:
    """A module that was widened gets it in its own width."""
    if value is None:
        return None
    tensor = on_device(value, buffer.device if buffer is not None else device).clone()
    return tensor.to(torch.promote_types(tensor.dtype, buffer.dtype)) if buffer is not None else tensor


@contextlib.contextmanager
def inference(module: Any, start: Mapping[str, Any] | None = None) -> Iterator[OwnChanges]:
    """Give what tells how the buffers have changed so far. They are restored afterwards.

    Those that ``start`` names are replaced by its values meanwhile.
    """
    # BatchNorm in training mode writes to its buffers even under no_grad. named_buffers leaves out those that are None.
    own = {
        uncompiled_path(f"{path}.{name}".lstrip(".")): (part, name, buffer)
        for path, part in module.named_modules()
        for name, buffer in part._buffers.items()
        if not torch.nn.parameter.is_lazy(buffer)
    }
    replaced = {path: own[path] for path in start or () if path in own}
    for path, (part, name, buffer) in replaced.items():
        setattr(part, name, first := _start_from((start or {})[path], buffer, device_of(module)))
        own[path] = part, name, first
    saved = {path: (*place, None if place[2] is None else place[2].clone()) for path, place in own.items()}

    def changes(is_over: bool) -> dict[str, Change | None]:
        found: dict[str, Change | None] = {}
        for path, (part, name, buffer, before) in list(saved.items()):
            now, change = getattr(part, name), None
            if now is None and before is None:
                continue
            if _is_another_kind(now, before) or _is_written(now, before):
                change = Change(*snapshot((before, now)))
            elif is_over and now is buffer:
                del saved[path]  # It need not be read again.
            found[path] = change
        return found

    with torch.no_grad():
        try:
            yield changes
        finally:
            for part, name, buffer, before in saved.values():
                if getattr(part, name) is not buffer:
                    setattr(part, name, buffer)
                if buffer is not None and _is_written(buffer, before):
                    buffer.resize_as_(before).copy_(before)
            for part, name, buffer in replaced.values():
                setattr(part, name, buffer)


def dtype_misuse(module: Any, inputs: Any, error: Exception) -> str | None:
    """Ask this only after an error, since a module may well cast its own inputs."""
    weights = {tensor.dtype for tensor in _tensors(module) if tensor.is_floating_point()}
    if not weights or not isinstance(error, RuntimeError) or "type" not in str(error).lower():
        return None
    for leaf in leaves(inputs):
        if isinstance(leaf, torch.Tensor) and leaf.is_floating_point() and leaf.dtype not in weights:
            given, wanted = (str(dtype).removeprefix("torch.") for dtype in (leaf.dtype, min(weights, key=str)))
            return (
                f"an input is {given}, but the module's weights are {wanted}. "
                f"Dtypes are never cast: pass it with .astype({wanted!r})."
            )
    return None


class ModuleRunner(Runner):
    """Runs a module on ``device``, through a copy if it lives elsewhere; by default, where it lives."""

    requires = ("torch",)
    is_a_model = True

    def __init__(self, model: Any, device: Any = None, outputs: WantedOutputs = None) -> None:
        super().__init__(model)
        self._device = running_device(model, device)
        self._outputs, self._running = outputs, model
        self.on_device = self._device is not None and self._device.type != "cpu"
        self.backend_name = "torch-cuda" if self.on_device and self._device.type == "cuda" else "torch"

    def open(self, setup: Setup) -> Binder:
        module, device = self.model, self._device
        if _has_to_move(module, device):
            module = copy_of(module, lambda tensor: tensor.to(device)).to(device)
        self._running, called = module, self._callable(module)

        def asarray(value: Any) -> Any:
            return on_device(value, device)

        def unless_tensor(value: Any) -> Any:
            return value if isinstance(value, torch.Tensor) else asarray(value)

        def bind(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Call:
            if setup.transfers and self.on_device:
                fn = with_transfers(called, asarray, leaf_to_host)
                args, kwargs = convert_arrays(leaf_to_host, (args, kwargs))
            else:
                fn, convert = called, unless_tensor if _is_placed((args, kwargs), device) else asarray
                args, kwargs = convert_arrays(convert, (args, kwargs), lambda value: if_sparse(value, device))
            return picking(Call(fn, args, kwargs, scope=lambda: inference(module, setup.buffers)), self._outputs)

        return bind

    def widened(self) -> Runner:
        return ModuleRunner(widened_copy(self.model), able_to_hold(torch.float64, self._device), self._outputs)

    def weights(self) -> list[Any]:
        return [*_tensors(self.model), *loose_tensors(self.model)]

    def declares_narrow_floats(self) -> bool:
        return any(each.is_floating_point() and each.dtype != torch.float64 for each in self.model.parameters())

    def parameters(self) -> Mapping[str, Any]:
        return {uncompiled_path(name): weight for name, weight in self._running.named_parameters()}

    def own_array(self) -> object:
        return torch.zeros(1, device=self._device)

    def stamp(self) -> object:
        return stamp(self.model) if _has_to_move(self.model, self._device) else None

    def own_state(self) -> object:
        return stamp(self.model)

    def explain(self, error: Exception, call: Call) -> str | None:
        return dtype_misuse(self.model, (call.args, call.kwargs), error)

    def randomness(self) -> str | None:
        return randomness(self.model)
