"""torch's tensors, global settings and compiled objects."""

import contextlib
import functools
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from ...arrays.libraries import (
    Array,
    Filler,
    Library,
    Meter,
    Profiler,
    RowIndex,
    Span,
    expect,
    library_named,
    with_threads,
)
from ...arrays.to_numpy import leaf_to_host
from ...arrays.tracing import Watcher
from ...errors import NotCapturedError, PerfguardError
from . import devices, training
from .compiled import reduce_compiled
from .gradients import TorchDifferentiator
from .junk import filling_new_memory, junk_switch
from .profiling import cpu_peak, operator_seconds
from .settings import current_settings, tf32_hint, using_settings, without_tf32
from .tensors import (
    cloned,
    copied_as_it_lies,
    copies_in_one_block,
    is_narrow_float,
    is_plain,
    misalignment,
    moved,
    name_of,
    reduce_tensor,
    span_of,
    to_tensor,
)
from .tracing import watching
from .widening import in_float64

_MOST_OFFSET = 2**12  # A stranger's bundle must not ask for much memory in this way.
_DENSE_LAYOUTS = ("strided", "_mkldnn")
_SPARSE_LAYOUTS = {"sparse_csr": "to_sparse_csr", "sparse_csc": "to_sparse_csc"}
_COMMON_DTYPES = frozenset({torch.float32, torch.float64, torch.int64, torch.bool})  # numpy has these as they are.


def _sparse_to_host(tensor: Any) -> Any:
    coo = tensor.to_sparse_coo().coalesce()
    indices, values = coo.indices().numpy(), coo.values()
    if coo.dense_dim():
        inner = np.indices(values.shape).reshape(values.ndim, -1)
        indices = np.concatenate([indices[:, inner[0]], inner[1:]])
    if values.is_floating_point() and values.element_size() < torch.float32.itemsize:
        values = values.float()  # scipy.sparse has no narrower float.
    arrays = values.reshape(-1).numpy(), tuple(indices)
    parts = {"format": "coo", "kind": "array", "shape": tuple(coo.shape), "arrays": arrays}
    return library_named("scipy.sparse").unpack(parts)


def _filled_on_cpu(size: int, byte: int) -> object:
    tensor = torch.empty(size, dtype=torch.uint8, device="cpu")
    tensor.numpy().fill(byte)  # torch would wake its threads for this.
    return tensor


def _filled_on(device: Any, size: int, byte: int) -> object:
    return torch.full((size,), byte, dtype=torch.uint8, device=device)


@contextlib.contextmanager
def _not_training(module: torch.nn.Module) -> Iterator[None]:
    # Not eval(), which a module may override to change its weights.
    training = [part for part in module.modules() if part.training]
    try:
        for part in training:
            part.training = False
        yield
    finally:
        for part in training:
            part.training = True


class TorchLibrary(Library):
    name = "torch"
    types = (torch.Tensor,)
    layouts = ("fortran", "strided", "contiguous")
    shows_weights = True

    def to_host(self, value: Any) -> Any:
        if value.is_meta:
            raise PerfguardError("a meta tensor holds no values to compare. Run the model on a real device.")
        if value.dtype in _COMMON_DTYPES and value.layout == torch.strided and not value.is_nested:
            return value.numpy(force=True)
        tensor = value.detach().cpu()
        if tensor.is_nested:
            return [self.to_host(part) for part in tensor.unbind()]
        if tensor.is_quantized:
            tensor = tensor.dequantize()
        elif tensor.is_mkldnn:
            tensor = tensor.to_dense()
        elif tensor.layout != torch.strided:
            return _sparse_to_host(tensor)
        tensor = tensor.resolve_conj().resolve_neg()
        if is_narrow_float(name := name_of(tensor.dtype)):
            import ml_dtypes

            bits = tensor.view(torch.int16 if tensor.element_size() == 2 else torch.int8)
            return bits.numpy().view(getattr(ml_dtypes, name))
        return (tensor.to(torch.complex64) if name == "complex32" else tensor).numpy(force=True)

    def pack(self, value: Any) -> dict[str, Any]:
        if value.is_nested or value.is_quantized or value.is_meta:
            raise NotCapturedError("a nested, quantised or meta tensor has no plain form")
        return {
            "host": self.to_host(moved(value.detach(), "cpu")),
            **({"offset": offset} if (offset := misalignment(value)) else {}),
            "device": str(value.device),
            "dtype": name_of(value.dtype),
            "layout": name_of(value.layout),
            "requires_grad": value.requires_grad,
        }

    def unpacking_cost(self, parts: Mapping[str, Any]) -> int:
        """A compressed layout has a pointer for each row or column."""
        if parts["layout"] not in _SPARSE_LAYOUTS:
            return 0
        *batch, rows, columns = parts["host"].shape
        lines = rows if parts["layout"] == "sparse_csr" else columns
        return int(torch.int64.itemsize * math.prod(max(length, 1) for length in batch) * (lines + 1))

    def cheaper_parts(self, parts: Mapping[str, Any]) -> Mapping[str, Any]:
        return {**parts, "layout": "sparse_coo"}

    def unpack(self, parts: Mapping[str, Any]) -> Any:
        devices.require(parts["device"])
        host, dtype = parts["host"], getattr(torch, parts["dtype"])
        is_as_packed = isinstance(host, np.ndarray) if parts["layout"] in _DENSE_LAYOUTS else host.format == "coo"
        expect(is_as_packed and dtype.itemsize <= host.dtype.itemsize, "a host value of the tensor's layout and dtype")
        expect(0 <= (offset := parts.get("offset", 0)) < _MOST_OFFSET, "a small offset")
        tensor = copied_as_it_lies(to_tensor(host), lambda line: line.to(parts["device"], dtype), offset).detach()
        if parts["layout"] in _SPARSE_LAYOUTS:
            tensor = getattr(tensor, _SPARSE_LAYOUTS[parts["layout"]])()
        return tensor.requires_grad_(parts["requires_grad"])

    def copy(self, value: Any) -> Any:
        clone = cloned(value.detach()).detach()
        if type(value) is torch.nn.Parameter:
            clone = torch.nn.Parameter(clone, value.requires_grad)
        elif value.requires_grad:
            clone.requires_grad_()
        if (gradient := training.gradient_of(value)) is not None:
            clone.grad = gradient.detach().clone()
        return clone

    def copies_in_one_block(self, values: Sequence[Any], offsets: Sequence[int]) -> list[Any]:
        if not all(is_plain(each) and each.device == values[0].device for each in values):
            return super().copies_in_one_block(values, offsets)
        return copies_in_one_block(values, offsets)

    def complete_copy(self, original: Any, clone: Any, deep_copy: Callable[[Any], Any]) -> None:
        training.complete_copy(original, clone, deep_copy)

    def is_model(self, value: Any) -> bool:
        return isinstance(value, torch.nn.Module | torch.optim.Optimizer)

    def arrays_of(self, value: Any, known: Mapping[int, str]) -> dict[str, Any]:
        return training.tensors_of(value, known)

    def settings_of(self, value: Any) -> dict[str, Any]:
        return training.settings_of(value)

    def replace_floats(self, models: Sequence[Any], change: Callable[[Array], Array]) -> None:
        training.replace_floats(list(filter(self.is_model, models)), lambda tensor: self.with_values(tensor, change))

    def refusing_stray_steps(self, models: Sequence[Any]) -> contextlib.AbstractContextManager[object]:
        return training.refusing_stray_steps(models)

    def random_state(self) -> dict[str, Array]:
        return devices.random_states()

    def set_random_state(self, state: Mapping[str, Array]) -> None:
        devices.set_random_states(state)

    def take_rows(self, value: Any, index: RowIndex, axis: int) -> Any:
        if value.layout == torch.strided:
            return super().take_rows(value, index, axis)
        positions = torch.arange(value.shape[axis], device=value.device)[index]
        rows = value.to_sparse_coo().index_select(axis, positions.reshape(-1))
        return rows.select(axis, 0) if isinstance(index, int) else rows.to_sparse(layout=value.layout)

    def contiguous(self, value: Any) -> Any:
        if value.layout != torch.strided or value.is_nested or value.is_contiguous():
            return value
        return value.detach().contiguous().requires_grad_(value.requires_grad)

    def evaluation_mode(self, model: Any) -> contextlib.AbstractContextManager[object] | None:
        return _not_training(model) if isinstance(model, torch.nn.Module) else None

    def is_resizable(self, value: Any) -> bool:
        return not (value.is_nested or value.is_mkldnn)

    def dtype_name(self, value: Any) -> str:
        return name_of(value.dtype)

    def state_of(self, value: Any) -> object | None:
        if isinstance(value, torch.optim.Optimizer):
            gradients = [training.gradient_of(weight) for group in value.param_groups for weight in group["params"]]
            return [value.param_groups, list(value.state.values()), gradients]
        if not isinstance(value, torch.nn.Module):
            return None
        weights = [(weight, weight.grad) for weight in value.parameters()]
        return [weights, list(value.buffers()), [part.training for part in value.modules()]]

    def with_values(self, value: Any, change: Callable[[Array], Array]) -> Any:
        if not is_plain(value):
            return value
        before = self.pack(value)["host"]
        if (host := change(before)) is before:
            return value
        source = to_tensor(host)
        device = devices.able_to_hold(source.dtype, value.device)
        return moved(source, device).requires_grad_(value.requires_grad)

    def has_no_reversed_arrays(self, error: Exception) -> bool:
        return "negative strides are not currently supported" in str(error)

    def in_float64(self, on_weight: Callable[[Any], None]) -> contextlib.AbstractContextManager[object]:
        return in_float64(on_weight)

    def differentiator(self) -> TorchDifferentiator:
        return TorchDifferentiator(lambda value: to_tensor(leaf_to_host(value)))

    def watching(self, watcher: Watcher, model: object) -> contextlib.AbstractContextManager[object]:
        return watching(watcher, model)

    def operator_profiler(self) -> Profiler:
        return operator_seconds

    def span_of(self, value: Any) -> Span:
        try:
            storage, start = value.untyped_storage(), value.data_ptr()
            size = span_of(value) * value.element_size() if start and value.numel() else 0
        except RuntimeError:  # A sparse or nested tensor is no single block of memory.
            return Span.of_object(value)
        # A storage over memory that is not torch's own, as from_numpy makes it, cannot be resized.
        return Span(storage, start, start + size, frees_it=storage.resizable())

    def fillers(self) -> list[Filler]:
        on_cpu = [Filler(_filled_on_cpu)] if junk_switch() is None else []
        on_devices = (
            Filler(functools.partial(_filled_on, each), devices.cached_bytes(each)) for each in devices.in_use()
        )
        return [*on_cpu, *on_devices]

    def filling_new_memory(self) -> contextlib.AbstractContextManager[int | None]:
        return filling_new_memory()

    def is_generator(self, value: Any) -> bool:
        return isinstance(value, torch.Generator)

    def is_on_host(self, value: Any) -> bool:
        return value.device.type in ("cpu", "meta")

    def synchronizers(self, values: Sequence[Any]) -> dict[str, Callable[[], object]]:
        return devices.synchronizers(
            [*devices.in_use(), *(each.device for each in values if not self.is_on_host(each))]
        )

    def unmetered(self, functions: Collection[tuple[str, int, str]]) -> str | None:
        if any(file == torch.cuda.graphs.__file__ and name == "replay" for file, _, name in functions):
            return "a CUDA graph"  # It got its memory when it was captured.
        return next((each.type for each in devices.in_use() if each.type != "cuda"), None)

    def limit_threads(self, threads: int) -> contextlib.AbstractContextManager[object]:
        return with_threads(torch.set_num_threads, threads, afterwards=torch.get_num_threads())

    def memory_meters(self) -> list[Meter]:
        return [cpu_peak, devices.cuda_peak] if torch.cuda.is_initialized() else [cpu_peak]

    def settings(self) -> dict[str, Any]:
        return current_settings()

    def use_settings(self, settings: Mapping[str, Any]) -> contextlib.AbstractContextManager[object]:
        return using_settings(settings)

    def devices(self) -> list[str]:
        if not torch.cuda.is_initialized():
            return []
        return [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]

    def precision_hint(self) -> str | None:
        return tf32_hint() if torch.cuda.is_initialized() else None

    def full_precision(self) -> contextlib.AbstractContextManager[object]:
        return without_tf32()

    def reduce(self, value: Any) -> tuple[Any, ...] | None:
        # An enum such as SDPBackend names a module that knows it by another name.
        if isinstance(value, type) and vars(torch._C).get(value.__qualname__) == value:
            return getattr, (torch._C, value.__qualname__)
        if type(value) is torch.cuda.Stream:
            return torch.cuda.Stream, (value.device, value.priority)
        if isinstance(value, torch.nn.Module) and torch.nn.utils.parametrize.is_parametrized(value):
            # It refuses plain pickle, which could not store the class that torch has made for it.
            return object.__new__, (type(value),), vars(value)
        if reduced := training.reduce_for_training(value):
            return reduced
        return reduce_tensor(value) if type(value) is torch.Tensor else reduce_compiled(value)


LIBRARY = TorchLibrary()
