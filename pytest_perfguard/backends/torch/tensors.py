"""Make tensors from host values, and pickle them."""

import functools
from collections.abc import Callable, Sequence
from operator import methodcaller
from typing import Any

import numpy as np
import torch

from ...arrays.libraries import sparse_library_of
from ...errors import PerfguardError

_ALIGNMENT = 64  # No vector load needs an address that is a multiple of more bytes than this.
_MOST_SPAN_PER_ELEMENT = 2  # A view that is mostly gaps is packed before it is pickled.


def is_narrow_float(name: str) -> bool:
    return name.startswith(("bfloat", "float8"))


def to_tensor(value: Any) -> Any:
    """A CPU tensor with the value's dtype, which shares its memory where torch allows."""
    if sparse := sparse_library_of(value):
        coordinates, values = sparse.entries(value)
        return torch.sparse_coo_tensor(coordinates, to_tensor(values), value.shape, check_invariants=True)
    array = np.asarray(value)
    if np.ma.is_masked(value):
        raise PerfguardError("torch has no masked arrays, and would drop the mask. Pass x.filled(...) instead.")
    if not (array.flags.writeable and array.dtype.isnative) or any(
        stride < 0 or stride % array.itemsize for stride in array.strides
    ):
        array = np.array(array, array.dtype.newbyteorder("="))
    if is_narrow_float(array.dtype.name):
        return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))
    return torch.from_numpy(array)


def span_of(tensor: Any) -> int:
    """The number of elements in the storage from the tensor's first element to its last."""
    return int(1 + sum((length - 1) * step for length, step in zip(tensor.shape, tensor.stride(), strict=True)))


def is_plain(tensor: Any) -> bool:
    return bool(tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_quantized))


def misalignment(tensor: Any) -> int:
    """The number of elements by which a view, such as ``x[1:]``, starts after an aligned address of its storage."""
    return int(tensor.storage_offset() % max(_ALIGNMENT // tensor.element_size(), 1)) if is_plain(tensor) else 0


def copied_as_it_lies(tensor: Any, copy: Callable[[Any], Any], skipped: int | None = None) -> Any:
    """``clone`` and ``to`` pack a view and align it, and both change speed and bugs. ``copy`` gets a flat tensor."""
    skipped = misalignment(tensor) if skipped is None else skipped
    if not (is_plain(tensor) and tensor.numel()) or (not skipped and tensor.is_contiguous()):
        return copy(tensor)
    line = tensor.as_strided((span_of(tensor),), (1,))
    line = copy(torch.cat([line.new_zeros(skipped), line]) if skipped else line)
    return line.as_strided(tensor.shape, tensor.stride(), skipped)


def cloned(tensor: Any) -> Any:
    """Only from pinned memory does a copy to a GPU overlap with other work, and ``clone`` gives up the pin."""
    is_pinned = is_plain(tensor) and tensor.is_pinned()
    return copied_as_it_lies(tensor, lambda line: line.clone().pin_memory() if is_pinned else line.clone())


def moved(tensor: Any, device: Any) -> Any:
    is_there = device is None or tensor.device == torch.device(device)
    return tensor if is_there else copied_as_it_lies(tensor, lambda line: line.to(device))


def copies_in_one_block(tensors: Sequence[Any], offsets: Sequence[int]) -> list[Any]:
    size = max(offset + span_of(each) * each.element_size() for each, offset in zip(tensors, offsets, strict=True))
    block, copies = torch.empty(size, dtype=torch.uint8, device=tensors[0].device).untyped_storage(), []
    for tensor, offset in zip(tensors, offsets, strict=True):
        source, start = tensor.detach(), offset // tensor.element_size()
        line = source.new_empty(0).set_(block, start, (span_of(source),), (1,))
        line.copy_(source.as_strided(line.shape, (1,)))
        clone = source.new_empty(0).set_(block, start, source.shape, source.stride())
        copies.append(clone.requires_grad_(tensor.requires_grad))
    return copies


def name_of(dtype_or_layout: Any) -> str:
    return str(dtype_or_layout).removeprefix("torch.")


class _Made:
    """Unpickles as ``function(argument)``."""

    def __init__(self, function: Callable[[Any], Any], argument: object) -> None:
        self._reduced = function, (argument,)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced


def reduce_tensor(value: Any) -> tuple[Any, ...] | None:
    """Pickle a tensor as plain bytes. torch's own form holds an address, so equal tensors would differ in it."""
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
    if span_of(tensor) > _MOST_SPAN_PER_ELEMENT * tensor.numel():
        tensor = tensor.clone()
    data = tensor.as_strided((span_of(tensor),), (1,)).cpu().view(torch.uint8).numpy()
    steps = (
        methodcaller("to", value.device, copy=True),  # The copy is aligned as torch's own memory is.
        methodcaller("view", tensor.dtype),
        methodcaller("as_strided", tuple(tensor.shape), tensor.stride()),
        methodcaller("detach"),
    )
    made = functools.reduce(lambda so_far, step: _Made(step, so_far), steps, _Made(torch.from_numpy, data))
    return methodcaller("requires_grad_", value.requires_grad), (made,)
