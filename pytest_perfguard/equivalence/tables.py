"""Bring a data frame or a column into the form of whatever it is compared with."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from ..arrays.libraries import Array, TableLibrary, frame_library_of, table_library_of
from ..arrays.nested import Outputs


def only_one_has_a_time_zone(reference: Any, candidate: Any) -> bool:
    libraries = table_library_of(reference), table_library_of(candidate)
    answers = {
        library.has_time_zone(value)
        for library, value in zip(libraries, (reference, candidate), strict=True)
        if library and not library.is_frame(value)
    }
    return len(answers) == 2


def differing_row_labels(reference: Any, candidate: Any) -> tuple[Any, Any] | None:
    library = table_library_of(reference)
    if library is None or library is not table_library_of(candidate):
        return None
    one, other = library.row_labels(reference), library.row_labels(candidate)
    if one is None or other is None or library.have_same_row_labels(reference, candidate):
        return None
    return library.to_plain(one), library.to_plain(other)


def _plain(value: Any, other: Any) -> Any:
    if library := table_library_of(value):
        by_label = library.by_row_label(value) if isinstance(other, Mapping) else None
        return library.to_plain(value) if by_label is None else by_label
    if frame_library_of(other) and type(value) is list and all(type(row) is list for row in value):
        return np.array(value, object)  # so that each column keeps its own type
    return np.asarray(value) if isinstance(value, np.matrix) else value


def _frame_beside(library: TableLibrary, frame: Any, columns: dict[Hashable, Array], other: Any) -> tuple[Any, Any]:
    """Both by column where ``other`` allows that, and else the frame as a matrix."""
    has_names = isinstance(other, Mapping | Outputs) or getattr(getattr(other, "dtype", None), "names", None)
    if has_names:
        return columns, other
    if isinstance(other, np.ndarray) and other.shape == frame.shape:
        return columns, dict(zip(columns, other.T, strict=True))
    if not columns:
        return columns, other
    is_mixed = len({column.dtype.kind for column in columns.values()}) > 1
    return library.to_objects(frame) if is_mixed else np.ma.stack(list(columns.values()), axis=1), other


def without_tables(reference: Any, candidate: Any) -> tuple[Any, Any]:
    """The two as arrays, or dicts of arrays."""
    one, other = _plain(reference, candidate), _plain(candidate, reference)
    if library := frame_library_of(reference):
        one, other = _frame_beside(library, reference, one, other)
    elif library := frame_library_of(candidate):
        other, one = _frame_beside(library, candidate, other, one)
    return one, other
