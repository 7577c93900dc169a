"""Arrow's tables and arrays, and its memory pool, which also holds the strings of pandas."""

import contextlib
import zlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pyarrow

from ...arrays.libraries import Array, Meter, RowIndex, expect, is_instance, with_threads
from ...arrays.tables import Columns
from ...errors import PerfguardError
from .base import NarwhalsLibrary, by_name, code_of
from .packing import cost_of_column, pack_column, unpack_column

_MOST_UNSEEN = 0.1  # A few small buffers, such as those of scalars, bypass the pool that Python code sets.
_NEGLIGIBLE_BYTES = 2**14
_pools: list[object] = []  # A buffer may outlive the check, and would crash if its pool had gone.


def _peak(run: Callable[[], object]) -> int:
    """A pool's peak cannot be reset, so the run gets a new pool that passes each request on."""
    usual = pyarrow.default_memory_pool()
    _pools.append(own := pyarrow.proxy_memory_pool(usual))
    before = usual.total_bytes_allocated()
    pyarrow.set_memory_pool(own)
    try:
        run()
    finally:
        pyarrow.set_memory_pool(usual)
    # These totals never go down, so they also show what the run has freed again.
    unseen = usual.total_bytes_allocated() - before - own.total_bytes_allocated()
    if unseen > max(_MOST_UNSEEN * own.max_memory(), _NEGLIGIBLE_BYTES):
        raise PerfguardError(
            "max_memory_ratio cannot be checked: Arrow allocates outside its pool for Python here, as it does for "
            "joins and datasets. Switch the limit off with max_memory_ratio=None."
        )
    return int(own.max_memory())


def _chunked(column: Any) -> Any:
    return pyarrow.chunked_array([column]) if isinstance(column, pyarrow.Array) else column


def _as(kind: type, names: Sequence[str], columns: Sequence[Any]) -> Any:
    """Give one of Arrow's four kinds of table."""
    if issubclass(kind, pyarrow.Array | pyarrow.RecordBatch):
        columns = [_chunked(column).combine_chunks() for column in columns]
    if issubclass(kind, pyarrow.Table | pyarrow.RecordBatch):
        return kind.from_arrays(columns, names=list(names))  # type: ignore[attr-defined]
    return columns[0] if issubclass(kind, pyarrow.Array) else _chunked(columns[0])


def _in_its_own_type(column: Any, name: str) -> Any:
    """narwhals has one type for all of Arrow's kinds of string, say."""
    try:
        return column.cast(pyarrow.type_for_alias(name))
    except ValueError:  # A type with parameters has no alias.
        return column


_KINDS = {kind.__name__: kind for kind in (pyarrow.Table, pyarrow.RecordBatch, pyarrow.ChunkedArray, pyarrow.Array)}
_EMPTY = pyarrow.chunked_array([], pyarrow.null())


class ArrowLibrary(NarwhalsLibrary):
    name = "pyarrow"
    types = tuple(_KINDS.values())

    def is_lazy(self, value: Any) -> bool:
        return any(is_instance(value, "pyarrow.dataset", name) for name in ("Dataset", "Scanner"))

    def is_frame(self, value: Any) -> bool:
        return isinstance(value, pyarrow.Table | pyarrow.RecordBatch)

    def _parts(self, value: Any) -> tuple[list[str], list[Any]]:
        return (value.schema.names, value.columns) if self.is_frame(value) else ([""], [value])

    def columns(self, frame: Any) -> Columns:
        return by_name(zip(*self._parts(frame), strict=True))

    def series(self, column: Any) -> nw.Series[Any]:
        return super().series(_chunked(column))

    def items(self, lists: Any) -> tuple[Array, Any]:
        import pyarrow.compute

        lengths = pyarrow.compute.list_value_length(_chunked(lists)).fill_null(-1)
        return lengths.to_numpy(), pyarrow.compute.list_flatten(_chunked(lists))

    def for_a_model(self, column: Any) -> Array:
        return np.asarray(column)

    def copy(self, value: Any) -> Any:
        return value  # Arrow's values cannot be changed.

    def _stream(self, value: Any) -> Any:
        """This holds only a slice's own rows, whereas a pickle holds all that it was cut from."""
        table, sink = _as(pyarrow.Table, *self._parts(value)), pyarrow.BufferOutputStream()
        with pyarrow.ipc.new_stream(sink, table.schema) as writer:
            writer.write(table)
        return sink.getvalue()

    def frozen(self, host: Any) -> Any:
        """A column may be a view of a numpy array."""
        table = pyarrow.ipc.open_stream(self._stream(host)).read_all()
        clone = _as(type(host), table.schema.names, table.columns)
        return clone.replace_schema_metadata(host.schema.metadata) if self.is_frame(host) else clone

    def state_of(self, value: Any) -> object | None:
        return zlib.crc32(self._stream(value)) if isinstance(value, self.types) else None

    def take_rows(self, value: Any, index: RowIndex, axis: int) -> Any:
        if axis:
            picked = np.arange(value.num_columns)[index]
            return value.select(picked.tolist()) if picked.ndim else value.column(int(picked))
        if isinstance(index, int):
            return value[index:][:1].to_pylist()[0]
        return value[index] if isinstance(index, slice) else value.take(np.asarray(index, np.intp))

    def join_rows(self, parts: Sequence[Any], axis: int, stack: bool) -> Any:
        if stack or axis:
            return list(parts)
        tables = [_as(pyarrow.Table, *self._parts(part)) for part in parts]
        if any(table.schema.names != tables[0].schema.names for table in tables):
            return list(parts)
        try:
            joined = pyarrow.concat_tables(tables, promote_options="permissive")
        except pyarrow.ArrowException:
            return list(parts)
        return _as(type(parts[0]), joined.schema.names, joined.columns)

    def new_column(self, like: Any, values: Array, nulls: Array | None) -> Any:
        return _as(type(like), [], [pyarrow.array(values, mask=nulls)])

    def with_columns(self, frame: Any, columns: dict[int, Any]) -> Any:
        changed = [columns.get(position, column) for position, column in enumerate(frame.columns)]
        return _as(type(frame), frame.schema.names, changed).replace_schema_metadata(frame.schema.metadata)

    def sorting_code(self, frame: Any, keys: Sequence[Hashable]) -> str:
        orders = ", ".join(f'({code_of(key)}, "ascending")' for key in keys)
        categories = {key: "str" for key in keys if pyarrow.types.is_dictionary(frame[key].type)}
        start = self.casting_code(frame, categories) if categories else "frame"  # Arrow cannot sort a dictionary.
        return f"{start}.sort_by({code_of(keys[0]) if len(keys) == 1 else f'[{orders}]'})"

    def casting_code(self, frame: Any, dtypes: Mapping[Hashable, str]) -> str:
        types = ", ".join(f"{code_of(name)}: {code_of(dtype)}" for name, dtype in dtypes.items())
        schema = f"[(field.name, {{{types}}}.get(field.name, field.type)) for field in frame.schema]"
        return f"frame.cast(pa.schema({schema}), safe=False)"

    def pack(self, value: Any) -> dict[str, Any]:
        names, columns = self._parts(value)
        packed = [{**pack_column(self, column, _EMPTY), "arrow_type": str(column.type)} for column in columns]
        kind = next(name for name, kind in _KINDS.items() if isinstance(value, kind))
        return {"kind": kind, "names": names, "columns": packed}

    def unpacking_cost(self, parts: Mapping[str, Any]) -> int:
        return sum(map(cost_of_column, parts["columns"]))

    def unpack(self, parts: Mapping[str, Any]) -> Any:
        expect(parts["kind"] in _KINDS, "one of Arrow's kinds of table")
        columns = [_in_its_own_type(unpack_column(self, each, _EMPTY), each["arrow_type"]) for each in parts["columns"]]
        return _as(_KINDS[parts["kind"]], parts["names"], columns)

    def memory_meters(self) -> list[Meter]:
        return [_peak]

    def limit_threads(self, threads: int) -> contextlib.AbstractContextManager[object]:
        return with_threads(pyarrow.set_cpu_count, threads, afterwards=pyarrow.cpu_count())


LIBRARY = ArrowLibrary()
