"""polars' frames and series."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import polars

from ...arrays.libraries import Array, RowIndex, expect
from ...arrays.tables import Columns
from .base import MOST_NAMED, NarwhalsLibrary, code_of
from .packing import cost_of_column, pack_column, unpack_column


def _type_code(dtype: str) -> str:
    names = {"str": "String", "bool": "Boolean"}
    return f"pl.{names.get(dtype) or dtype.capitalize().replace('Uint', 'UInt')}"


class PolarsLibrary(NarwhalsLibrary):
    name = "polars"
    types = (polars.DataFrame, polars.Series)

    def is_lazy(self, value: Any) -> bool:
        return isinstance(value, polars.LazyFrame)

    def is_frame(self, value: Any) -> bool:
        return isinstance(value, polars.DataFrame)

    def columns(self, frame: Any) -> Columns:
        return {column.name: column for column in frame.get_columns()}

    def items(self, lists: Any) -> tuple[Array, Any]:
        lists = lists.arr.to_list() if lists.dtype == polars.Array else lists
        lengths = lists.list.len().cast(polars.Int64).fill_null(-1)
        return lengths.to_numpy(), lists.filter(lengths > 0).explode()

    def size_of(self, value: Any) -> int:
        return int(value.estimated_size())

    def copy(self, value: Any) -> Any:
        """polars copies what it writes to. A clone also keeps the chunks and the flags that its speed depends on."""
        return value.clone()

    def frozen(self, host: Any) -> Any:
        """A column may be a view of a numpy array, and polars takes rows that are in order without a copy."""
        if self.is_frame(host):
            return host.with_columns(list(map(self.frozen, host.get_columns())))
        backwards = np.arange(len(host))[::-1]
        if len(host) == 1:
            return host.gather([0, 0]).gather([1, 0]).head(1)
        return host.gather(backwards).gather(backwards)

    def take_rows(self, value: Any, index: RowIndex, axis: int) -> Any:
        if axis:
            return value[:, index]
        if isinstance(index, int) and self.is_frame(value):
            return value.row(index, named=True)
        return value[index]

    def join_rows(self, parts: Sequence[Any], axis: int, stack: bool) -> Any:
        if stack or axis:
            return list(parts)
        frames = parts if self.is_frame(parts[0]) else [part.to_frame("") for part in parts]
        try:
            joined = polars.concat(frames, how="vertical_relaxed")  # A row may hold only a null, which has no type.
        except polars.exceptions.PolarsError:
            return list(parts)
        return joined if self.is_frame(parts[0]) else joined.to_series().alias(parts[0].name)

    def new_column(self, like: Any, values: Array, nulls: Array | None) -> Any:
        column = polars.Series(like.name, values)
        return column if nulls is None else column.set(polars.Series(nulls), None)

    def with_columns(self, frame: Any, columns: dict[int, Any]) -> Any:
        return frame.with_columns(list(columns.values()))

    def sorting_code(self, frame: Any, keys: Sequence[Hashable]) -> str:
        has_nulls = any(frame[key].null_count() for key in keys)
        names = (
            f"pl.col({code_of(key)}).cast(pl.String)" if frame.schema[key] == polars.Enum else code_of(key)
            for key in keys
        )
        return f"frame.sort({', '.join(names)}{', nulls_last=True' * has_nulls})"

    def casting_code(self, frame: Any, dtypes: Mapping[Hashable, str]) -> str:
        by_type = {frame.schema[name]: dtype for name, dtype in dtypes.items()}
        covers = all(dtypes.get(name) == by_type.get(own) for name, own in frame.schema.items())
        if len(dtypes) > MOST_NAMED and covers and all(own.is_numeric() for own in by_type):
            casts = (f"pl.{own}: {_type_code(dtype)}" for own, dtype in by_type.items())
        else:
            casts = (f"{code_of(name)}: {_type_code(dtype)}" for name, dtype in dtypes.items())
        return f"frame.cast({{{', '.join(casts)}}})"

    def pack(self, value: Any) -> dict[str, Any]:
        columns = value.get_columns() if self.is_frame(value) else [value]
        packed = {column.name: pack_column(self, column, polars.Series()) for column in columns}
        return {"columns": packed, "is_frame": self.is_frame(value)}

    def unpacking_cost(self, parts: Mapping[str, Any]) -> int:
        return sum(map(cost_of_column, parts["columns"].values()))

    def unpack(self, parts: Mapping[str, Any]) -> Any:
        columns = [unpack_column(self, each, polars.Series()).alias(name) for name, each in parts["columns"].items()]
        expect(len(set(map(len, columns))) <= 1, "columns of one length")
        return polars.DataFrame(columns) if parts["is_frame"] else columns[0]


LIBRARY = PolarsLibrary()
