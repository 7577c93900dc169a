"""pandas' values as plain ones, which a bundle stores without pickle. They keep their index and their own dtypes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas

from ...arrays.libraries import expect

_BYTES_PER_HASHED_LABEL = 64  # This allows for the label and its slot in the hash table.
_MOST_BITS_IN_A_BOUND = 128  # The length of a range with longer bounds is a slow division.


def _column_values(column: Any) -> Any:
    """A column as a numpy array, masked where a nullable type has no value."""
    dtype = column.dtype
    if isinstance(dtype, np.dtype) and not dtype.hasobject:
        return np.asarray(column)
    if isinstance(dtype, pandas.DatetimeTZDtype):
        return pandas.DatetimeIndex(column).tz_convert(None).to_numpy()
    if isinstance(column, pandas.MultiIndex):
        return column.to_numpy()
    missing = np.asarray(pandas.isna(column))
    plain = getattr(dtype, "numpy_dtype", None)
    if plain is not None and plain.kind in "biuf":
        values = column.to_numpy(dtype=plain, na_value=plain.type(0))
        if plain.kind == "f":
            return np.where(missing, plain.type("nan"), values)
        return np.ma.MaskedArray(values, missing) if missing.any() else values
    values = np.asarray(column)
    return np.where(missing, None, values) if values.dtype.hasobject else values  # type: ignore[call-overload]


def _written_out(index: Any) -> Any:
    """A range that unpacking has to expand is stored in full, since a bundle may cost only so much for its size."""
    return pandas.Index(index.to_numpy(), name=index.name) if isinstance(index, pandas.RangeIndex) else index


def _pack_column(column: Any) -> dict[str, Any]:
    if isinstance(column.dtype, pandas.CategoricalDtype):
        values = pandas.Categorical(column)
        return {"codes": values.codes, "categories": values.categories, "ordered": bool(values.ordered)}
    if isinstance(column.dtype, np.dtype):
        return {"values": np.asarray(column), "dtype": None}
    if isinstance(column.dtype, pandas.ArrowDtype) and column.dtype.kind not in "biuf":
        return {"arrow": getattr(column, "array", column).__arrow_array__()}
    if isinstance(column.dtype, pandas.IntervalDtype):
        intervals = getattr(column, "array", column)
        return {
            "left": _written_out(intervals.left),
            "right": _written_out(intervals.right),
            "closed": intervals.closed,
        }
    if isinstance(column.dtype, pandas.PeriodDtype):
        return {"values": np.array([str(period) for period in column], object), "dtype": str(column.dtype)}
    return {"values": _column_values(column), "dtype": str(column.dtype)}


def _flat(values: Any) -> Any:
    expect(isinstance(values, np.ndarray) and values.ndim == 1, "a flat array as a column")
    return values


def _index(value: Any) -> Any:
    expect(isinstance(value, pandas.Index), "an index")
    return value


def _bounds(value: Any) -> Any:
    expect(not isinstance(value, pandas.RangeIndex | pandas.MultiIndex), "the bounds of intervals")
    return _index(value)


def _dtype_for(values: Any, name: Any) -> Any:
    expect(isinstance(name, str), "the name of a dtype")
    dtype = pandas.api.types.pandas_dtype(name)
    element = getattr(dtype, "subtype", dtype)
    expect(not isinstance(element, np.dtype) or element.itemsize <= values.itemsize, "a dtype as wide as its values")
    if values.dtype.hasobject:
        is_converted = dtype.kind in "biufc" or np.ma.isMaskedArray(values)
        holds_sequences = dtype.kind != "O" and any(map(pandas.api.types.is_list_like, values))
        expect(not (is_converted or holds_sequences), f"values of the dtype {name}")
    return dtype


def _unpack_column(parts: Mapping[str, Any]) -> Any:
    if "codes" in parts:
        return pandas.Categorical.from_codes(_flat(parts["codes"]), _index(parts["categories"]), parts["ordered"])
    if "closed" in parts:
        return pandas.arrays.IntervalArray.from_arrays(_bounds(parts["left"]), _bounds(parts["right"]), parts["closed"])
    if "arrow" in parts:
        return pandas.arrays.ArrowExtensionArray(parts["arrow"])
    values = _flat(parts["values"])
    if parts["dtype"] is None:
        return values
    dtype = _dtype_for(values, parts["dtype"])
    if isinstance(dtype, pandas.DatetimeTZDtype):
        return pandas.DatetimeIndex(values).tz_localize("UTC").tz_convert(dtype.tz).array
    return pandas.array(values.tolist() if np.ma.isMaskedArray(values) else values, dtype=dtype)


def _pack_index(index: Any) -> dict[str, Any]:
    if isinstance(index, pandas.MultiIndex):
        return {"levels": [_written_out(index.get_level_values(level)) for level in range(index.nlevels)]}
    if isinstance(index, pandas.RangeIndex):
        return {"range": (index.start, index.stop, index.step), "name": index.name}
    step = index.freqstr if isinstance(index, pandas.DatetimeIndex | pandas.TimedeltaIndex) else None
    return {"column": _pack_column(index), "name": index.name, "freq": step}


def _level(value: Any) -> Any:
    expect(not isinstance(value, pandas.MultiIndex), "a flat index as a level")
    return _index(value)


def _unpack_index(parts: Mapping[str, Any]) -> Any:
    if "levels" in parts:
        return pandas.MultiIndex.from_arrays([_level(each) for each in parts["levels"]])
    if "range" in parts:
        start, stop, step = parts["range"]
        expect(
            all(type(each) is int and each.bit_length() <= _MOST_BITS_IN_A_BOUND for each in (start, stop, step)),
            "a range's bounds",
        )
        return pandas.RangeIndex(start, stop, step, name=parts["name"])
    values = _unpack_column(parts["column"])
    index = pandas.Index(values, dtype=values.dtype, name=parts["name"], tupleize_cols=False)
    expect(parts["freq"] is None or isinstance(parts["freq"], str), "the name of a frequency")
    return type(index)(index, freq=parts["freq"]) if parts["freq"] else index


def _series(parts: Mapping[str, Any], rows: int, **more: Any) -> Any:
    values = _unpack_column(parts)
    expect(len(values) == rows, "a value for each row of the index")
    return pandas.Series(values, dtype=values.dtype, **more)


def pack(value: Any) -> dict[str, Any]:
    if isinstance(value, pandas.DataFrame):
        columns = [_pack_column(column) for _, column in value.items()]
        return {"frame": columns, "index": value.index, "columns": value.columns}
    if isinstance(value, pandas.Series):
        return {"series": _pack_column(value), "index": value.index, "name": value.name}
    return _pack_index(value) if isinstance(value, pandas.Index) else {"array": _pack_column(value)}


def unpacking_cost(parts: Mapping[str, Any]) -> int:
    """A range is free until it serves as a level, whose labels are all hashed."""
    levels = parts.get("levels", [])
    expect(type(levels) is list and type(parts.get("frame", [])) is list, "lists of levels and of columns")
    return sum(len(level) * _BYTES_PER_HASHED_LABEL for level in levels if hasattr(level, "step"))


def unpack(parts: Mapping[str, Any]) -> Any:
    if "frame" in parts:
        rows = len(_index(parts["index"]))
        columns = {position: _series(column, rows) for position, column in enumerate(parts["frame"])}
        frame = pandas.DataFrame(columns, index=pandas.RangeIndex(rows))
        frame.index, frame.columns = parts["index"], _index(parts["columns"])
        return frame
    if "series" in parts:
        return _series(parts["series"], len(_index(parts["index"])), index=parts["index"], name=parts["name"])
    return _unpack_column(parts["array"]) if "array" in parts else _unpack_index(parts)
