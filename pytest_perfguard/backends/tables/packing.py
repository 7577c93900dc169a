"""Columns of polars and Arrow as plain values, which a bundle stores without pickle."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from ...arrays.libraries import expect
from ...errors import NotCapturedError
from .base import NarwhalsLibrary

_PLAIN_TYPES = (
    *(f"{kind}{bits}" for kind in ("Int", "UInt") for bits in (8, 16, 32, 64, 128)),
    *("Float16", "Float32", "Float64", "Boolean", "String", "Binary", "Categorical", "Date", "Time"),
)
_SETTINGS = {
    "Datetime": ("time_unit", "time_zone"),
    "Duration": ("time_unit",),
    "Decimal": ("precision", "scale"),
    "Enum": ("categories",),
    **dict.fromkeys(_PLAIN_TYPES, ()),
}
_TRIED_ROWS = 100  # These many show whether a type comes back as it was.
_BYTES_PER_SLOT = 16


def _described(dtype: Any, is_inner: bool = False) -> list[Any]:
    name = type(dtype).__name__
    if name == "Struct":
        return [name, {field.name: _described(field.dtype, True) for field in dtype.fields}]
    if name in ("List", "Array"):
        return [name, _described(dtype.inner, True), *([list(dtype.shape)] if name == "Array" else [])]
    if name not in _SETTINGS or (is_inner and getattr(dtype, "time_unit", None) == "ns"):
        raise NotCapturedError(f"a column of the type {dtype} has no plain form")
    return [name, *(getattr(dtype, setting) for setting in _SETTINGS[name] if hasattr(dtype, setting))]


def _dtype_from(description: Sequence[Any]) -> Any:
    name, *settings = description
    if name == "Struct":
        return nw.Struct({field: _dtype_from(inner) for field, inner in settings[0].items()})
    if name in ("List", "Array"):
        return getattr(nw, name)(_dtype_from(settings[0]), *map(tuple, settings[1:]))
    expect(name in _SETTINGS, "the type of a column")
    return getattr(nw, name)(*settings)


def _slots_for(dtype: Any) -> int:
    if isinstance(dtype, nw.Struct):
        return 1 + sum(_slots_for(field.dtype) for field in dtype.fields)
    return math.prod(map(abs, dtype.shape)) * _slots_for(dtype.inner) if isinstance(dtype, nw.Array) else 1


def _slots_without_data(rows: Sequence[Any], dtype: Any) -> int:
    """A null takes as much room as its type says, which may be any amount."""
    slots = len(rows) * _slots_for(dtype) if dtype.is_nested() else 0
    if isinstance(dtype, nw.Struct):
        present = [row for row in rows if isinstance(row, dict)]
        return slots + sum(
            _slots_without_data([row.get(each.name) for row in present], each.dtype) for each in dtype.fields
        )
    if isinstance(dtype, nw.List | nw.Array):
        items = list(itertools.chain.from_iterable(row for row in rows if isinstance(row, list)))
        return slots + _slots_without_data(items, dtype.inner)
    return 0


def cost_of_column(parts: Mapping[str, Any]) -> int:
    return _BYTES_PER_SLOT * _slots_without_data(parts["values"], _dtype_from(parts["type"])) if parts["type"] else 0


def unpack_column(library: NarwhalsLibrary, parts: Mapping[str, Any], like: Any) -> Any:
    """``like`` is an empty column of the library."""
    values, backend = parts["values"], library.series(like).implementation
    expect(isinstance(values, np.ndarray) and values.ndim == 1, "a flat array as a column")
    if parts["type"] is None:
        return nw.new_series("", [None] * len(values), backend=backend).to_native()
    dtype = _dtype_from(parts["type"])
    if values.dtype.hasobject:
        is_labels = isinstance(dtype, nw.Categorical | nw.Enum)
        series = nw.new_series("", values.tolist(), nw.String() if is_labels else dtype, backend=backend)
        return series.cast(dtype).to_native()
    expect(values.dtype.kind in "biufMm" and not dtype.is_nested(), "numbers or times as a column")
    nulls = np.ma.getmaskarray(values) if np.ma.is_masked(values) else None
    series = library.series(library.new_column(like, np.ma.getdata(values), nulls))
    if zone := getattr(dtype, "time_zone", None):
        series = series.dt.replace_time_zone("UTC").dt.convert_time_zone(zone)
    return series.to_native()


def _parts_of(library: NarwhalsLibrary, series: nw.Series[Any]) -> dict[str, Any]:
    column, dtype = series.to_native(), series.dtype
    if library.holds(column) in ("floats", "integers") or isinstance(dtype, nw.Date | nw.Datetime | nw.Duration):
        values, nulls = library.to_array(column), library.nulls(column)
        return {"type": _described(dtype), "values": values if nulls is None else np.ma.MaskedArray(values, nulls)}
    has_no_type = dtype == nw.Unknown and series.null_count() == len(series)
    return {"type": None if has_no_type else _described(dtype), "values": np.fromiter(series.to_list(), object)}


def pack_column(library: NarwhalsLibrary, column: Any, like: Any) -> dict[str, Any]:
    series = library.series(column)
    head = series.head(_TRIED_ROWS)
    try:
        is_whole = repr(library.to_list(unpack_column(library, _parts_of(library, head), like))) == repr(head.to_list())
    except Exception as error:
        raise NotCapturedError(f"a column of the type {series.dtype} has no plain form") from error
    if not is_whole:
        raise NotCapturedError(f"a column of the type {series.dtype} would change in its plain form")
    return _parts_of(library, series)
