"""The parts of a case that hold values: arrays, plain values and models, also inside the user's own objects."""

import array
import functools
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import Enum
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from ..caches import cached
from ..errors import NestingError
from .cases import Case
from .copies import copy_inputs, is_plain_function
from .editing import floats_in, map_floats
from .libraries import Array, imported_libraries
from .nested import MAX_DEPTH, SCALARS, Node, leaves, map_leaves, split
from .to_numpy import dtype_name, is_array, is_dense_array, size_of

_WIDE_BITS = 64
_PLAIN_VALUES = (np.generic, set, bytearray, array.array, int, float, complex, str, bytes, type(None))


def held_by(value: Any, known: Mapping[int, str]) -> dict[str, Any] | None:
    return next((library.arrays_of(value, known) for library in imported_libraries() if library.is_model(value)), None)


def is_model(value: Any) -> bool:
    """True for a module or an optimiser."""
    return type(value) not in SCALARS and any(library.is_model(value) for library in imported_libraries())


def _public_fields(value: Any) -> Node | None:
    """Private attributes and cached properties are where objects keep what they can compute again."""
    if is_plain_function(value) or isinstance(value, ModuleType | Enum):
        return None
    fields = {
        name: field
        for name, field in getattr(value, "__dict__", {}).items()
        if not (name.startswith("_") or isinstance(getattr(type(value), name, None), functools.cached_property))
    }
    return Node(list(fields.values()), list(fields))


def _is_plain_sequence(value: Any) -> bool:
    """A list of numbers, or of rows of numbers, is one array."""
    return type(value) in (list, tuple) and all(
        type(row) in SCALARS or (type(row) in (list, tuple) and SCALARS.issuperset(map(type, row))) for row in value
    )


class Part(NamedTuple):
    path: str
    value: Any
    owners: tuple[Any, ...]  # These are the containers and objects around it.


def parts_of(value: Any, with_all: bool = False) -> Iterator[Part]:
    """Give the arrays and the models in a value, and the plain values that are no object's attributes.

    ``with_all`` adds those attributes, and the objects that have no public ones.
    """
    pending, opened = [(Part("", value, ()), False)], set[int]()
    while pending:
        part, is_attribute = pending.pop()
        if is_array(part.value) or is_model(part.value):
            yield part
        elif isinstance(part.value, _PLAIN_VALUES) or _is_plain_sequence(part.value):
            yield from () if is_attribute and not with_all else [part]
        elif id(part.value) not in opened and len(part.owners) < MAX_DEPTH:
            opened.add(id(part.value))
            container = split(part.value)
            children, names = container or _public_fields(part.value) or Node([])
            yield from [part] * (with_all and not (container or children))
            for key, child in reversed(list(zip(names or range(len(children)), children, strict=True))):
                path = f"{part.path}.{key}" if isinstance(key, str) else f"{part.path}[{key!r}]"
                pending.append((Part(path, child, (*part.owners, part.value)), is_attribute or not container))


def models_in(value: Any) -> list[Any]:
    return [part.value for part in parts_of(value) if is_model(part.value)]


def bytes_in(value: Any) -> int:
    """Unlike ``size_of``, this counts what models and the user's own objects hold."""
    parts = (part.value for part in parts_of(value))
    return sum(size_of(held_by(each, {}) or each) or sys.getsizeof(each) for each in parts)


def held_arrays(case: object) -> set[int]:
    """Give the ids of the arrays that a model holds. If one is an argument too, only a copy of both keeps them one."""
    return {id(each) for model in models_in(case) for each in (held_by(model, {}) or {}).values()}


def map_floats_and_weights(change: Callable[[Array], Array], case: Case) -> Case:
    if not models_in(case):
        return Case(*map_floats(change, case))
    own = copy_inputs(case)
    # A model that cannot be copied is the user's own.
    originals = set(map(id, models_in(case)))
    models, held = [model for model in models_in(own) if id(model) not in originals], held_arrays(own)
    for library in imported_libraries():
        library.replace_floats(models, change)
    return Case(*map_leaves(lambda leaf: leaf if id(leaf) in held else map_floats(change, leaf), own))


@cached()
def _bits_of(dtype: object) -> tuple[int, ...]:
    kind = re.match(r"(b?float|complex)(\d+)", getattr(dtype, "name", None) or str(dtype))
    return (int(kind[2]) // (2 if kind[1] == "complex" else 1),) if kind else ()


def _bits_in(value: Any) -> Sequence[int]:
    if is_dense_array(value) or isinstance(value, np.generic):  # The values need not come to the host for this.
        return _bits_of(value.dtype if type(value) is np.ndarray else dtype_name(value))
    return [8 * floats.real.itemsize for floats in floats_in(value)]


def float_bits(case: Case) -> Iterator[int]:
    """Give the width of each array of floats. A Python float takes that of the array that it meets, and has none."""
    for argument in (*case.args, *case.kwargs.values()):
        for value in [argument] if is_array(argument) else (part.value for part in parts_of(argument)):
            held = None if is_array(value) else held_by(value, {})
            for each in [value] if held is None else held.values():
                yield from _bits_in(each)


def has_only_float64(case: Case) -> bool:
    """Tell whether it has floats, and none that is narrower."""
    bits = float_bits(case)
    return next(bits, 0) >= _WIDE_BITS and all(each >= _WIDE_BITS for each in bits)


def objects_in(args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """Give the leaves that are neither arrays nor scalars. Most calls have none, which is quick to see."""
    others = [each for each in (*args, *kwargs.values()) if not (type(each) in SCALARS or is_array(each))]
    try:
        return [leaf for leaf in leaves(others) if not (type(leaf) in SCALARS or is_array(leaf))] if others else []
    except NestingError:  # It contains itself, and has been copied as a whole.
        return []
