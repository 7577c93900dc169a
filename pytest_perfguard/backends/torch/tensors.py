"""Make tensors from host values, and pickle them."""

import functools
from collections.abc import Callable
from operator import methodcaller
from typing import Any

import numpy as np
import torch

from ...arrays.libraries import sparse_library_of
from ...errors import PerfguardError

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
