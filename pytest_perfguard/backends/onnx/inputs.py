"""The inputs that an ONNX model declares, and how a call's arguments bind to them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...arrays.libraries import sparse_library_of
from ...arrays.tables import frame_library_of, table_library_of
from ...arrays.to_numpy import to_host
from ...errors import PerfguardError
from ...wording import count, suggest
from .frames import FromFrame, as_matrix, by_column, names_for

_MATRIX_AXES = 2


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


class Feed(dict[str, Any]):
    """The inputs of one run, by name."""

    unpacking: Sequence[Callable[[], object]] = ()  # These have made some of them from a frame.


def _from_columns(inputs: Sequence[Input], frame: Any, columns: Mapping[str, Any]) -> dict[str, FromFrame]:
    specs = [spec for spec in inputs if spec.name in columns]
    wanted = {columns[spec.name]: spec.dtype for spec in specs}
    flat = {columns[spec.name] for spec in specs if len(spec.shape or ()) != _MATRIX_AXES}
    return dict(zip((spec.name for spec in specs), by_column(frame, wanted, flat), strict=True))


def _by_name(inputs: Sequence[Input], args: tuple[Any, ...]) -> dict[str, Any]:
    required, names = [spec for spec in inputs if spec.required], {spec.name for spec in inputs}
    if len(args) == 1 and isinstance(args[0], Mapping) and all(spec.dtype for spec in required):
        renamed = {key: name for name, key in names_for(names, args[0]).items()}
        return {renamed.get(key) or key: value for key, value in args[0].items()}
    if len(args) == 1 and (library := frame_library_of(args[0])):
        columns = names_for(names, library.columns(args[0]))
        if len(required) > 1 or (required and required[0].name in columns):
            return _from_columns(inputs, args[0], columns)
    if len(args) > len(inputs):
        raise PerfguardError(
            f"the ONNX model takes {count(len(inputs), 'input')} ({', '.join(spec.name for spec in inputs)}), "
            f"but got {count(len(args), 'argument')}. Pass one for each input."
        )
    return {spec.name: value for spec, value in zip(inputs, args, strict=False)}


def _checked(spec: Input, value: Any) -> Any:
    if library := table_library_of(value):
        value = library.for_a_model(value)
    value = value.take() if isinstance(value, FromFrame) else to_host(value)
    if sparse_library_of(value):
        raise PerfguardError(
            f"input {spec.name!r} is sparse, and an ONNX model takes dense arrays. To give this side its own, use "
            "adapt(side, before=lambda x: x.toarray())."
        )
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
            f"Dtypes are never cast: pass it with .astype({spec.dtype!r}), or give this side its own with "
            f"adapt(side, before=lambda x: x.astype({spec.dtype!r}))."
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


def bind_inputs(inputs: Sequence[Input], args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Feed:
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
    given |= {name: as_matrix(value, specs[name].dtype) for name, value in given.items() if frame_library_of(value)}
    feed = Feed((name, _checked(specs[name], value)) for name, value in given.items())
    feed.unpacking = [value.take for value in given.values() if isinstance(value, FromFrame)]
    return feed


def declared_axes(inputs: Sequence[Input], args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> set[tuple[int, int]]:
    """The axes of fixed length, each as the id of its argument and its number."""
    given = {**_by_name(inputs, args), **kwargs}
    return {
        (id(given[spec.name]), axis)
        for spec in inputs
        for axis, length in enumerate(spec.shape or ())
        if spec.name in given and isinstance(length, int)
    }
