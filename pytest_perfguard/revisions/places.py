"""Name a test's parameters and checks so that the same one has the same name in every revision."""

import ast
import contextlib
import inspect
import linecache
import re
from collections.abc import Collection, Iterator, Mapping
from enum import Enum
from pathlib import PurePath
from types import FrameType
from typing import NamedTuple

from ..caches import cached

_DEEPEST, _MOST_ITEMS = 3, 20
_UNNAMED = "<a "
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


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
    with contextlib.suppress(Exception):  # A proxy may raise anything.
        if callable(value) and isinstance(name := getattr(value, "__name__", None), str):
            return name
    names = (inspect.getattr_static(value, name, None) for name in ("__name__", "name", "id"))
    return next((name for name in names if isinstance(name, str)), f"{_UNNAMED}{type(value).__name__}>")


class Identity(NamedTuple):
    """A test, with the top of its tree left out of each path."""

    id: str
    function: str  # its id without the parameters
    parameters: str  # their labels

    def found_among(self, tests: Collection["Identity"]) -> "Identity | None":
        """Labels go before ids, since pytest numbers some values, and an entry that is added shifts those numbers."""
        if self in tests:
            return self
        same_labels = [each for each in tests if each[1:] == self[1:] and _UNNAMED not in self.parameters]
        return same_labels[0] if len(same_labels) == 1 else None


def _loop_variables(target: ast.expr, values: ast.expr) -> Iterator[str]:
    """An index from ``enumerate`` is left out, since an entry that is added shifts it."""
    if isinstance(values, ast.List | ast.Tuple) and not any(isinstance(each, ast.Starred) for each in values.elts):
        return iter(())  # Both revisions run the same list, even if a function in it has another name now.
    if isinstance(target, ast.Tuple) and re.match(r"enumerate\(", ast.unparse(values)):
        target = target.elts[-1]
    return (each.id for each in ast.walk(target) if isinstance(each, ast.Name))


@cached()
def _variables_of_loops_around(file: str, line: int) -> tuple[str, ...]:
    names: list[str] = []
    for node in ast.walk(ast.parse("".join(linecache.getlines(file)))):
        if isinstance(node, (ast.For, ast.AsyncFor, *_COMPREHENSIONS)) and node.lineno <= line <= (
            node.end_lineno or 0
        ):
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


def current_place(test_files: Collection[str], earlier: Mapping[int, Place], position: int, root: str) -> Place:
    """``root`` is left out of the labels, since each revision has its own."""
    lines: list[tuple[str, int]] = []
    labels: list[str] = []
    frame: FrameType | None = inspect.currentframe()
    while frame is not None:
        file = frame.f_code.co_filename
        if file in test_files or PurePath(file).name == "conftest.py":
            lines.append((PurePath(file).name, frame.f_lineno))
            names = _variables_of_loops_around(file, frame.f_lineno)
            labels += [label_of(frame.f_locals[name]).replace(root, "") for name in names if name in frame.f_locals]
        frame = frame.f_back
    before = [place for number, place in earlier.items() if number < position and place.lines == tuple(lines)]
    return Place(tuple(lines), tuple(labels), sum(place.labels == tuple(labels) for place in before), len(before))
