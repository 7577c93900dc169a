"""Take rows out of batched arguments, and join the outputs of single rows."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ..arrays.cases import Case
from ..arrays.editing import join_rows, row_taker, take_rows
from ..arrays.nested import Node, map_leaves, rebuild, split
from ..arrays.to_numpy import is_array
from ..errors import PerfguardError
from ..wording import brief, count


def _is_list(value: Any) -> bool:
    return isinstance(value, list)


def _shape(value: Any) -> tuple[int, ...]:
    """A list and a column of Arrow have only a length."""
    return tuple(value.shape) if hasattr(value, "shape") else (len(value),)


def _has_axes(value: Any) -> bool:
    return is_array(value) and len(_shape(value)) > 0


def _is_axis(value: Any) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def checked_axis(name: str, axis: Any) -> int:
    if not _is_axis(axis):
        raise PerfguardError(f"{name}={brief(axis)} is not valid: it must be a whole number, such as 0.")
    return int(axis)


def axes_for(in_axes: Any, args: Sequence[Any]) -> list[int | None]:
    """One axis, or ``None``, for each argument."""
    axes = list(in_axes) if isinstance(in_axes, tuple | list) else [in_axes] * len(args)
    if not all(axis is None or _is_axis(axis) for axis in axes):
        raise PerfguardError(f"in_axes={brief(in_axes)} is not valid: give an int, None, or a tuple of those.")
    if len(axes) != len(args):
        raise PerfguardError(
            f"in_axes={in_axes!r} has {count(len(axes), 'value')} for {count(len(args), 'argument')}. "
            "Give one for each, with None for those that are not batched."
        )
    return [None if axis is None else int(axis) for axis in axes]


class Axis(int):
    """As opposed to an input that is a number."""


class _Rows:
    """It stands in a case for the value whose rows it takes."""

    def __init__(self, take: Callable[[int | slice], Any]) -> None:
        self.take = take


def _row_of(index: int | slice, leaf: Any) -> Any:
    return leaf.take(index) if isinstance(leaf, _Rows) else leaf


class Batch:
    """Which parts of the inputs are batched, and along which axis."""

    def __init__(self, case: Case, axes: Sequence[int | None]) -> None:
        self._axes = axes
        lengths: dict[str, set[int]] = {}

        def measure(name: str, value: Any, axis: int) -> Any:
            shape = _shape(value)
            if not -len(shape) <= axis < len(shape):
                raise PerfguardError(f"{name} has shape {shape}, and so no axis {axis}. Correct in_axes.")
            lengths.setdefault(name, set()).add(shape[axis])
            return value

        self._map(case, measure)
        sizes = set().union(*lengths.values())
        if not sizes:
            raise PerfguardError("no argument is batched. Pass an array or a list, with an in_axes other than None.")
        if len(sizes) > 1:
            found = ", ".join(f"{name} has {' and '.join(map(str, sorted(each)))}" for name, each in lengths.items())
            raise PerfguardError(
                f"the batched arguments have unequal lengths: {found}. Make them equal, or pass what is "
                "not batched by position, with None for it in in_axes, as in in_axes=(0, None)."
            )
        self.size = sizes.pop()
        if not self.size:
            raise PerfguardError("the batch has length 0, so there is nothing to check. Pass at least one item.")

    def _map(self, case: Case, fn: Callable[[str, Any, int], Any]) -> Case:
        def each(name: str, value: Any, axis: int | None, lists_too: bool) -> Any:
            def visit(leaf: Any) -> Any:
                is_batch = _has_axes(leaf) or (lists_too and _is_list(leaf))
                return fn(name, leaf, axis) if is_batch and axis is not None else leaf

            return value if axis is None else map_leaves(visit, value, _is_list if lists_too else None)

        args, kwargs = case
        return Case(
            tuple(each(f"argument {at + 1}", arg, self._axes[at], True) for at, arg in enumerate(args)),
            # A list among the keywords is a setting, such as sizes=[2, 3].
            {key: each(f"kwargs[{key!r}]", value, 0, False) for key, value in kwargs.items()},
        )

    def axes(self, case: Case) -> Case:
        """The inputs with an ``Axis`` in place of each array that is batched."""
        return self._map(case, lambda _, value, axis: value if _is_list(value) else Axis(axis % len(_shape(value))))

    def take(self, case: Case, index: int | slice | list[int]) -> Case:
        """An int drops the batch axis; a slice or a list keeps it."""
        return self._map(case, lambda _, value, axis: take_rows(value, index, axis % len(_shape(value))))

    def items(self, case: Case, keeps_axis: bool) -> Iterator[Case]:
        """Give what ``take`` gives for each row. There may be many, so each is made only when its turn comes."""

        def indices() -> Iterable[int | slice]:
            return map(slice, range(self.size), itertools.count(1)) if keeps_axis else range(self.size)

        def rows(_: str, value: Any, axis: int) -> _Rows:
            return _Rows(row_taker(value, axis % len(_shape(value))))

        def column(marked: Any, given: Any) -> Iterable[Any]:
            if isinstance(marked, _Rows):
                return map(marked.take, indices())
            if marked is given:
                return itertools.repeat(given, self.size)
            return (map_leaves(functools.partial(_row_of, index), marked) for index in indices())

        marked = self._map(case, rows)
        args = zip(*map(column, marked.args, case.args), strict=True) if case.args else [()] * self.size
        values = zip(*map(column, marked.kwargs.values(), case.kwargs.values()), strict=True)
        kwargs = (dict(zip(case.kwargs, each, strict=True)) for each in values) if case.kwargs else [{}] * self.size
        return map(Case, args, kwargs)


def _is_list_of_results(outputs: list[Any], like: list[Any], stack: bool) -> bool:
    """As opposed to a list of a model's outputs, such as InferenceSession.run returns."""
    if not all(_is_list(output) and len(output) == len(like) for output in outputs):
        return True
    added_axes = 1 if stack else 0
    return not all(
        isinstance(whole, np.ndarray) and whole.ndim == np.ndim(part) + added_axes and len(outputs) in whole.shape
        for whole, part in zip(like, outputs[0], strict=True)
    )


def _is_constant(outputs: list[Any], like: Any) -> bool:
    """Such as a sample rate, or the frequencies of a spectrum, beside the results."""
    first = outputs[0]
    if isinstance(like, np.ndarray | np.generic):
        return getattr(first, "shape", None) == like.shape and all(np.array_equal(each, first) for each in outputs)
    return isinstance(like, str | int | float) and all(type(each) is type(like) and each == first for each in outputs)


def _axis_of(first: Any, like: Any, number: int, axis: int) -> int:
    """``axis``, unless the batched output shows that this leaf has its batch elsewhere, as an LSTM's state does."""
    if not (isinstance(first, np.ndarray) and isinstance(like, np.ndarray) and first.ndim == like.ndim):
        return axis
    grown = [each for each in range(like.ndim) if like.shape[each] != first.shape[each]]
    fits = len(grown) == 1 and (first.shape[grown[0]], like.shape[grown[0]]) == (1, number)
    return grown[0] if fits and -like.ndim <= axis < like.ndim else axis


def join(outputs: list[Any], like: Any, axis: int, stack: bool, is_nested: bool = False) -> Any:
    """The outputs of single items in the form of ``like``, the batched call's output.

    What cannot be joined stays a list, which the diff then reports.
    """
    first = outputs[0]
    if _is_list(like) and _is_list_of_results(outputs, like, stack):
        if stack:
            return outputs
        if all(map(_is_list, outputs)):
            return [item for output in outputs for item in output]
    node, whole = split(first), split(like)
    nodes = [split(output) for output in outputs] if node else []
    if node and all(each and each.names == node.names and len(each.children) == len(node.children) for each in nodes):
        parts = whole.children if whole and len(whole.children) == len(node.children) else [None] * len(node.children)
        columns = zip(*(each.children for each in nodes if each), strict=True)
        joined = [join(list(column), part, axis, stack, True) for column, part in zip(columns, parts, strict=True)]
        return rebuild(first, Node(joined, node.names))
    if all(output is None for output in outputs):
        return None
    if is_nested and _is_constant(outputs, like):
        return first
    try:
        return join_rows(outputs, axis if stack else _axis_of(first, like, len(outputs), axis), stack)
    except np.exceptions.AxisError:
        raise PerfguardError(
            f"an output has shape {np.shape(first)}, and so no axis {axis}. Correct out_axis."
        ) from None
    except ValueError:
        return outputs
