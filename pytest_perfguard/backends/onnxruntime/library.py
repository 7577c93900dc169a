"""onnxruntime's own values, including the narrow types (such as bfloat16) that it cannot convert to or from numpy."""

import ctypes
import math
import re
from typing import Any

import ml_dtypes
import numpy as np
import onnxruntime

from ...arrays.libraries import Array, Library

_DTYPES = {
    "bfloat16": "bfloat16",
    "float8e4m3fn": "float8_e4m3fn",
    "float8e4m3fnuz": "float8_e4m3fnuz",
    "float8e5m2": "float8_e5m2",
    "float8e5m2fnuz": "float8_e5m2fnuz",
    "float8e8m0": "float8_e8m0fnu",
    "float4e2m1": "float4_e2m1fn",
    "int4": "int4",
    "uint4": "uint4",
    "int2": "int2",
    "uint2": "uint2",
}


def narrow_dtype(kind: str) -> str | None:
    """ml_dtypes' name for one of onnxruntime's types, such as ``tensor(bfloat16)``."""
    return _DTYPES.get(kind.removeprefix("tensor(").removesuffix(")"))


def is_narrow(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.type.__module__ == ml_dtypes.__name__


def _size_of(value: Any) -> int:
    """In bytes, for a narrow type. onnxruntime itself tells this only from 1.23 on."""
    bits = re.search(r"\d+", value.data_type())
    assert bits
    return (math.prod(value.shape()) * int(bits[0]) + 7) // 8


def to_ort_value(array: Any) -> Any:
    """The array as an ``OrtValue`` on the host."""
    if not is_narrow(array):
        return onnxruntime.OrtValue.ortvalue_from_numpy(array)
    import onnx

    tensor = onnx.numpy_helper.from_array(array)  # This packs types of less than a byte.
    value = onnxruntime.OrtValue.ortvalue_from_shape_and_type(list(array.shape), tensor.data_type)
    data = tensor.raw_data
    assert len(data) == _size_of(value)
    ctypes.memmove(value.data_ptr(), data, len(data))
    return value


def from_ort_value(value: Any) -> Any:
    """A value of a narrow type has to be on the host."""
    if not narrow_dtype(value.data_type()):
        return value.numpy()
    import onnx

    data = ctypes.string_at(value.data_ptr(), size) if (size := _size_of(value)) else b""
    return onnx.numpy_helper.to_array(
        onnx.TensorProto(dims=value.shape(), data_type=value.element_type(), raw_data=data)
    )


class OnnxruntimeLibrary(Library):
    name = "onnxruntime"

    def contents(self, value: Any) -> Array | None:
        return from_ort_value(value) if isinstance(value, onnxruntime.OrtValue) else None


LIBRARY = OnnxruntimeLibrary()
