"""pandas' frames, series, indexes and extension arrays."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas

from ..arrays.libraries import Array, RowIndex, TableLibrary, expect, index_along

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
    if isinstance(column.dtype, pandas.PeriodDtype):
        return {"values": np.array([str(period) for period in column], object), "dtype": str(column.dtype)}
    return {"values": _column_values(column), "dtype": str(column.dtype)}


def _flat(values: Any) -> Any:
    expect(isinstance(values, np.ndarray) and values.ndim == 1, "a flat array as a column")
    return values


def _index(value: Any) -> Any:
    expect(isinstance(value, pandas.Index), "an index")
    return value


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


class PandasLibrary(TableLibrary):
    name = "pandas"
    types = (pandas.DataFrame, pandas.Series, pandas.Index, pandas.api.extensions.ExtensionArray)

    def is_frame(self, value: Any) -> bool:
        return isinstance(value, pandas.DataFrame)

    def to_plain(self, value: Any) -> Any:
        if not self.is_frame(value):
            return _column_values(value)
        names = list(value.columns)
        if len(set(names)) < len(names):
            names = [f"{name}#{position}" for position, name in enumerate(names)]
        return {name: _column_values(column) for name, (_, column) in zip(names, value.items(), strict=True)}

    def to_objects(self, frame: Any) -> Array:
        return np.asarray(frame.to_numpy(object))

    def columns(self, frame: Any) -> list[tuple[Hashable, Array]]:
        return [(name, column.to_numpy()) for name, column in frame.items()]

    def column_types(self, frame: Any) -> str:
        return str(dict(frame.dtypes))

    def row_labels(self, value: Any) -> Any | None:
        return value.index if isinstance(value, pandas.DataFrame | pandas.Series) else None

    def have_same_row_labels(self, one: Any, other: Any) -> bool:
        return bool(one.index.equals(other.index))

    def by_row_label(self, value: Any) -> dict[Hashable, Any] | None:
        if not (isinstance(value, pandas.Series) and value.index.is_unique):
            return None
        return dict(zip(value.index, _column_values(value), strict=True))

    def has_time_zone(self, column: Any) -> bool:
        return getattr(column.dtype, "tz", None) is not None

    def is_missing(self, item: Any) -> bool:
        return item is pandas.NA or item is pandas.NaT

    def to_numpy_scalar(self, item: Any) -> np.generic | None:
        has_nanoseconds = item is pandas.NaT or isinstance(item, pandas.Timestamp | pandas.Timedelta)
        return item.to_numpy() if has_nanoseconds else None

    def take_rows(self, value: Any, index: RowIndex, axis: int) -> Any:
        return index_along(value if self.row_labels(value) is None else value.iloc, index, axis)

    def join_rows(self, parts: Sequence[Any], axis: int, stack: bool) -> Any:
        if self.row_labels(parts[0]) is None:
            return list(parts)
        return pandas.DataFrame(parts) if stack else pandas.concat(parts, axis=axis)

    def with_values(self, value: Any, change: Callable[[Array], Array]) -> Any:
        if isinstance(value, pandas.Series) and isinstance(value.dtype, np.dtype):
            values = change(value.to_numpy())
            return pandas.Series(values, value.index, values.dtype, value.name)
        if not self.is_frame(value):
            return value
        frame = value.copy()
        for position, (_, column) in enumerate(value.items()):
            frame.isetitem(position, self.with_values(column, change).array)
        return frame

    def pack(self, value: Any) -> dict[str, Any]:
        if isinstance(value, pandas.DataFrame):
            columns = [_pack_column(column) for _, column in value.items()]
            return {"frame": columns, "index": value.index, "columns": value.columns}
        if isinstance(value, pandas.Series):
            return {"series": _pack_column(value), "index": value.index, "name": value.name}
        return _pack_index(value) if isinstance(value, pandas.Index) else {"array": _pack_column(value)}

    def unpacking_cost(self, parts: Mapping[str, Any]) -> int:
        """A range is free until it serves as a level, whose labels are all hashed."""
        levels = parts.get("levels", [])
        expect(type(levels) is list and type(parts.get("frame", [])) is list, "lists of levels and of columns")
        return sum(len(level) * _BYTES_PER_HASHED_LABEL for level in levels if hasattr(level, "step"))

    def unpack(self, parts: Mapping[str, Any]) -> Any:
        if "frame" in parts:
            rows = len(_index(parts["index"]))
            columns = {position: _series(column, rows) for position, column in enumerate(parts["frame"])}
            frame = pandas.DataFrame(columns, index=pandas.RangeIndex(rows))
            frame.index, frame.columns = parts["index"], _index(parts["columns"])
            return frame
        if "series" in parts:
            return _series(parts["series"], len(_index(parts["index"])), index=parts["index"], name=parts["name"])
        return _unpack_column(parts["array"]) if "array" in parts else _unpack_index(parts)


LIBRARY = PandasLibrary()
