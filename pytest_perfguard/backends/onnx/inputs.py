"""The inputs that an ONNX model declares, and how a call's arguments bind to them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...arrays.libraries import frame_library_of
from ...arrays.to_numpy import to_host
from ...errors import PerfguardError
from ...wording import count, suggest


class Input(NamedTuple):
    name: str
    dtype: str | None  # This is numpy's name, "str", or None if the input is not a tensor.
    shape: tuple[int | str | None, ...] | None
    required: bool = True


def _declared_input(info: Any, required: bool) -> Input:
    import onnx

    if not info.type.HasField("tensor_type"):
        return Input(info.name, None, None, required and not info.type.HasField("optional_type"))
    tensor = info.type.tensor_type
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name
    shape = tuple(dim.dim_value if dim.HasField("dim_value") else dim.dim_param or None for dim in tensor.shape.dim)
    return Input(info.name, "str" if dtype == "object" else dtype, shape, required)


def declared_inputs(graph: Any) -> list[Input]:
    weights = {tensor.name for tensor in graph.initializer}
    inputs = [_declared_input(info, info.name not in weights) for info in graph.input]
    return sorted(inputs, key=lambda spec: not spec.required)


def _by_name(inputs: Sequence[Input], args: tuple[Any, ...]) -> dict[str, Any]:
    required = [spec for spec in inputs if spec.required]
    if len(args) == 1 and isinstance(args[0], Mapping) and all(spec.dtype for spec in required):
        return dict(args[0])
    if len(args) == 1 and (library := frame_library_of(args[0])):
        columns = {str(name): column for name, column in library.columns(args[0])}
        if len(required) > 1 or (required and required[0].name in columns):
            return {
                spec.name: columns[spec.name].reshape((-1, 1) if len(spec.shape or ()) == 2 else -1)
                for spec in inputs
                if spec.name in columns
            }
    if len(args) > len(inputs):
        raise PerfguardError(
            f"the ONNX model takes {count(len(inputs), 'input')} ({', '.join(spec.name for spec in inputs)}), "
            f"but got {count(len(args), 'argument')}. Pass one for each input."
        )
    return {spec.name: value for spec, value in zip(inputs, args, strict=False)}


def _checked(spec: Input, value: Any) -> Any:
    value = to_host(value)
    if spec.dtype is None:
        return value
    array = np.asarray(value)
    if spec.dtype == "str" and array.dtype.kind in "OUT":
        array = array.astype(object)
    elif spec.dtype != "str" and not hasattr(value, "shape") and np.can_cast(array.dtype, spec.dtype, "same_kind"):
        array = np.asarray(value, spec.dtype)  # Python numbers have no width of their own.
    elif array.dtype.name != spec.dtype:
        raise PerfguardError(
            f"input {spec.name!r} is {array.dtype.name}, but the ONNX model takes {spec.dtype}. "
            f"Dtypes are never cast: pass it with .astype({spec.dtype!r})."
        )
    if spec.shape and (
        array.ndim != len(spec.shape)
        or any(isinstance(want, int) and want != got for want, got in zip(spec.shape, array.shape, strict=True))
    ):
        wanted = ", ".join(str("any" if length is None else length) for length in spec.shape)
        raise PerfguardError(
            f"input {spec.name!r} has shape {array.shape}, but the ONNX model takes ({wanted}). "
            "Reshape it, or export the model with that axis dynamic."
        )
    # onnxruntime would copy a strided array inside the clock, and misread a byte-swapped one.
    return np.asarray(array, array.dtype.newbyteorder("="), order="C")


def bind_inputs(inputs: Sequence[Input], args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """The feed for one run."""
    given, specs = _by_name(inputs, args), {spec.name: spec for spec in inputs}
    for name in kwargs:
        if name in given:
            raise PerfguardError(f"input {name!r} is given by position and by keyword. Drop one.")
    given.update(kwargs)
    for name in given:
        if name not in specs:
            raise PerfguardError(f"the ONNX model has no input named {name!r}. {suggest(name, specs)}")
    if missing := [spec.name for spec in inputs if spec.required and spec.name not in given]:
        raise PerfguardError(
            f"the ONNX model needs {', '.join(map(repr, missing))} too. "
            f"Pass its inputs ({', '.join(specs)}) in that order, or by name in kwargs={{...}}."
        )
    return {name: _checked(specs[name], value) for name, value in given.items()}


def declared_axes(inputs: Sequence[Input], args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> set[tuple[int, int]]:
    """The axes of fixed length, each as the id of its argument and its number."""
    given = {**_by_name(inputs, args), **kwargs}
    return {
        (id(given[spec.name]), axis)
        for spec in inputs
        for axis, length in enumerate(spec.shape or ())
        if spec.name in given and isinstance(length, int)
    }
