"""Explain a difference between tables by their rows: the one that differs most, or their order."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..arrays.libraries import Array
from ..arrays.tables import Columns, library_of_table, table_library_of
from ..log import logger
from ..results import OutputDiff
from ..wording import brief, some
from .align import InTable, Pair
from .chunks import chunks
from .leaves import compare_values
from .numeric import Compared
from .tables import differing_indexes, paired_columns
from .tolerance import GivenTolerances, magnitudes

_MOST_CELLS = 8
_MOST_MATCHED_ROWS = 10**6  # Matching more rows would take many seconds.
_ERROR_OF_A_SUM = 1e-12


def in_rows(compared: Compared) -> OutputDiff:
    """Give the place of an item of a list as its row, and its position in each list on the way."""
    output, table = compared.output, compared.pair.table
    if not (table and table.list_ends) or output.worst_row is None:
        return output
    row, positions = output.worst_row, list[int]()
    for ends in table.list_ends:
        item, row = row, int(np.searchsorted(ends, row, side="right"))
        positions.insert(0, item - (int(ends[row - 1]) if row else 0))
    return replace(output, at=str([row, *positions]), worst_row=row)


def _cell(column: Any, row: int) -> str:
    library = library_of_table(column)
    cell = library.take_rows(column, slice(row, row + 1), 0)
    if library.nulls(cell) is not None:
        return "null" if library.tells_null_from_nan or library.holds(cell) != "floats" else "nan"
    (value,) = library.to_array(cell) if library.holds(cell) == "floats" else library.to_list(cell)
    return brief(value, 30) if isinstance(value, str | bytes | list | dict | np.ndarray) else str(value)


def row_text(table: InTable, row: int) -> str:
    """Show a row of the reference, or of the candidate if only that is a table."""
    shown = next(each for each in table.tables if table_library_of(each))
    library = library_of_table(shown)
    columns = library.columns(shown) if library.is_frame(shown) else {}
    levels = {name or "index": level for name, level in library.index_levels(shown) if row < len(level)}
    cells = {name: _cell(column, row) for name, column in {**levels, **columns}.items() if row < len(column)}
    texts = [f"{name}={text}" for name, text in cells.items() if (name, text) != ("index", str(row))]
    return f"[{row}] has {some(texts, _MOST_CELLS)}" if texts else ""


def _plain_rows(columns: Sequence[Any]) -> Iterator[tuple[Any, ...]]:
    """Give each row in a form that is equal across libraries. numpy turns what is masked into None."""
    arrays = (library_of_table(column).to_array(column) for column in columns)
    arrays = (array.astype(f"{array.dtype.kind}8[us]") if array.dtype.kind in "Mm" else array for array in arrays)
    return zip(*([None if item != item else item for item in array.tolist()] for array in arrays), strict=True)


def unmatched_row(table: InTable) -> str:
    """For tables of unequal length, show a row whose keys the shorter one lacks."""
    lengths = [len(each) for each in table.tables if table_library_of(each)]
    if len(set(lengths)) < len(table.tables) or max(lengths) > _MOST_MATCHED_ROWS or not table.is_frame:
        return ""
    longer, both = int(lengths[1] > lengths[0]), paired_columns(*table.tables)
    holds = {
        name: {library_of_table(own[name]).holds(own[name]) for own in both} for name in both[0] if name in both[1]
    }
    usable = [name for name in holds if holds[name] <= {"integers", "exact", "floats"}]
    # Counts and sums change with the rows, so text and dates are the better keys.
    keys = [name for name in usable if holds[name] == {"exact"}] or [
        name for name in usable if holds[name] != {"floats"}
    ]
    left = Counter(_plain_rows([both[1 - longer][key] for key in keys]))
    for row, values in enumerate(_plain_rows([both[longer][key] for key in keys])):
        left[values] -= 1
        if left[values] < 0:
            shown = row_text(table._replace(tables=table.tables[::-1] if longer else table.tables), row)
            return f"only in the {('reference', 'candidate')[longer]}: {shown}"
    return ""


def _ranks(column: Any) -> Array:
    return library_of_table(column).ranks(column)


def _keys(columns: Columns) -> list[Hashable]:
    """Find few columns that tell the rows apart. Floats come last, since they differ by rounding."""
    holds = {name: library_of_table(column).holds(column) for name, column in columns.items()}
    exact, floats = ([name for name in holds if holds[name] in kinds] for kinds in (("integers", "exact"), ("floats",)))
    keys, groups = list[Hashable](), np.zeros(len(next(iter(columns.values()))), np.int64)
    for name in [*exact, *floats]:
        own = np.unique(_ranks(columns[name]), return_inverse=True)[1]
        if own.max() + 1 == len(own) and name in exact:
            return [name]
        finer = np.unique(groups * len(own) + own, return_inverse=True)[1]
        if finer.max() > groups.max():
            keys, groups = [*keys, name], finer
        if groups.max() + 1 == len(groups):
            break
    return keys


def _agree_when_sorted(
    both: tuple[Columns, Columns], keys: Sequence[Sequence[Any]], leaves: Sequence[Compared]
) -> bool:
    """``keys`` are the columns of each side to sort by. Each column goes by the rule that it failed under."""
    table = leaves[0].pair.table
    assert table
    rules = {leaf.output.path: leaf.given if leaf.output.is_checked else None for leaf in leaves}

    def adjust(pair: Pair, given: GivenTolerances) -> GivenTolerances | None:
        joint = "" if not table.path or pair.name.startswith("[") else "."
        return rules.get(table.path + joint + pair.name, given)

    orders = [np.lexsort([_ranks(key) for key in reversed(own)]) for own in keys]
    one, other = (
        {name: library_of_table(column).take_rows(column, order, 0) for name, column in columns.items()}
        for columns, order in zip(both, orders, strict=True)
    )
    return all(leaf.output.ok for leaf in compare_values(one, other, GivenTolerances(), adjust))


def _sortings(table: InTable, leaves: Sequence[Compared]) -> Iterator[list[str]]:
    """Give each side's expression, for a way of sorting under which the tables agree."""
    both, libraries = paired_columns(*table.tables), list(map(library_of_table, table.tables))
    sides = list(zip(libraries, table.tables, strict=True))
    if differing_indexes(*table.tables):
        levels = [[level for _, level in library.index_levels(each)] for library, each in sides]
        one, other = (
            {**own, **{("index", at): each for at, each in enumerate(index)}}
            for own, index in zip(both, levels, strict=True)
        )
        if _agree_when_sorted((one, other), levels, leaves):
            yield ["frame.sort_index()"] * 2
        if any(name is not None for library, each in sides for name, _ in library.index_levels(each)):
            return
    keys = _keys(both[0]) if table.is_frame else []
    if keys and _agree_when_sorted(both, [[columns[key] for key in keys] for columns in both], leaves):
        yield [library.sorting_code(each, keys) for library, each in sides]


def _may_be_reordered(leaf: Compared) -> bool:
    """Most failures are ruled out by one column's own values, which is far quicker than sorting the tables."""
    if leaf.numeric is None or leaf.numeric[0].ndim != 1:
        return True
    reference, candidate, tolerance = leaf.numeric
    wanted, got = (sum(magnitudes(part).sum() for _, (part,) in chunks(each)) for each in (reference, candidate))
    if abs(got - wanted) > len(reference) * np.max(tolerance.atol) + max(tolerance.rtol, _ERROR_OF_A_SUM) * wanted:
        return False
    one, other = np.sort(reference), np.sort(candidate)
    return all(each.output.ok for each in compare_values(one, other, leaf.given._replace(per_output=())))


def is_permuted(leaf: Compared) -> bool:
    """Tell whether a column of numbers differs only by its order."""
    is_column = leaf.pair.table is not None and leaf.numeric is not None and leaf.numeric[0].ndim == 1
    return is_column and not leaf.output.ok and _may_be_reordered(leaf)


def without_arrays(leaf: Compared) -> Compared:
    """Keep what ``reordering`` needs. A column's arrays may be copies, and those of all columns would add up."""
    pair = leaf.pair._replace(reference=None, candidate=None)
    return Compared(leaf.output, numeric=None if leaf.output.ok else leaf.numeric, given=leaf.given, pair=pair)


def reordering(leaves: Sequence[Compared]) -> str | None:
    """If the leaves of one table differ only by the order of its rows, say how to sort them."""
    table = leaves[0].pair.table
    if not (table and all(map(table_library_of, table.tables))) or len(set(map(len, table.tables))) > 1:
        return None
    failing = [leaf for leaf in leaves if not leaf.output.ok]
    if any(leaf.pair.among or leaf.pair.changed for leaf in failing) or not _may_be_reordered(failing[0]):
        return None
    try:
        codes = next(_sortings(table, leaves), None)
    except Exception:  # A library cannot sort every type.
        logger.debug("the rows cannot be sorted", exc_info=True)
        return None
    if codes is None:
        return None
    start = f"the same rows stand in another order{f' in {table.path}' if table.path else ''}; if that does not matter,"
    if table.path:
        return f"{start} sort it on both sides, with {' and '.join(dict.fromkeys(codes))}"
    if codes[0] == codes[1]:
        return f"{start} give post=lambda frame: {codes[0]}"
    one, other = (f"after=lambda frame: {code}" for code in codes)
    return f"{start} use adapt(reference, {one}) and adapt(candidate, {other})"
