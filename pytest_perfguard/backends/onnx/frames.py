"""A frame as the inputs of an ONNX model. Taking it apart is timed, as it is for a reference that reads the frame."""

import functools
import re
from collections.abc import Callable, Collection, Hashable, Mapping
from typing import Any

import numpy as np

from ...arrays.libraries import Array
from ...arrays.tables import library_of_table
from ...errors import PerfguardError
from ...wording import some

Wanted = Mapping[Hashable, str | None]  # For each column, this has the dtype that the model takes.


class FromFrame:
    """An input that ``take`` makes from a frame."""

    def __init__(self, take: Callable[[], Array]) -> None:
        self.take = take


def input_name(column: Hashable) -> str:
    """skl2onnx renames a column to this."""
    name = re.sub(r"\W", "_", str(column))
    return f"_{name}" if name[:1].isdigit() else name


def names_for(inputs: Collection[str], given: Collection[Hashable]) -> dict[str, Hashable]:
    """Find the column or the key for each input that has one."""
    found: dict[str, Hashable] = {str(name): name for name in given if str(name) in inputs}
    for name in given:
        if str(name) not in inputs and (renamed := input_name(name)) in inputs:
            if renamed in found:
                raise PerfguardError(
                    f"{found[renamed]!r} and {name!r} both fit the ONNX input {renamed!r}. Give them the model's own "
                    "names with adapt(side, before=...)."
                )
            found[renamed] = name
    return found


def dtypes_of(frame: Any) -> dict[Hashable, str]:
    """Give numpy's name for each column as a model gets it, or "str"."""
    library = library_of_table(frame)
    dtypes = {name: library.for_a_model(column).dtype for name, column in library.columns(frame).items()}
    return {name: "str" if dtype.kind in "OUT" else dtype.name for name, dtype in dtypes.items()}


def adapting_code(frame: Any, dtypes: Mapping[Hashable, str]) -> str:
    return f"adapt(side, before=lambda frame: {library_of_table(frame).casting_code(frame, dtypes)})"


def _refuse_other_dtypes(frame: Any, own: Mapping[Hashable, str], wanted: Wanted) -> None:
    """Booleans, as ``get_dummies`` makes them, are exact in every type of number."""
    wrong = {
        name: dtype
        for name, dtype in wanted.items()
        if dtype and dtype != own[name] and (own[name] != "bool" or dtype == "str")
    }
    if wrong:
        has, takes = (" and ".join(dict.fromkeys(each)) for each in ((own[name] for name in wrong), wrong.values()))
        raise PerfguardError(
            f"the frame has {has} in {some(list(map(repr, wrong)), 3)}, but the ONNX model takes {takes} there. "
            f"Dtypes are never cast. To give this side its own, use {adapting_code(frame, wrong)}."
        )


def _numpy_dtype(name: str | None) -> str | None:
    return "object" if name == "str" else name


def by_column(frame: Any, wanted: Wanted, flat: Collection[Hashable] = ()) -> list[FromFrame]:
    """Give an input of shape (rows, 1) for each wanted column, or of shape (rows,) for those in ``flat``."""
    _refuse_other_dtypes(frame, dtypes_of(frame), wanted)
    to_numpy = library_of_table(frame).for_a_model

    def take(name: Hashable, dtype: str | None, shape: tuple[int, ...]) -> Array:
        return np.ascontiguousarray(to_numpy(frame[name]), dtype).reshape(shape)

    shapes = {name: (-1,) if name in flat else (-1, 1) for name in wanted}
    return [FromFrame(functools.partial(take, name, _numpy_dtype(wanted[name]), shapes[name])) for name in wanted]


def common_dtype(dtypes: Collection[str]) -> str:
    return "str" if "str" in dtypes else np.result_type(*dtypes).name


def as_matrix(frame: Any, dtype: str | None) -> FromFrame:
    """One matrix has one dtype, so narrower columns get that of the widest."""
    own = dtypes_of(frame)
    if dtype != common_dtype(own.values()):
        _refuse_other_dtypes(frame, own, dict.fromkeys(own, dtype))
    return FromFrame(functools.partial(np.ascontiguousarray, frame, _numpy_dtype(dtype)))
