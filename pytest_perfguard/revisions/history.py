"""Tell from their source whether a test, or what it uses from other test files, has changed since a revision."""

import ast
import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ..caches import cached

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_BLOCKS = (ast.If, ast.Try, ast.With)
# Gives the test file that an import in this file names, by its module and level. None for source or a library.
Resolver = Callable[[Path, str, int], Path | None]


class Name(NamedTuple):
    """A name at the top level of a file of today's checkout."""

    file: Path
    name: str


def one_name_each(statement: ast.stmt) -> list[ast.stmt]:
    """An import as one statement for each of its names. Any other statement stays as it is."""
    if not isinstance(statement, ast.Import | ast.ImportFrom):
        return [statement]
    fields = dict(ast.iter_fields(statement))
    return [ast.copy_location(type(statement)(**{**fields, "names": [name]}), statement) for name in statement.names]


def _statements(body: Sequence[ast.stmt]) -> Iterator[ast.stmt]:
    """Yield a statement for each imported name, and those inside ``if``, ``try`` and ``with`` by themselves."""
    for statement in body:
        if isinstance(statement, _BLOCKS):
            parts = [statement, *getattr(statement, "handlers", ())]
            for field in ("body", "orelse", "finalbody"):
                yield from _statements([each for part in parts for each in getattr(part, field, ())])
        else:
            yield from one_name_each(statement)


def _sets(statement: ast.stmt, name: str) -> bool:
    """Whether it binds the name, or changes what that stands for, as ``CASES.append(...)`` does."""
    if isinstance(statement, (*_FUNCTIONS, ast.ClassDef)):
        return statement.name == name
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return name == (statement.names[0].asname or statement.names[0].name.partition(".")[0])
    for node in ast.walk(statement):
        is_stored = isinstance(getattr(node, "ctx", None), ast.Store)
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            node = node.value.func
            is_stored = isinstance(node, ast.Attribute)
        while is_stored and isinstance(node, ast.Attribute | ast.Subscript):
            node = node.value
        if is_stored and isinstance(node, ast.Name) and node.id == name:
            return True
    return False


def _essence(statement: ast.stmt, test: str, with_parameters: bool) -> ast.stmt:
    """The statement without docstrings, marks, parameters and other tests, which cannot make this test fail."""
    statement = copy.deepcopy(statement)
    for node in ast.walk(statement):
        if isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
            node.body = node.body[1:] if ast.get_docstring(node) is not None else node.body
            node.decorator_list = [
                each
                for each in node.decorator_list
                if "mark." not in (name := ast.unparse(getattr(each, "func", each)))
                or (with_parameters and name.endswith("parametrize"))
            ]
            for call in (each for each in node.decorator_list if isinstance(each, ast.Call) and not with_parameters):
                call.keywords = [each for each in call.keywords if each.arg not in ("params", "ids")]
        if isinstance(node, ast.ClassDef):
            node.body = [
                each
                for each in node.body
                if not (isinstance(each, _FUNCTIONS) and each.name.startswith("test") and each.name != test)
            ]
    return statement


class History:
    def __init__(self, old_file: Callable[[Path], Path], resolve: Resolver) -> None:
        self._old_file, self._resolve = old_file, resolve

    @cached()
    def _statements_in(self, file: Path) -> list[ast.stmt]:
        try:
            return list(_statements(ast.parse(file.read_bytes()).body))
        except (OSError, SyntaxError):  # The old revision has no such tests.
            return []

    def _imported(self, file: Path, statement: ast.stmt, attributes: Iterable[str]) -> Iterator[Name]:
        """What an import brings from another test file. Of a whole module, the attributes that are read."""
        if isinstance(statement, ast.Import):
            module = self._resolve(file, statement.names[0].name, 0)
        elif isinstance(statement, ast.ImportFrom):
            parent, name = statement.module or "", statement.names[0].name
            module = self._resolve(file, f"{parent}.{name}".lstrip("."), statement.level)
            if not module and (source := self._resolve(file, parent, statement.level)):
                yield Name(source, name)
        else:
            return
        yield from (Name(module, attribute) for attribute in attributes if module)

    def _used_by(self, name: Name, definition: Sequence[ast.stmt]) -> Iterator[Name]:
        nodes = [node for statement in definition for node in ast.walk(statement)]
        read = {node.id for node in nodes if isinstance(node, ast.Name)}
        attributes = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
        yield from (Name(name.file, each) for each in read)
        for statement in (*self._statements_in(name.file), *(node for node in nodes if isinstance(node, ast.stmt))):
            if isinstance(statement, ast.ImportFrom) and statement.names[0].name == "*":
                source = self._resolve(name.file, statement.module or "", statement.level)
                yield from (Name(source, each) for each in read if source)
            elif isinstance(statement, ast.Import | ast.ImportFrom):
                for single in one_name_each(statement):
                    if any(_sets(single, each) for each in read):
                        yield from self._imported(name.file, single, attributes)

    def has_changed(self, names: Iterable[Name], test: str, with_parameters: bool = False) -> bool:
        """Whether any of these, or anything that they read, is defined otherwise than at the revision."""
        pending, seen = list(names), set[Name]()
        while pending:
            if (name := pending.pop()) in seen:
                continue
            seen.add(name)
            today, old = (
                [_essence(each, test, with_parameters) for each in self._statements_in(file) if _sets(each, name.name)]
                for file in (name.file, self._old_file(name.file))
            )
            if today and list(map(ast.dump, today)) != list(map(ast.dump, old)):
                return True
            pending += self._used_by(name, today)
            pending += (each for statement in today for each in self._imported(name.file, statement, ()))
        return False
