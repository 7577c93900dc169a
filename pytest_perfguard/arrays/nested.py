"""Nested values: take containers apart and put them together again."""

import copy
import dataclasses
import itertools
from collections import UserDict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from ..errors import NestingError
from ..log import logger
from .libraries import containers_of, library_of

MAX_DEPTH = 64
MOST_PARTS = 10**8
_PARTS_BEFORE_COUNTING = 10**5  # Counting takes a walk of its own, which a small value is spared.
SCALARS = frozenset({bool, int, float, complex, str, bytes, type(None)})
_PLAIN_LEAVES = SCALARS | {np.ndarray}  # Most values are these, and they are told apart first.


class Outputs(tuple[Any, ...]):
    """A model's outputs, by position or by name."""

    names: tuple[str, ...]

    def __new__(cls, values: Iterable[Any], names: Iterable[str] = ()) -> "Outputs":
        outputs = super().__new__(cls, values)
        outputs.names = tuple(names)
        return outputs

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, str):
            return super().__getitem__(key)
        if key not in self.names:
            raise KeyError(f"no output is named {key!r}; there are: {', '.join(self.names)}")
        return super().__getitem__(self.names.index(key))


def unwrap_single(value: Any) -> Any:
    return value[0] if isinstance(value, Outputs) and len(value) == 1 else value


class Node(NamedTuple):
    """A container's children, with their names where they have any."""

    children: Sequence[Any]
    names: Sequence[Any] | None = None


def is_flat_list(value: Any) -> bool:
    """A list of Python scalars counts as one leaf, which keeps long ones fast."""
    return type(value) is list and SCALARS.issuperset(map(type, value))


def split(value: Any) -> Node | None:
    """The children of a container, or ``None`` for a leaf."""
    if type(value) is tuple:
        return Node(value)
    if type(value) in _PLAIN_LEAVES or is_flat_list(value):
        return None
    if type(value) is dict:
        return Node(list(value.values()), list(value))
    if isinstance(value, Outputs):
        return Node(tuple(value), value.names)
    if isinstance(value, tuple):
        fields = getattr(value, "_fields", None) or getattr(value, "__match_args__", None)
        return Node(tuple(value), fields if fields and len(fields) == len(value) else None)
    if isinstance(value, list | deque):
        return Node(list(value))
    if isinstance(value, Mapping) and library_of(value) is None:  # some sparse arrays are dicts
        return Node(list(value.values()), list(value))
    if isinstance(value, SimpleNamespace):
        return Node(list(vars(value).values()), list(vars(value)))
    if dataclasses.is_dataclass(value) and not isinstance(value, type) and not callable(value):
        names = [field.name for field in dataclasses.fields(value) if hasattr(value, field.name)]
        return Node([getattr(value, name) for name in names], names)
    if (containers := containers_of(value)) is not None:
        parts = containers.parts_of(value)
        return Node(list(parts.values()), list(parts))
    return None


def rebuild(like: Any, node: Node) -> Any:
    """A container of the same type as ``like`` that holds ``node``'s children."""
    kind, children = type(like), node.children
    if kind in (tuple, list):
        return kind(children)
    if isinstance(like, Outputs):
        return Outputs(children, like.names)
    if isinstance(like, deque):
        return deque(children, like.maxlen)
    if isinstance(like, tuple | list):
        try:
            return kind._make(children) if hasattr(kind, "_make") else kind(children)
        except TypeError:
            return tuple(children)
    items = dict(zip(node.names or (), children, strict=True))
    if kind is dict:
        return items
    if containers := containers_of(like):
        return containers.with_parts(like, items)
    if isinstance(like, Mapping) and not isinstance(like, dict | UserDict):
        # A shallow copy of an unknown mapping could share its store with the original.
        try:
            built = kind(items)
            return built if list(built) == list(items) else items
        except Exception:
            logger.debug("a %s cannot be built from a dict", kind.__name__, exc_info=True)
            return items
    clone = copy.copy(like)
    for name, child in items.items():
        if not isinstance(like, Mapping):
            object.__setattr__(clone, name, child)
            continue
        try:
            clone[name] = child
        except TypeError:  # a frozen dict
            return items
    return clone


def check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise NestingError(
            f"the value contains itself, or is nested more than {MAX_DEPTH} levels deep. "
            "Return only the arrays that matter."
        )


def _parts(value: Any, split_up: Callable[[Any], Node | None], known: dict[int, tuple[int, object]], depth: int) -> int:
    if id(value) not in known:
        if (node := split_up(value)) is None:
            return 1
        check_depth(depth)
        number = 1 + sum(_parts(child, split_up, known, depth + 1) for child in node.children)
        known[id(value)] = number, value  # It stays alive, so that its id is not reused.
    return known[id(value)][0]


def refuse_endless(value: Any, split_up: Callable[[Any], Node | None] = split) -> None:
    """A walk meets a part once for each way that leads to it, so 30 levels of ``[x, x]`` take a billion steps."""
    if _parts(value, split_up, {}, 0) > MOST_PARTS:
        raise NestingError(
            f"the value has more than {MOST_PARTS:,} parts, if one that it holds in several places is counted each "
            "time. Return only the arrays that matter."
        )


def _splitter(value: Any, is_leaf: Callable[[Any], bool] | None) -> Callable[[Any, int], Node | None]:
    """``split`` for one walk through ``value``, which it keeps within bounds."""
    steps = itertools.count()

    def split_up(each: Any) -> Node | None:
        return None if is_leaf and is_leaf(each) else split(each)

    def step(each: Any, depth: int) -> Node | None:
        if next(steps) == _PARTS_BEFORE_COUNTING:
            refuse_endless(value, split_up)
        if (node := split_up(each)) is not None:
            check_depth(depth)
        return node

    return step


def _mapped(fn: Callable[[Any], Any], value: Any, step: Callable[[Any, int], Node | None], depth: int) -> Any:
    if type(value) is np.ndarray or (node := step(value, depth)) is None:
        return fn(value)
    return rebuild(value, Node([_mapped(fn, child, step, depth + 1) for child in node.children], node.names))


def map_leaves(fn: Callable[[Any], Any], value: Any, is_leaf: Callable[[Any], bool] | None = None) -> Any:
    return fn(value) if type(value) in _PLAIN_LEAVES else _mapped(fn, value, _splitter(value, is_leaf), 0)


def _leaves(value: Any, step: Callable[[Any, int], Node | None], depth: int) -> Iterator[Any]:
    if (node := step(value, depth)) is None:
        yield value
        return
    for child in node.children:
        yield from _leaves(child, step, depth + 1)


def leaves(value: Any, is_leaf: Callable[[Any], bool] | None = None) -> Iterator[Any]:
    return iter([value]) if type(value) in _PLAIN_LEAVES else _leaves(value, _splitter(value, is_leaf), 0)
