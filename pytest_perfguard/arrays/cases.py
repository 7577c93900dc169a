"""The arguments of one call, and who gets which copy of them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .copies import copy_inputs
from .libraries import expect, library_of
from .nested import is_flat_list, leaves, map_leaves
from .overlaps import CACHE_LINE, can_overlap, copies_in_one_block, has_plain_memory, overlaps_in, span_of
from .tables import table_library_of
from .to_numpy import size_of

_LARGE_BYTES = 16 * 2**20


class Case(NamedTuple):
    """The arguments of one call of a side."""

    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]


class Several(Case):
    """Several cases as one, of which a call is one pass over them all. They are its ``args``.

    Its ``kwargs`` hold their ``names``. A bundle's may also hold each one's ``starts``, and for each output how much
    ``agreed`` in the cases that it leaves out. That is plain data, so it is copied and stored as any case is.
    """

    __slots__ = ()


def cases_in(case: Case) -> Sequence[Case]:
    return case.args if isinstance(case, Several) else [case]


def case(*args: Any, **kwargs: Any) -> Case:
    """The arguments of one call, with keywords.

    Example:
        >>> from pytest_perfguard import adapt, case
        >>> adapt(sorted, before=lambda items: case(items, reverse=True))([1, 2])
        [2, 1]
    """
    return Case(args, kwargs)


def as_case(value: Any) -> Case:
    """A tuple is the arguments of a call, and anything else is its one argument."""
    if isinstance(value, Case):
        return value
    return Case(tuple(value) if isinstance(value, tuple) else (value,), {})


Argument = int | str  # An argument is known by its position or its keyword.


def arguments_of(case: Case) -> dict[Argument, Any]:
    return dict([*enumerate(case.args), *case.kwargs.items()])


def name_of(argument: Argument, names: Sequence[str]) -> str:
    """``names`` are those of the positional arguments, as far as they are known."""
    if isinstance(argument, str):
        return argument
    return names[argument] if argument < len(names) else f"argument {argument + 1}"


def by_name(case: Case) -> dict[str, object]:
    """As a bundle stores them. Each array is stored alone, so views that overlap are listed."""
    if isinstance(case, Several):
        return {**by_name(case.args[0]), "more": list(map(by_name, case.args[1:])), "cases": dict(case.kwargs)}
    named: dict[str, object] = {"args": case.args, "kwargs": dict(case.kwargs)}
    return {**named, "overlaps": overlaps} if (overlaps := overlaps_in(list(leaves(named)))) else named


def from_names(named: Mapping[str, Any]) -> Case:
    if "cases" not in named:
        return _one_from_names(named)
    cases = tuple(map(_one_from_names, [named, *named["more"]]))
    expect(len(named["cases"]["names"]) == len(cases), "a name for each case")
    return Several(cases, named["cases"])


def _one_from_names(named: Mapping[str, Any]) -> Case:
    case = Case(named["args"], named["kwargs"])
    if not named.get("overlaps"):
        return case
    found, joined = list(leaves(case)), dict[int, object]()
    for group in named["overlaps"]:
        views, offsets = [found[at] for at, _ in group], [offset for _, offset in group]
        new = {id(view): view for view in views if id(view) not in joined}
        spans = [span.end - span.start for view in new.values() if can_overlap(view) and (span := span_of(view))]
        expect(len(spans) == len(views) and 0 <= min(offsets) <= max(offsets) < sum(spans) + CACHE_LINE, "an overlap")
        joined.update(zip(map(id, views), copies_in_one_block(views, offsets), strict=True))
    restored: Case = map_leaves(lambda leaf: joined.get(id(leaf), leaf), case)
    return restored


def is_large(value: object) -> bool:
    """Too large to keep a copy of, just in case."""
    return size_of(value) >= _LARGE_BYTES


def _is_plain_buffer(leaf: object) -> bool:
    """As opposed to pandas' and sparse objects, in which one side's calls would fill caches for the other's."""
    if library := library_of(leaf):
        return library.is_dense(leaf) and not table_library_of(leaf)
    return is_flat_list(leaf) or (isinstance(leaf, np.ndarray) and has_plain_memory(leaf))


def as_given(case: Case) -> Case:
    """What each side's copies are made from. Large arrays are the user's own, which no side gets to see."""
    kept: Case = copy_inputs(case, lambda leaf: leaf if _is_plain_buffer(leaf) and is_large(leaf) else None)
    return kept


class SharedBuffers:
    """One copy of each dense input for both sides, since where a buffer lies can change its speed by a third."""

    def __init__(self) -> None:
        self._copies: dict[int, tuple[object, object]] = {}

    def copy_of(self, case: Case) -> Case:
        new = [leaf for leaf in leaves(case) if _is_plain_buffer(leaf) and id(leaf) not in self._copies]
        self._copies.update((id(leaf), (leaf, clone)) for leaf, clone in zip(new, copy_inputs(tuple(new)), strict=True))
        own: Case = copy_inputs(case, lambda leaf: self._copies[id(leaf)][1] if id(leaf) in self._copies else None)
        return own
