"""What we ask of a library of tables. A table is a frame or a single column."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Literal

from .libraries import Array, Library, library_of

# Booleans count as integers. Text, categories, dates and decimals are "exact", and any other type is "objects".
Holds = Literal["floats", "integers", "exact", "lists", "fields", "objects"]
Columns = dict[Hashable, Any]  # These are the library's own columns, with no index.


class TableLibrary(Library, ABC):
    tells_null_from_nan = True

    def is_dense(self, value: Any) -> bool:
        return False

    @abstractmethod
    def is_frame(self, value: Any) -> bool: ...

    @abstractmethod
    def columns(self, frame: Any) -> Columns: ...

    @abstractmethod
    def holds(self, column: Any) -> Holds: ...

    @abstractmethod
    def has_time_zone(self, column: Any) -> bool: ...

    @abstractmethod
    def nulls(self, column: Any) -> Array | None:
        """Which rows have no value, or None if all have one."""

    @abstractmethod
    def to_array(self, column: Any) -> Array:
        """Each value in its own type, with times in UTC. A null is NaN among floats, and else masked."""

    @abstractmethod
    def to_list(self, column: Any) -> list[Any]: ...

    @abstractmethod
    def items(self, lists: Any) -> tuple[Array, Any]:
        """The length of each list, with -1 for a null, and one column of all their items."""

    @abstractmethod
    def fields(self, column: Any) -> Columns: ...

    @abstractmethod
    def are_identical(self, column: Any, other: Any) -> bool:
        """A quick test, which may say no for equal columns. ``other`` may be of any library."""

    @abstractmethod
    def ranks(self, column: Any) -> Array:
        """Numbers that sort as the column does, with nulls last."""

    def for_a_model(self, column: Any) -> Array:
        """The values as a user would hand them to a model. This is timed."""
        values: Array = column.to_numpy()
        return values

    @abstractmethod
    def sorting_code(self, frame: Any, keys: Sequence[Hashable]) -> str:
        """An expression that sorts a variable named ``frame`` by these columns, and categories as text."""

    @abstractmethod
    def casting_code(self, frame: Any, dtypes: Mapping[Hashable, str]) -> str:
        """An expression that casts these columns of a variable named ``frame``. The dtypes have numpy's names."""

    def index_levels(self, value: Any) -> list[tuple[Hashable | None, Any]]:
        """The name and the column of each level. Only pandas has an index."""
        return []

    def have_same_index(self, one: Any, other: Any) -> bool:
        return True

    def without_index(self, column: Any) -> Any:
        return column


def table_library_of(value: Any) -> TableLibrary | None:
    library = library_of(value)
    return library if isinstance(library, TableLibrary) else None


def frame_library_of(value: Any) -> TableLibrary | None:
    library = table_library_of(value)
    return library if library and library.is_frame(value) else None


def library_of_table(table: Any) -> TableLibrary:
    library = table_library_of(table)
    assert library
    return library
