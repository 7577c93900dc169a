"""Bring a frame or a column into the form of whatever it is compared with, one level at a time."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..arrays.libraries import Array
from ..arrays.nested import split
from ..arrays.tables import Columns, frame_library_of, library_of_table, table_library_of
from ..wording import count
from .columns import as_arrays, null_mask

_NUMBERS = ("floats", "integers")


class Opened(NamedTuple):
    reference: Any = None
    candidate: Any = None
    problem: str = ""
    are_exact_columns: bool = False  # These stay in their libraries, since most turn out to be equal.
    list_ends: Array | None = None  # These are the items of lists, and each row's list ends here.


def _named_levels(table: Any) -> Columns:
    return {name: level for name, level in library_of_table(table).index_levels(table) if name is not None}


def columns_of(table: Any, other: Any) -> Columns:
    """Give the columns that are compared with those of ``other``, which may be a table or have named parts."""
    library, other_library = library_of_table(table), table_library_of(other)
    if library.is_frame(table):
        columns = library.columns(table)
    else:
        columns = {getattr(table, "name", None) or None: library.without_index(table)}
    if library is other_library:
        return columns
    node = split(other)
    levels = {
        name: level
        for name, level in _named_levels(table).items()
        if name not in columns and (other_library or (node and name in (node.names or ())))
    }
    if other_library is None:
        return {**levels, **columns}
    # Only pandas has names that are not text.
    return {None if name is None else str(name): column for name, column in {**levels, **columns}.items()}


def paired_columns(reference: Any, candidate: Any) -> tuple[Columns, Columns]:
    """A single column that has no name takes the one that only the frame has."""
    both = columns_of(reference, candidate), columns_of(candidate, reference)
    for own, others in (both, both[::-1]):
        if None in own and len(left := others.keys() - own.keys()) == 1:
            own[left.pop()] = own.pop(None)
    return both


def differing_indexes(reference: Any, candidate: Any) -> tuple[Any, Any] | None:
    library = table_library_of(reference)
    if not library or library is not table_library_of(candidate) or len(reference) != len(candidate):
        return None
    if library.have_same_index(reference, candidate):
        return None
    one, other = (tuple(level for _, level in library.index_levels(each)) for each in (reference, candidate))
    return (one[0], other[0]) if len(one) == len(other) == 1 else (one, other)


def _only_one_is_null(reference: Any, candidate: Any) -> str:
    rows = np.flatnonzero(null_mask(reference) != null_mask(candidate))
    return f"only one side is null in {count(len(rows), 'row')}, first at [{rows[0]}]" if len(rows) else ""


def _width(lengths: Array) -> int:
    """Give the length that all lists have, or else 0."""
    return int(lengths[0]) if len(lengths) and lengths[0] > 0 and (lengths == lengths[0]).all() else 0


def _lists(reference: Any, candidate: Any) -> Opened:
    (lengths, one), (other_lengths, other) = (library_of_table(each).items(each) for each in (reference, candidate))
    if len(rows := np.flatnonzero(lengths != other_lengths)):
        first = f"first at [{rows[0]}], with {lengths[rows[0]]:,} and {other_lengths[rows[0]]:,} items"
        return Opened(problem=f"the lists have other lengths in {count(len(rows), 'row')}, {first}")
    if _width(lengths) and all(library_of_table(each).holds(each) in _NUMBERS for each in (one, other)):
        one, other = (array.reshape(len(lengths), -1) for array in as_arrays(one, other))
        return Opened(one, other)
    return Opened(one, other, list_ends=np.maximum(lengths, 0).cumsum())


def _columns(reference: Any, candidate: Any) -> Opened:
    one, other = library_of_table(reference), library_of_table(candidate)
    reference, candidate = one.without_index(reference), other.without_index(candidate)
    holds = {one.holds(reference), other.holds(candidate)}
    if one.has_time_zone(reference) != other.has_time_zone(candidate) and holds == {"exact"}:
        return Opened(problem="only one side has a time zone")
    if holds in ({"lists"}, {"fields"}):
        if problem := _only_one_is_null(reference, candidate):
            return Opened(problem=problem)
        return (
            _lists(reference, candidate)
            if holds == {"lists"}
            else Opened(one.fields(reference), other.fields(candidate))
        )
    # Only integers without nulls are an array already.
    needs_copies = holds == {"integers"} and (one.dtype_name(reference) == "bool" or one.nulls(reference) is not None)
    if holds == {"exact"} or needs_copies:
        return Opened(reference, candidate, are_exact_columns=True)
    return Opened(*as_arrays(reference, candidate))


def _by_label(column: Any) -> dict[Hashable, Any] | None:
    """Give None unless each row has a label of its own."""
    library = library_of_table(column)
    levels = [library.to_list(level) for _, level in library.index_levels(column)]
    labels = levels[0] if len(levels) == 1 else list(zip(*levels, strict=True))
    if not levels or len(set(labels)) < len(column):
        return None
    values = (None if value is np.ma.masked else value for value in library.to_array(column))
    return dict(zip(labels, values, strict=True))


def _column_beside(column: Any, other: Any) -> tuple[Any, Any]:
    library = library_of_table(column)
    if isinstance(other, Mapping) and (by_label := _by_label(column)) is not None:
        return by_label, other
    if library.holds(column) == "lists" and isinstance(other, np.ndarray) and other.ndim > 1:
        lengths, items = library.items(column)
        if _width(lengths):
            return library_of_table(items).to_array(items).reshape(len(lengths), -1), other
    if type(other) is list and (library.holds(column) in ("lists", "fields") or library.nulls(column) is not None):
        other = np.fromiter(other, object)
    return as_arrays(column, other) if isinstance(other, np.ndarray) else (library.to_array(column), other)


def _frame_beside(frame: Any, other: Any) -> tuple[Any, Any]:
    """Give both by column where ``other`` allows that, and else the frame as a matrix."""
    library, columns = library_of_table(frame), columns_of(frame, other)
    if type(other) is list and other and all(type(row) is dict and row.keys() == columns.keys() for row in other):
        return columns, {name: [row[name] for row in other] for name in columns}
    if type(other) is list and all(type(row) is list for row in other):
        other = np.array(other, object)  # Each column then keeps its own type.
    has_names = getattr(split(other), "names", None) is not None or getattr(
        getattr(other, "dtype", None), "names", None
    )
    if has_names or not columns:
        return columns, other
    if isinstance(other, np.ndarray) and other.shape == frame.shape:
        return columns, dict(zip(columns, other.T, strict=True))
    arrays = list(map(library.to_array, columns.values()))
    is_mixed = len({array.dtype.kind for array in arrays}) > 1
    return np.ma.stack([array.astype(object) if is_mixed else array for array in arrays], axis=1), other


def _beside(table: Any, other: Any) -> tuple[Any, Any]:
    other = np.asarray(other) if isinstance(other, np.matrix) else other
    return _frame_beside(table, other) if frame_library_of(table) else _column_beside(table, other)


def _as_one_row(column: Any, frame: Any) -> tuple[Any, Any] | None:
    """pandas gives the mean of each column as a series, and the others as a frame of one row."""
    if frame_library_of(column) or not frame_library_of(frame) or len(frame) != 1 or len(column) != frame.shape[1]:
        return None
    columns, by_label = library_of_table(frame).columns(frame), _by_label(column)
    if by_label is None or by_label.keys() != columns.keys():
        return None
    library = library_of_table(column)
    values = library.without_index(column)
    return {name: library.take_rows(values, slice(at, at + 1), 0) for at, name in enumerate(by_label)}, columns


def opened(reference: Any, candidate: Any) -> Opened:
    """At least one of the two is a table."""
    if not table_library_of(candidate):
        return Opened(*_beside(reference, candidate))
    if not table_library_of(reference):
        return Opened(*_beside(candidate, reference)[::-1])
    for column, frame, order in ((reference, candidate, 1), (candidate, reference, -1)):
        if row := _as_one_row(column, frame):
            return Opened(*row[::order])
    if len(reference) != len(candidate):
        return Opened(problem=f"the reference has {count(len(reference), 'row')}, the candidate {len(candidate):,}")
    if frame_library_of(reference) or frame_library_of(candidate):
        return Opened(*paired_columns(reference, candidate))
    return _columns(reference, candidate)
