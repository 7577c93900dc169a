"""pandas' frames, series, indexes and extension arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas

from .libraries import Library


def column_values(column: Any) -> Any:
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


def columns_of(frame: Any) -> dict[Any, Any]:
    names = list(frame.columns)
    if len(set(names)) < len(names):
        names = [f"{name}#{position}" for position, name in enumerate(names)]
    return {name: column_values(column) for name, (_, column) in zip(names, frame.items(), strict=True)}


def _pack_column(column: Any) -> dict[str, Any]:
    if isinstance(column.dtype, pandas.CategoricalDtype):
        values = pandas.Categorical(column)
        return {"codes": values.codes, "categories": values.categories, "ordered": bool(values.ordered)}
    if isinstance(column.dtype, np.dtype):
        return {"values": np.asarray(column), "dtype": None}
    if isinstance(column.dtype, pandas.PeriodDtype):
        return {"values": np.array([str(period) for period in column], object), "dtype": str(column.dtype)}
    return {"values": column_values(column), "dtype": str(column.dtype)}


def _unpack_column(parts: Mapping[str, Any]) -> Any:
    if "codes" in parts:
        return pandas.Categorical.from_codes(parts["codes"], parts["categories"], parts["ordered"])
    values = parts["values"]
    if parts["dtype"] is None:
        return values
    dtype = pandas.api.types.pandas_dtype(parts["dtype"])
    if isinstance(dtype, pandas.DatetimeTZDtype):
        return pandas.DatetimeIndex(values).tz_localize("UTC").tz_convert(dtype.tz).array
    return pandas.array(values.tolist() if np.ma.isMaskedArray(values) else values, dtype=dtype)


def _pack_index(index: Any) -> dict[str, Any]:
    if isinstance(index, pandas.MultiIndex):
        return {"levels": [index.get_level_values(level) for level in range(index.nlevels)]}
    if isinstance(index, pandas.RangeIndex):
        return {"range": (index.start, index.stop, index.step), "name": index.name}
    step = index.freqstr if isinstance(index, pandas.DatetimeIndex | pandas.TimedeltaIndex) else None
    return {"column": _pack_column(index), "name": index.name, "freq": step}


def _unpack_index(parts: Mapping[str, Any]) -> Any:
    if "levels" in parts:
        return pandas.MultiIndex.from_arrays(parts["levels"])
    if "range" in parts:
        return pandas.RangeIndex(*parts["range"], name=parts["name"])
    values = _unpack_column(parts["column"])
    index = pandas.Index(values, dtype=values.dtype, name=parts["name"], tupleize_cols=False)
    return type(index)(index, freq=parts["freq"]) if parts["freq"] else index


def _series(parts: Mapping[str, Any], **more: Any) -> Any:
    values = _unpack_column(parts)
    return pandas.Series(values, dtype=values.dtype, **more)


class PandasLibrary(Library):
    name = "pandas"
    types = (pandas.DataFrame, pandas.Series, pandas.Index, pandas.api.extensions.ExtensionArray)

    def pack(self, value: Any) -> dict[str, Any]:
        if isinstance(value, pandas.DataFrame):
            columns = [_pack_column(column) for _, column in value.items()]
            return {"frame": columns, "index": value.index, "columns": value.columns}
        if isinstance(value, pandas.Series):
            return {"series": _pack_column(value), "index": value.index, "name": value.name}
        return _pack_index(value) if isinstance(value, pandas.Index) else {"array": _pack_column(value)}

    def unpack(self, parts: Mapping[str, Any]) -> Any:
        if "frame" in parts:
            frame = pandas.DataFrame(dict(enumerate(map(_series, parts["frame"]))), index=range(len(parts["index"])))
            frame.index, frame.columns = parts["index"], parts["columns"]
            return frame
        if "series" in parts:
            return _series(parts["series"], index=parts["index"], name=parts["name"])
        return _unpack_column(parts["array"]) if "array" in parts else _unpack_index(parts)


LIBRARY = PandasLibrary()
