"""In the helper: import today's tests on the old code, so that a name that it lacks fails only what uses it."""

import ast
import os
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from ..log import logger
from .failures import Missing, lacks_a_file
from .history import one_name_each
from .imports import MENDED

_RECOVERY = "__perfguard_recovery__"  # Its name among a module's globals.
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def _template(source: str, at: ast.stmt | ast.expr) -> Any:
    (node,) = ast.parse(source).body
    for each in ast.walk(node):
        ast.copy_location(each, at)
    return node


def _guarded(statement: ast.stmt, on_error: str) -> ast.stmt:
    guard: ast.Try = _template(f"try: pass\nexcept BaseException: {_RECOVERY}.{on_error}", statement)
    guard.body = [statement]
    return guard


def _is_preamble(statement: ast.stmt) -> bool:
    is_docstring = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return is_docstring or (isinstance(statement, ast.ImportFrom) and statement.module == "__future__")


def _is_plain_mark(decorator: ast.expr) -> bool:
    """Such as a ``skipif``. Today's code has run the test, so the old code can do without it."""
    name = ast.unparse(getattr(decorator, "func", decorator))
    return "mark." in name and not name.endswith("parametrize")


def _stored_names(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.alias):
        yield node.asname or node.name.partition(".")[0]
    elif isinstance(node, _SCOPES):
        yield node.name
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    else:
        for child in ast.iter_child_nodes(node):
            yield from _stored_names(child)


class _PartByPart(ast.NodeTransformer):
    """Rewrites a statement so that each part of it that runs on import may fail alone."""

    def __init__(self) -> None:
        self._of_class: set[str] = set()  # A lambda cannot see these.

    def statements(self, body: Sequence[ast.stmt]) -> list[ast.stmt]:
        single = (each for statement in body for each in one_name_each(statement))
        return [each if _is_preamble(each) else self._alone(each) for each in single]

    def _alone(self, statement: ast.stmt) -> ast.stmt:
        # pytest would warn about a test that is no function, so a definition that fails binds nothing.
        names = [] if isinstance(statement, _SCOPES) else list(_stored_names(statement))
        lost = statement.name if isinstance(statement, _SCOPES) else ""
        return _guarded(self.visit(statement), f"give_up(locals(), {names!r}, {lost!r})")

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Try | ast.Lambda):  # The first has its own handlers, and the second runs later.
            return node
        body, outer = getattr(node, "body", None), self._of_class
        if not (isinstance(node, ast.stmt) and isinstance(body, list)):
            return self._attempted(self.generic_visit(node))
        vars(node)["body"] = []
        marks = [_is_plain_mark(each) for each in getattr(node, "decorator_list", ())]
        self.generic_visit(node)
        for position in (position for position, is_mark in enumerate(marks) if is_mark):
            decorators = vars(node)["decorator_list"]
            mark: ast.Call = _template(f"{_RECOVERY}.unless_missing()", decorators[position]).value
            mark.args, decorators[position] = [decorators[position]], mark
        if isinstance(node, ast.ClassDef):
            self._of_class = {name for each in body for name in _stored_names(each)}
        is_function = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        vars(node)["body"], self._of_class = body if is_function else self.statements(body), outer
        return node

    def _attempted(self, node: ast.AST) -> ast.AST:
        if not isinstance(node, ast.Name | ast.Attribute | ast.Subscript | ast.Call):
            return node
        needs_its_scope = any(
            isinstance(each, ast.NamedExpr) or getattr(each, "id", None) in (*self._of_class, "locals", "vars")
            for each in ast.walk(node)
        )
        if needs_its_scope or not isinstance(getattr(node, "ctx", ast.Load()), ast.Load):
            return node
        name = getattr(node, "attr", None) or getattr(node, "id", "missing")
        attempt: ast.Call = _template(f"{_RECOVERY}.attempt(lambda: 0, {name!r})", node).value
        vars(attempt.args[0])["body"] = node
        return attempt


class _Recovery:
    """Runs a top-level statement that has failed once more, part by part."""

    def __init__(self, file: str, source: bytes, lost: dict[tuple[str, str], BaseException]) -> None:
        self._file, self._source, self._lost = file, source, lost

    @staticmethod
    def _tolerated() -> BaseException:
        """The error that is being handled, which may be pytest's skip. A missing file fails the whole module."""
        error = sys.exc_info()[1]
        assert error
        if isinstance(error, KeyboardInterrupt | SystemExit) or lacks_a_file(error):
            raise error
        return error

    @staticmethod
    def unless_missing(mark: object) -> object:
        return (lambda test: test) if type(mark) is Missing else mark

    def retry(self, position: int, namespace: dict[str, Any]) -> None:
        self._tolerated()
        os.environ[MENDED] = os.pathsep.join({self._file, *filter(None, os.getenv(MENDED, "").split(os.pathsep))})
        body = ast.parse(self._source, self._file).body
        # Python compiles `name.function()` otherwise if it sees that the name is imported.
        never: ast.If = _template("if False: pass", body[position])
        never.body += [
            each for each in body if isinstance(each, ast.Import | ast.ImportFrom) and not _is_preamble(each)
        ]
        futures = [each for each in body if isinstance(each, ast.ImportFrom) and _is_preamble(each)]
        retried = _PartByPart().statements([ast.parse(self._source).body[position]])
        exec(compile(ast.Module([*futures, never, *retried], []), self._file, "exec", dont_inherit=True), namespace)

    def attempt(self, make: Callable[[], object], name: str) -> object:
        try:
            return make()
        except BaseException:
            logger.debug("the old code cannot make %s", name, exc_info=True)
            return Missing(self._tolerated(), name)

    def give_up(self, namespace: dict[str, Any], names: Sequence[str], definition: str) -> None:
        error = self._tolerated()
        for name in names:  # After `import package.new`, the package itself is still of use.
            is_package = isinstance(error, ModuleNotFoundError) and (error.name or "").startswith(f"{name}.")
            namespace[name] = sys.modules[name] if is_package and name in sys.modules else Missing(error, name)
        self._lost[self._file, definition] = error


class MissingNames:
    """``files`` are today's tests and their support, which are known to import on today's code."""

    is_ours = True

    def __init__(self, files: Collection[str]) -> None:
        self._files = set(map(Path, files))
        self._stems = {file.parent.name if file.stem == "__init__" else file.stem for file in self._files}
        self.lost: dict[tuple[str, str], BaseException] = {}  # Why a definition failed, by its file and name.
        lost = self.lost

        class Loader(SourceFileLoader):
            def get_code(self, fullname: str) -> CodeType:
                module = ast.parse(self.get_data(self.path), self.path)
                module.body = [
                    each if _is_preamble(each) else _guarded(each, f"retry({position}, globals())")
                    for position, each in enumerate(module.body)
                ]
                return compile(module, self.path, "exec", dont_inherit=True)

            def exec_module(self, module: ModuleType) -> None:
                vars(module)[_RECOVERY] = _Recovery(self.path, self.get_data(self.path), lost)
                try:
                    super().exec_module(module)
                finally:
                    del vars(module)[_RECOVERY]
                if "pytestmark" in vars(module):
                    marks = module.pytestmark if isinstance(module.pytestmark, list) else [module.pytestmark]
                    vars(module)["pytestmark"] = [mark for mark in marks if type(mark) is not Missing]

        self._loader = Loader

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name.rpartition(".")[2] not in self._stems:
            return None
        spec = next(filter(None, (each.find_spec(name, path) for each in sys.meta_path if each is not self)), None)
        return self.mended(spec) if spec else None

    def mended(self, spec: ModuleSpec) -> ModuleSpec:
        if spec.origin and type(spec.loader) is SourceFileLoader and Path(spec.origin).resolve() in self._files:
            spec.loader = self._loader(spec.name, spec.origin)
        return spec
