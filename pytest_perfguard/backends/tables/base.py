"""What the libraries of tables have in common."""

import json
import sys
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from ...arrays.libraries import Array
from ...arrays.tables import Columns, Holds, TableLibrary, library_of_table

MOST_NAMED = 4  # A line of advice with more columns picks them by their type, if it can.
_PIECE = 2**17
_LABELS = (nw.Categorical, nw.Enum)
_EXACT = (nw.String, *_LABELS, nw.Date, nw.Datetime, nw.Duration, nw.Time, nw.Binary, nw.Decimal)
_NOT_IN_NUMPY = (*_LABELS, nw.Int128, nw.UInt128, nw.Decimal, nw.List, nw.Array, nw.Struct)


def code_of(name: Hashable) -> str:
    return json.dumps(name, ensure_ascii=False) if isinstance(name, str) else repr(name)


def by_name(columns: Iterable[tuple[Hashable, Any]]) -> Columns:
    """If a name comes twice, each gets its position too."""
    found = dict(columns := list(columns))
    if len(found) == len(columns):
        return found
    return {f"{name}#{position}": column for position, (name, column) in enumerate(columns)}


def _holds(dtype: nw.dtypes.DType) -> Holds:
    if dtype.is_float():
        return "floats"
    if dtype.is_nested():
        return "fields" if isinstance(dtype, nw.Struct) else "lists"
    if dtype.is_integer() or dtype == nw.Boolean:
        return "exact" if isinstance(dtype, _NOT_IN_NUMPY) else "integers"
    return "exact" if isinstance(dtype, _EXACT) else "objects"


def _nan_for_null(series: nw.Series[Any]) -> Array:
    """Filling numpy's own memory piece by piece is twice as fast as one conversion."""
    values = np.empty(len(series), series.head(0).to_numpy().dtype)
    for start in range(0, len(series), _PIECE):
        values[start : start + _PIECE] = series[start : start + _PIECE].fill_null(np.nan).to_numpy()
    return values


def _plain(array: Any) -> Any:
    """Give one of Arrow's arrays without categories, and with one type for all kinds of string."""
    array = array.dictionary_decode() if hasattr(array, "dictionary") else array
    return array.cast("large_string") if str(array.type) in ("string", "string_view") else array


class NarwhalsLibrary(TableLibrary):
    def series(self, column: Any) -> nw.Series[Any]:
        series: nw.Series[Any] = nw.from_native(column, series_only=True)
        return series

    @abstractmethod
    def new_column(self, like: Any, values: Array, nulls: Array | None) -> Any:
        """A column with the type of ``values``, and all else as in ``like``."""

    @abstractmethod
    def with_columns(self, frame: Any, columns: dict[int, Any]) -> Any:
        """A new frame, with other columns at these positions."""

    def dtype_name(self, value: Any) -> str:
        if self.is_frame(value):
            return ""
        dtype = self.series(value).dtype
        if isinstance(dtype, nw.Datetime):
            return f"datetime64[{', '.join(filter(None, [dtype.time_unit, dtype.time_zone]))}]"
        if isinstance(dtype, nw.Duration):
            return f"timedelta64[{dtype.time_unit}]"
        names = {"Boolean": "bool", "String": "str", "Categorical": "category", "Enum": "category"}
        return names.get(name := type(dtype).__name__, name.lower())

    def holds(self, column: Any) -> Holds:
        return _holds(self.series(column).dtype)

    def has_time_zone(self, column: Any) -> bool:
        return getattr(self.series(column).dtype, "time_zone", None) is not None

    def nulls(self, column: Any) -> Array | None:
        series = self.series(column)
        return series.is_null().to_numpy() if series.null_count() else None

    def to_list(self, column: Any) -> list[Any]:
        return self.series(column).to_list()

    def to_array(self, column: Any) -> Array:
        series = self.series(column)
        dtype = series.dtype
        if dtype.is_float():
            return _nan_for_null(series) if self.tells_null_from_nan and series.null_count() else series.to_numpy()
        nulls = self.nulls(column)
        if nulls is not None and _holds(dtype) == "integers":  # They would come out as floats.
            series = series.fill_null(False if dtype == nw.Boolean else 0)
        if getattr(dtype, "time_zone", None):
            series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        values = np.fromiter(series.to_list(), object) if isinstance(dtype, _NOT_IN_NUMPY) else series.to_numpy()
        return values if nulls is None else np.ma.MaskedArray(values, nulls)

    def fields(self, column: Any) -> Columns:
        series = self.series(column)
        dtype = series.dtype
        assert isinstance(dtype, nw.Struct)
        return {each.name: self.without_index(series.struct.field(each.name).to_native()) for each in dtype.fields}

    def are_identical(self, column: Any, other: Any) -> bool:
        library = library_of_table(other)
        assert isinstance(library, NarwhalsLibrary)
        one, other = self.series(column), library.series(other)
        if library is self:
            return one.dtype == other.dtype and bool(one.to_native().equals(other.to_native()))
        if "pyarrow" not in sys.modules:
            return False
        # Arrow compares without making an object of each value.
        try:
            return bool(_plain(one.to_arrow()).equals(_plain(other.to_arrow())))
        except (TypeError, ValueError, NotImplementedError):  # narwhals judges a column of objects by its first values.
            return False

    def ranks(self, column: Any) -> Array:
        series = self.series(column)
        if isinstance(series.dtype, (*_LABELS, nw.Boolean)):
            series = series.cast(nw.String)
        ranks = series.rank("dense").to_numpy().astype(float)
        return np.where(np.isnan(ranks), np.inf, ranks)

    def _column_with_values(self, column: Any, change: Callable[[Array], Array]) -> Any:
        if self.holds(column) not in ("floats", "integers"):
            return column
        data = np.ma.getdata(self.to_array(column))
        nulls = self.nulls(column)
        if nulls is not None and data.dtype.kind != "f":  # The filling must not widen the range of the values.
            data = np.where(nulls, data[nulls.argmin()], data)
        return column if (changed := change(data)) is data else self.new_column(column, changed, nulls)

    def with_values(self, value: Any, change: Callable[[Array], Array]) -> Any:
        if not self.is_frame(value):
            return self._column_with_values(value, change)
        columns = (
            (at, each, self._column_with_values(each, change)) for at, each in enumerate(self.columns(value).values())
        )
        changed = {at: new for at, old, new in columns if new is not old}
        return self.with_columns(value, changed) if changed else value
