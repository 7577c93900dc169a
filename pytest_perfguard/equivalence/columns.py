"""Two columns as arrays whose missing values can be compared, and a quick test that spares most columns that."""

from typing import Any

import numpy as np

from ..arrays.libraries import Array
from ..arrays.tables import library_of_table, table_library_of
from ..results import OutputDiff
from .chunks import CHUNK, chunks
from .elements import as_array, is_missing

_EXACT_IN_FLOAT64 = 2**53


def _missing(array: Array) -> Array:
    data = np.ma.getdata(array)
    if data.dtype.hasobject:
        found = (is_missing(item) or (isinstance(item, float) and item != item) for item in data.flat)
        is_nan = np.fromiter(found, bool).reshape(data.shape)
    else:
        is_nan = data != data
    missing: Array = np.ma.getmaskarray(array) | is_nan
    return missing


def _masked(array: Array, mask: Array) -> Array:
    """Objects that are all numbers or all dates get that dtype."""
    data = np.ma.getdata(array)
    if data.dtype.hasobject and not (present := as_array(data[~mask])).dtype.hasobject:
        data = np.zeros(data.shape, present.dtype)
        data[~mask] = present
    return np.ma.MaskedArray(data, mask)


def _is_whole(array: Array) -> bool:
    if array.dtype != np.float64:
        return array.dtype.kind in "iu"
    parts = (part[part == part] for _, (part,) in chunks(np.ma.getdata(array)))
    return all(np.all((np.abs(part) < _EXACT_IN_FLOAT64) & (np.rint(part) == part)) for part in parts)


def _were_integers(one: Array, other: Array) -> bool:
    """pandas turns integers into floats to hold a missing value, as after a join. They must stay exact."""
    kinds = {one.dtype.kind, other.dtype.kind}
    if "f" not in kinds or not (_is_whole(one) and _is_whole(other)):
        return False
    return len(kinds) > 1 or bool(np.isnan(one).any())


def _as_integers(array: Array, mask: Array) -> Array:
    """A NaN that is no null keeps its column a float one."""
    data = np.ma.getdata(array)
    return (
        np.where(mask, 0, data).astype(np.int64) if data.dtype.kind == "f" and not np.isnan(data[~mask]).any() else data
    )


def null_mask(column: Any) -> Array:
    nulls = library_of_table(column).nulls(column)
    return np.zeros(len(column), bool) if nulls is None else nulls


def as_arrays(one: Any, other: Any) -> tuple[Array, Array]:
    """Each is a column or an array. Null and NaN are the same unless both libraries tell them apart."""
    both = [(table_library_of(value), value) for value in (one, other)]
    are_apart = all(library and library.tells_null_from_nan for library, _ in both)
    nulls_differ = are_apart and not np.array_equal(null_mask(one), null_mask(other))
    wanted, got = (library.to_array(value) if library else value for library, value in both)
    if wanted.shape != got.shape:
        return wanted, got
    were_integers = all(library for library, _ in both) and _were_integers(wanted, got)
    if not (nulls_differ or were_integers or np.ma.is_masked(wanted) or np.ma.is_masked(got)):
        return wanted, got
    masks = (null_mask(one), null_mask(other)) if are_apart else (_missing(wanted), _missing(got))
    if were_integers:
        wanted, got = _as_integers(wanted, masks[0]), _as_integers(got, masks[1])
    return _masked(wanted, masks[0]), _masked(got, masks[1])


def _are_equal(reference: Any, candidate: Any) -> bool:
    one, other = library_of_table(reference), library_of_table(candidate)
    if one.are_identical(reference, candidate):
        return True
    wanted, got = one.to_array(reference), other.to_array(candidate)
    mask, is_same_kind = np.ma.getmaskarray(wanted), wanted.dtype.kind == got.dtype.kind
    if not (is_same_kind and np.array_equal(mask, np.ma.getmaskarray(got))):
        return False
    return np.array_equal(np.ma.getdata(wanted)[~mask], np.ma.getdata(got)[~mask])


def same_columns(path: str, reference: Any, candidate: Any) -> OutputDiff | None:
    """Give the result for two exact columns of one length, if they are plainly equal. This takes little memory."""
    one, other, rows = library_of_table(reference), library_of_table(candidate), len(reference)
    pieces = (slice(start, start + CHUNK) for start in range(0, rows, CHUNK))
    if not (one is other and one.are_identical(reference, candidate)) and not all(
        _are_equal(one.take_rows(reference, piece, 0), other.take_rows(candidate, piece, 0)) for piece in pieces
    ):
        return None
    nulls = one.nulls(one.take_rows(reference, slice(0, 1), 0))
    is_all_null = nulls is not None and bool(np.all(one.nulls(reference)))
    max_abs = 0 if one.holds(reference) == "integers" else None
    return OutputDiff(path, str((rows,)), size=rows, max_abs=max_abs, informative=not is_all_null)
