"""pandas' frames, series, indexes and extension arrays."""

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


class PandasLibrary(Library):
    name = "pandas"
    types = (pandas.DataFrame, pandas.Series, pandas.Index, pandas.api.extensions.ExtensionArray)


LIBRARY = PandasLibrary()
