"""Name a test's parameters and checks so that the same one has the same name in every revision."""

import ast
import inspect
import linecache
import re
import traceback
from collections.abc import Collection, Iterator, Sequence
from enum import Enum
from pathlib import Path, PurePath
from typing import NamedTuple, TypeVar

from ..caches import cached
from ..log import logger
from .imports import is_installed

Entry = TypeVar("Entry")
_DEEPEST, _MOST_ITEMS = 3, 20  # A parameter may be a whole data set, of which a label needs only the start.
_UNNAMED = "<a "
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_LOOPS = (ast.For, ast.AsyncFor, *_COMPREHENSIONS)


def label_of(value: object, depth: int = 0) -> str:
    """What a value is called, without anything that a new release of the code may change, such as its repr."""
    if isinstance(value, Enum):
        return value.name
    if value is None or isinstance(value, str | bytes | int | float | complex | PurePath):
        return str(value)
    if type(value) in (tuple, list, dict) and depth < _DEEPEST and isinstance(value, Collection):
        items = list(value.items() if isinstance(value, dict) else value)[:_MOST_ITEMS]
        return f"({', '.join(label_of(item, depth + 1) for item in items)})"
    if inspect.isfunction(value) and value.__name__ == "<lambda>":
        constants = [each for each in value.__code__.co_consts if not inspect.iscode(each)]
        return f"lambda {value.__code__.co_names} {constants}"
    if type(value).__module__ == "numpy" and getattr(value, "shape", None) == ():
        return str(value)
    try:
        if callable(value) and isinstance(name := getattr(value, "__name__", None), str):
            return name
    except Exception:  # A proxy may raise anything.
        logger.debug("a value does not tell its name", exc_info=True)
    names = (inspect.getattr_static(value, name, None) for name in ("__name__", "name", "id"))
    return next((name for name in names if isinstance(name, str)), f"{_UNNAMED}{type(value).__name__}>")


class Identity(NamedTuple):
    """A test, with the top of its tree left out of each path."""

    id: str
    function: str  # This is the id without the parameters.
    parameters: str  # These are the labels of their values.

    @property
    def is_unnamed(self) -> bool:
        """Whether its labels do not tell its values from others."""
        return _UNNAMED in self.parameters

    def found_among(self, tests: Collection["Identity"]) -> "Identity | None":
        """Labels go before ids, since pytest numbers some values, and an entry that is added shifts those numbers."""
        if self in tests:
            return self
        same_labels = [each for each in tests if each[1:] == self[1:] and not self.is_unnamed]
        return same_labels[0] if len(same_labels) == 1 else None


def _loop_variables(target: ast.expr, values: ast.expr) -> Iterator[str]:
    """An index from ``enumerate`` is left out, since an entry that is added shifts it."""
    if isinstance(target, ast.Tuple) and re.match(r"enumerate\(", ast.unparse(values)):
        target = target.elts[-1]
    return (each.id for each in ast.walk(target) if isinstance(each, ast.Name))


@cached()
def _variables_of_loops_around(file: str, line: int) -> tuple[str, ...]:
    names: list[str] = []
    for node in ast.walk(ast.parse("".join(linecache.getlines(file)))):
        if isinstance(node, _LOOPS) and node.lineno <= line <= (node.end_lineno or 0):
            for loop in node.generators if isinstance(node, _COMPREHENSIONS) else [node]:
                names += _loop_variables(loop.target, loop.iter)
    return tuple(names)


class Place(NamedTuple):
    """Where a test makes a check."""

    lines: tuple[tuple[str, int], ...]  # The calls that lead to it, by the name of their file.
    labels: tuple[str, ...]  # The values of the loops around those calls.
    number: int  # How many earlier checks had the same lines and labels.
    number_on_lines: int  # How many had the same lines.

    def is_like(self, other: "Place", by_labels: bool) -> bool:
        if by_labels:
            return (self.lines, self.labels, self.number) == (other.lines, other.labels, other.number)
        return (self.lines, self.number_on_lines) == (other.lines, other.number_on_lines)


class Places:
    """The place of each check in one run of a test, by its position. ``test_parts`` are relative to ``root``."""

    def __init__(self, root: str, test_parts: Collection[str]) -> None:
        self._root, self._parts = root, set(map(Path, test_parts))
        self.by_position: dict[int, Place] = {}

    def _is_test_file(self, file: str) -> bool:
        if is_installed(file) or not (path := Path(file).resolve()).is_relative_to(self._root):
            return False
        relative = path.relative_to(self._root)
        return file.endswith(".py") and not self._parts.isdisjoint((relative, *relative.parents))

    def meet(self, position: int) -> Place:
        """Call from within the check."""
        lines: list[tuple[str, int]] = []
        labels: list[str] = []
        for frame, line in traceback.walk_stack(inspect.currentframe()):
            if self._is_test_file(file := frame.f_code.co_filename):
                lines.append((PurePath(file).name, line))
                names = (name for name in _variables_of_loops_around(file, line) if name in frame.f_locals)
                labels += [label_of(frame.f_locals[name]).replace(self._root, "") for name in names]
        before = [each for number, each in self.by_position.items() if number < position and each.lines == tuple(lines)]
        place = Place(tuple(lines), tuple(labels), sum(each.labels == tuple(labels) for each in before), len(before))
        self.by_position[position] = place
        return place


def renamed_from(today: Entry, todays: Sequence[Entry], olds: Sequence[Entry]) -> Entry | None:
    """If the old list is as long, and has in this entry's place one that is gone, then they are the same entry."""
    if len(olds) != len(todays) or today not in todays:
        return None
    old = olds[todays.index(today)]
    return None if old in todays else old
