"""Show each operation of torch code. No hook is set on a module. All use of the dispatcher's private API is here."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils.weak import WeakIdKeyDictionary

from ...arrays.fingerprints import fingerprint
from ...arrays.libraries import Array
from ...arrays.nested import leaves, map_leaves
from ...arrays.to_numpy import leaf_to_host
from ...arrays.tracing import Place, Step, Watcher
from ...own_code import frames_of_the_call, source_line
from ..triton import watching_launches
from .compiled import uncompiled_path
from .excerpt import Operation, Source
from .tensors import to_tensor

# They read a shape and no values.
_SHAPE_READERS = frozenset(
    [f"{kind}_like" for kind in ("zeros", "ones", "full")] + [f"new_{kind}" for kind in ("zeros", "ones", "full")]
)


def _is_plain(value: object) -> bool:
    if not isinstance(value, torch.Tensor) or type(value) not in (torch.Tensor, torch.nn.Parameter):
        return False
    tensor: Any = value
    return tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_meta)


def _view_of(tensor: Any) -> tuple[object, ...]:
    return tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype


def _read(tensor: Any) -> Array:
    array: Array = leaf_to_host(tensor)
    return array


@dataclass
class _Memory:
    """What is known about one storage. Tensors cannot be told by identity, as TorchScript keeps none."""

    views: dict[tuple[Any, ...], int] = field(default_factory=dict)  # Each view maps to the step that gave it.
    writes: list[int] = field(default_factory=list)
    last_write: Place | None = None
    is_fixed: bool = False  # True for weights, and for memory that nothing has written to yet.
    is_blank: bool = False  # True for the second of these.
    owner: Any = None  # This module holds the memory.

    def sources(self, tensor: Any) -> list[int]:
        step = self.views.get(_view_of(tensor))
        if step is None:
            return self.writes[:] or list(self.views.values())[:1]
        return [step, *(write for write in self.writes if write > step)]


class _Watching(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, watcher: Watcher, model: object) -> None:
        super().__init__()
        self._watcher = watcher
        self._memory = WeakIdKeyDictionary()
        self._paths: dict[int, tuple[Any, str]] = {}
        if isinstance(model, torch.nn.Module):
            self._learn(model)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Skipping dynamo would import it, which takes seconds.

    def _learn(self, root: Any) -> None:
        for path, module in root.named_modules():
            self._paths.setdefault(id(module), (module, uncompiled_path(path)))
            for tensor in filter(_is_plain, (*module.parameters(recurse=False), *module.buffers(recurse=False))):
                self._memory.setdefault(tensor.untyped_storage(), _Memory(is_fixed=True, owner=module))

    def _place(self, operation: str, tensors: Sequence[Any]) -> Place:
        frames = list(frames_of_the_call())
        methods = (frame for frame in frames if frame.f_code.co_varnames[:1] == ("self",))
        modules = [each for frame in methods if isinstance(each := frame.f_locals.get("self"), torch.nn.Module)]
        if unknown := [module for module in modules if id(module) not in self._paths]:
            if len(unknown) == len(modules):
                self._learn(unknown[-1])
            # A module that is made during the call has no path.
            modules = [module for module in modules if id(module) in self._paths]
        module, source = next(iter(modules), None), source_line(frames, ("torch", "triton", "array_api_compat"))
        # A script has no frames, but its weights tell which module is running.
        if isinstance(module, torch.jit.ScriptModule):
            known = (self._memory.get(tensor.untyped_storage()) for tensor in tensors)
            module = next((each.owner for each in known if each and each.owner is not None), None)
        if module is None:
            return Place(operation, source=source)
        kind = module.original_name if isinstance(module, torch.jit.ScriptModule) else type(module).__name__
        return Place(operation, self._paths[id(module)][1], kind, source, takes_bias=hasattr(module, "bias"))

    def _sources(self, tensor: Any, place: Place) -> list[int]:
        storage = tensor.untyped_storage()
        if storage not in self._memory:
            is_fixed = isinstance(tensor, torch.nn.Parameter) or tensor.numel() <= 1
            self._memory[storage] = memory = _Memory(is_fixed=is_fixed)
            if not is_fixed:
                step = Step(place, (), functools.partial(_read, tensor), is_given=True)
                memory.views[_view_of(tensor)] = self._watcher(step).number
        sources: list[int] = self._memory[storage].sources(tensor)
        return sources

    def _show(self, tensor: Any, step: Step, is_written: bool) -> Any:
        number, replacement = self._watcher(step)
        if replacement is not None:
            value = to_tensor(replacement).to(tensor.device, tensor.dtype)
            if is_written:
                tensor.copy_(value)
            elif value.shape != tensor.shape:
                tensor = value.clone()
            elif 0 in tensor.stride():
                tensor = value.contiguous().clone()
            else:  # Later views rely on the tensor's strides.
                tensor = tensor.new_empty_strided(tensor.shape, tensor.stride()).copy_(value)
        memory = self._memory.setdefault(tensor.untyped_storage(), _Memory())
        memory.views[_view_of(tensor)], memory.is_fixed, memory.is_blank = number, False, False
        if is_written:
            memory.writes.append(number)
            memory.last_write = step.place
        return tensor

    def show_what_views_wrote(self) -> None:
        """After a write through a view, the whole tensor has a value that no step has shown. It may be the output."""
        for storage, memory in list(self._memory.items()):
            if memory.last_write and (first := next(iter(memory.views.items())))[1] < memory.writes[-1]:
                offset, shape, strides, dtype = first[0]
                whole = torch.empty(0, dtype=dtype, device=storage.device).set_(storage, offset, shape, strides)
                step = Step(memory.last_write, memory.sources(whole), functools.partial(_read, whole))
                self._show(whole, step, is_written=True)

    def show_launch(self, name: str, arguments: Sequence[Any], launch: Callable[[], object]) -> object:
        """Show what a kernel from outside torch has written. Blank memory may have held those values by chance."""
        with _disable_current_modes():
            tensors = list({id(each): each for each in leaves(arguments) if _is_plain(each) and each.numel()}.values())
            place, before = self._place(name, tensors), list(map(fingerprint, tensors))
            sources = list(dict.fromkeys(number for each in tensors for number in self._sources(each, place)))
            are_blank = [self._memory[each.untyped_storage()].is_blank for each in tensors]
            result = launch()
            for tensor, was, is_blank in zip(tensors, before, are_blank, strict=True):
                if is_blank or fingerprint(tensor) != was:
                    self._show(tensor, Step(place, sources, functools.partial(_read, tensor)), is_written=True)
        return result

    def __torch_dispatch__(
        self, function: Any, _: object, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs, name = kwargs or {}, function.overloadpacket.__name__
        tensors = [] if name in _SHAPE_READERS else list(filter(_is_plain, leaves((args, kwargs))))
        place = self._place(name.strip("_").removeprefix("native_").removesuffix("_for_cpu"), tensors)
        by_tensor = {id(tensor): self._sources(tensor, place) for tensor in tensors}
        sources = list(dict.fromkeys(number for numbers in by_tensor.values() for number in numbers))
        result = function(*args, **kwargs)
        is_mutable = function._schema.is_mutable
        outputs = list(leaves(result))
        if is_mutable and not any(map(_is_plain, outputs)):  # Some kernels fill an argument and return nothing.
            named = {**dict(zip((each.name for each in function._schema.arguments), args, strict=False)), **kwargs}
            written = (each.name for each in function._schema.arguments if each.alias_info and each.alias_info.is_write)
            outputs = list(leaves([named.get(each) for each in written]))

        def recipe(position: int) -> Operation:
            def stand_in(leaf: Any) -> Any:
                numbers = by_tensor.get(id(leaf)) if isinstance(leaf, torch.Tensor) else None
                return Source(numbers[-1]) if numbers else leaf

            own_args, own_kwargs = map_leaves(stand_in, (tuple(args), dict(kwargs)))
            return Operation(function, own_args, own_kwargs, None if isinstance(result, torch.Tensor) else position)

        shown = {}
        for position, tensor in enumerate(outputs):
            if not _is_plain(tensor):
                continue
            if "empty" in name:
                self._memory.setdefault(tensor.untyped_storage(), _Memory(is_fixed=True, is_blank=True))
            is_written = is_mutable and id(tensor) in by_tensor
            is_fixed = getattr(self._memory.get(tensor.untyped_storage()), "is_fixed", False)
            if tensor.numel() and (is_written or not is_fixed):
                step = Step(place, sources, functools.partial(_read, tensor), functools.partial(recipe, position))
                shown[id(tensor)] = self._show(tensor, step, is_written)
        return map_leaves(lambda leaf: shown.get(id(leaf), leaf), result)


@contextlib.contextmanager
def watching(watcher: Watcher, model: object) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if "torch._dynamo" in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        stack.enter_context(torch.jit.optimized_execution(False))
        with _Watching(watcher, model) as mode, watching_launches(mode.show_launch):
            yield
        mode.show_what_views_wrote()
