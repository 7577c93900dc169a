"""pandas' frames, series, indexes and extension arrays."""

import copy
import itertools
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas

from ...arrays.libraries import Array, RowIndex, index_along
from ...arrays.tables import Columns, Holds, library_of_table
from . import pandas_packing
from .base import MOST_NAMED, NarwhalsLibrary, by_name, code_of

_WITH_INDEX = (pandas.DataFrame, pandas.Series)


def _counts_from_zero(index: Any) -> bool:
    return isinstance(index, pandas.RangeIndex) and (index.start, index.step, index.name) == (0, 1, None)


def _is_list(cell: Any) -> bool:
    return type(cell) is list or (type(cell) is np.ndarray and cell.ndim == 1)


def _has_mutable_cells(column: Any) -> bool:
    return column.dtype == object and any(kind.__hash__ is None for kind in set(map(type, column.to_numpy())))


def _with_own_cells(column: Any) -> Any:
    cells = np.fromiter(copy.deepcopy(column.tolist()), object)
    return pandas.Series(cells, column.index, object, column.name)


class PandasLibrary(NarwhalsLibrary):
    name = "pandas"
    types = (*_WITH_INDEX, pandas.Index, pandas.api.extensions.ExtensionArray)
    tells_null_from_nan = False

    def is_frame(self, value: Any) -> bool:
        return isinstance(value, pandas.DataFrame)

    def is_dense(self, value: Any) -> bool:
        return not isinstance(value, _WITH_INDEX)

    def columns(self, frame: Any) -> Columns:
        return by_name((name, column.array) for name, column in frame.items())

    def series(self, column: Any) -> nw.Series[Any]:
        values = column.to_flat_index().array if isinstance(column, pandas.Index) else self.without_index(column)
        if isinstance(values.dtype, pandas.SparseDtype):
            values = values.to_dense()
        return super().series(pandas.Series(values, dtype=values.dtype, copy=False))

    def dtype_name(self, value: Any) -> str:
        return str(value.dtype) if (name := super().dtype_name(value)) == "unknown" else name

    def holds(self, column: Any) -> Holds:
        """Without Arrow, pandas keeps lists as objects."""
        if (name := self.dtype_name(column)).startswith(("float", "complex")):
            return "floats"
        if name != "object":
            return super().holds(column)
        cells = self.series(column).drop_nulls().to_numpy()
        return "lists" if len(cells) and all(map(_is_list, cells)) else "objects"

    def items(self, lists: Any) -> tuple[Array, Any]:
        cells = self.series(lists).to_native().array
        if isinstance(cells.dtype, pandas.ArrowDtype):
            lengths, items = library_of_table(arrow := cells.__arrow_array__()).items(arrow)
            return lengths, pandas.arrays.ArrowExtensionArray(items)
        lengths = np.array([len(cell) if _is_list(cell) else -1 for cell in cells.to_numpy()])
        filled = cells.to_numpy()[lengths > 0]
        if len({getattr(cell, "dtype", None) for cell in filled}) == 1 and isinstance(filled[0], np.ndarray):
            return lengths, pandas.Series(np.concatenate(filled)).array
        items = np.fromiter(itertools.chain.from_iterable(filled), object)
        series = pandas.Series(items, dtype=object)
        return lengths, (series.astype(float) if set(map(type, items)) == {float} else series).array

    def index_levels(self, value: Any) -> list[tuple[Hashable | None, Any]]:
        if not isinstance(value, _WITH_INDEX):
            return []
        return [(name, value.index.get_level_values(level)) for level, name in enumerate(value.index.names)]

    def have_same_index(self, one: Any, other: Any) -> bool:
        both_have_one = isinstance(one, _WITH_INDEX) and isinstance(other, _WITH_INDEX)
        return not both_have_one or bool(one.index.equals(other.index))

    def without_index(self, column: Any) -> Any:
        return column.array if isinstance(column, pandas.Series) else column

    def is_missing(self, item: Any) -> bool:
        return item is pandas.NA or item is pandas.NaT

    def to_numpy_scalar(self, item: Any) -> np.generic | None:
        has_nanoseconds = item is pandas.NaT or isinstance(item, pandas.Timestamp | pandas.Timedelta)
        return item.to_numpy() if has_nanoseconds else None

    def size_of(self, value: Any) -> int:
        return sum(column.nbytes for _, column in value.items()) if self.is_frame(value) else int(value.nbytes)

    def copy(self, value: Any) -> Any:
        """pandas' own copy would share a list in a cell with the original."""
        if isinstance(value, pandas.Series) and _has_mutable_cells(value):
            return _with_own_cells(value)
        if not self.is_frame(value):
            return value.copy()
        columns = ((at, value.iloc[:, at]) for at, dtype in enumerate(value.dtypes) if dtype == np.dtype(object))
        return self.with_columns(value, {at: _with_own_cells(each) for at, each in columns if _has_mutable_cells(each)})

    def take_rows(self, value: Any, index: RowIndex, axis: int) -> Any:
        if not isinstance(value, _WITH_INDEX):
            return index_along(value, index, axis)
        rows = index_along(value.iloc, index, axis)
        # Rows that are picked twice must not repeat a label that was only their position.
        is_renumbered = isinstance(index, list) and not axis and _counts_from_zero(value.index)
        return rows.reset_index(drop=True) if is_renumbered else rows

    def join_rows(self, parts: Sequence[Any], axis: int, stack: bool) -> Any:
        if not isinstance(parts[0], _WITH_INDEX):
            return list(parts)
        is_renumbered = not axis and all(_counts_from_zero(part.index) for part in parts)
        return pandas.DataFrame(parts) if stack else pandas.concat(parts, axis=axis, ignore_index=is_renumbered)

    def new_column(self, like: Any, values: Array, nulls: Array | None) -> Any:
        native = self.series(like).to_native()
        column = pandas.Series(values)
        if not isinstance(native.dtype, np.dtype):  # It stays nullable, also when it gets wider.
            is_same = getattr(native.dtype, "numpy_dtype", None) == values.dtype
            column = pandas.Series(pandas.array(values, dtype=native.dtype if is_same else None)).mask(native.isna())
        if isinstance(like, pandas.Series):
            return column.set_axis(like.index).rename(like.name)
        return pandas.Index(column.array, name=like.name) if isinstance(like, pandas.Index) else column.array

    def with_columns(self, frame: Any, columns: dict[int, Any]) -> Any:
        changed = frame.copy()
        for position, column in columns.items():
            changed.isetitem(position, column)
        return changed

    def sorting_code(self, frame: Any, keys: Sequence[Hashable]) -> str:
        names = code_of(keys[0]) if len(keys) == 1 else f"[{', '.join(map(code_of, keys))}]"
        columns = {**dict(self.index_levels(frame)), **(self.columns(frame) if self.is_frame(frame) else {})}
        has_categories = any(self.dtype_name(columns[key]) == "category" for key in keys)
        options = ["key=lambda each: each.astype(object)"] * has_categories
        if not self.is_frame(frame):
            return f"frame.sort_index({', '.join([f'level={names}', *options])})"
        return (
            f"frame.sort_values({', '.join([names, *options, *['ignore_index=True'] * (not any(frame.index.names))])})"
        )

    def casting_code(self, frame: Any, dtypes: Mapping[Hashable, str]) -> str:
        own = {name: str(dtype) for name, dtype in frame.dtypes.items()}
        kinds, wanted = sorted({own[name] for name in dtypes}), set(dtypes.values())
        covers = dtypes.keys() == {name for name, dtype in own.items() if dtype in kinds}
        if len(dtypes) > MOST_NAMED and covers and len(wanted) == 1:
            picked = f"frame.select_dtypes([{', '.join(map(code_of, kinds))}])"
            return f"frame.astype({{name: {code_of(wanted.pop())} for name in {picked}}})"
        return f"frame.astype({{{', '.join(f'{code_of(name)}: {code_of(each)}' for name, each in dtypes.items())}}})"

    def pack(self, value: Any) -> dict[str, Any]:
        return pandas_packing.pack(value)

    def unpacking_cost(self, parts: Mapping[str, Any]) -> int:
        return pandas_packing.unpacking_cost(parts)

    def unpack(self, parts: Mapping[str, Any]) -> Any:
        return pandas_packing.unpack(parts)


LIBRARY = PandasLibrary()
