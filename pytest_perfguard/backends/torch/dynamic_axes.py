"""Find the arrays and axes that ``load(dynamic=)`` names."""

from typing import Any, NamedTuple

from ...arrays.cases import Case
from ...arrays.nested import leaves
from ...arrays.to_numpy import is_dense_array
from ...errors import PerfguardError
from ...wording import suggest
from ..runners import Dynamic, argument_names

__tracebackhide__ = True


class ArrayAxes(NamedTuple):
    array: Any
    argument: str
    axes: tuple[int, ...]


def dynamic_axes(module: Any, dynamic: Dynamic | None, case: Case) -> list[ArrayAxes]:
    """The dynamic axes of each array among the arguments, in order. The default is the first axis."""
    args, kwargs = case
    names = argument_names(module)
    names += [f"argument {at}" for at in range(len(names), len(args))]
    given = {**dict(zip(names, args, strict=False)), **kwargs}
    wanted = {}
    for key, axes in (dynamic or {}).items():
        name = names[key] if isinstance(key, int) and 0 <= key < len(names) else key
        if name not in given:
            raise PerfguardError(
                f"dynamic has {key!r}, but the model was given no such argument. {suggest(key, given)}"
            )
        wanted[name] = axes
    found = []
    for name, value in given.items():
        for array in filter(is_dense_array, leaves(value)):
            axes = wanted.get(name, ()) if dynamic is not None else (0,)[: array.ndim]
            if wrong := [axis for axis in axes if not -array.ndim <= axis < array.ndim]:
                raise PerfguardError(f"dynamic has axis {wrong[0]} for {name}, whose shape is {tuple(array.shape)}.")
            found.append(ArrayAxes(array, name, tuple(sorted({axis % array.ndim for axis in axes}))))
    return found
