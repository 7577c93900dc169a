"""Host values as tensors."""

from typing import Any

import numpy as np
import torch

from ...arrays.libraries import sparse_library_of
from ...errors import PerfguardError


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
    """The elements of its storage from its first to its last."""
    return int(1 + sum((length - 1) * step for length, step in zip(tensor.shape, tensor.stride(), strict=True)))


def name_of(dtype_or_layout: Any) -> str:
    return str(dtype_or_layout).removeprefix("torch.")
