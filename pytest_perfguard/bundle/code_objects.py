"""Refer to a function's code by its place in a source file.

Compiled afresh at replay, it needs neither the same Python version nor pytest's rewritten asserts.
"""

import ast
import warnings
from collections.abc import Iterator
from types import CodeType

from ..caches import cached

Address = tuple[str, int, int]  # This is the name, the first line, and the position among code that shares both.


def _nested(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _nested(constant)


@cached(maxsize=16)
def _compiled(source: bytes, file: str) -> list[CodeType]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return list(_nested(compile(source, file, "exec", dont_inherit=True)))


def _candidates(source: bytes, file: str, name: str, line: int) -> list[CodeType]:
    return [code for code in _compiled(source, file) if (code.co_name, code.co_firstlineno) == (name, line)]


def _content(code: CodeType) -> object:
    constants = [_content(each) if isinstance(each, CodeType) else repr(each) for each in code.co_consts]
    return code.co_code, code.co_names, code.co_varnames, code.co_freevars, constants


def _is_rewritten(code: CodeType) -> bool:
    return any("@pytest_ar" in each.co_names for each in (code, *_nested(code)))


def address_of(code: CodeType, source: bytes) -> Address | None:
    """``None`` if the file does not hold this code, as after an edit."""
    try:
        candidates = _candidates(source, code.co_filename, code.co_name, code.co_firstlineno)
    except (SyntaxError, ValueError):
        return None
    for index, candidate in enumerate(candidates):
        if _content(candidate) == _content(code) or (_is_rewritten(code) and candidate.co_freevars == code.co_freevars):
            return code.co_name, code.co_firstlineno, index
    return None


def code_at(source: bytes, file: str, address: Address) -> CodeType:
    name, line, index = address
    return _candidates(source, file, name, line)[index]


def syntax_of(code: CodeType, source: bytes) -> Iterator[ast.AST]:
    """The definition of a function, in which its own imports stand."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name == code.co_name:
            first = min(each.lineno for each in (node, *node.decorator_list))
            if first == code.co_firstlineno:
                yield node
