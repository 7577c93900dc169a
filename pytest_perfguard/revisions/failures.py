"""Tell what kind of failure an exception on the old side is."""

import re
import traceback
from typing import NoReturn

from ..errors import with_causes
from ..wording import error_line
from .messages import Failure, ReplyKind

# Python, Cython and pybind11 say these about arguments that a function does not take.
_WRONG_SIGNATURE = re.compile(
    r"(unexpected|invalid) keyword argument|required (positional|keyword-only) argument|multiple values for"
    r"|takes (no|at most|at least|exactly|from|\d+) .*arguments?|incompatible (function|constructor) arguments"
)
# Many loaders of models and tables raise an error of their own.
_NO_FILE = re.compile(r"NO_SUCHFILE|No such file or directory|\bfile\b.* does(n't| not) exist", re.IGNORECASE)
_PATH_AT_END = re.compile(r" \((/|[A-Za-z]:\\).*")  # An ImportError ends in a path.


class Missing:
    """Stands for a value that the old code could not make. Any use of it raises the reason."""

    def __init__(self, error: BaseException, name: str) -> None:
        self._error, self.__name__ = error, name

    def _raise(self, *_: object, **__: object) -> NoReturn:
        raise self._error

    __call__ = __getitem__ = __bool__ = __iter__ = __int__ = __float__ = __fspath__ = __mro_entries__ = _raise

    def __add__(self, other: object) -> object:
        """The other entries of a list of parameters are still of use."""
        return type(other)([*other, self]) if isinstance(other, list | tuple) else self._raise()

    __radd__ = __add__

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_") or name == "pytestmark":  # pytest looks for these on every global.
            raise AttributeError(name)
        self._raise()


def _why_missing(error: BaseException) -> BaseException | None:
    """A library that is given a ``Missing`` raises an error of its own, which says nothing about the cause."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        for value in (*frame.f_locals.values(), *map(frame.f_globals.get, frame.f_code.co_names)):
            if type(value) is Missing:
                return value._error
    return None


def lacks_a_file(error: BaseException) -> bool:
    return any(isinstance(each, FileNotFoundError) or _NO_FILE.search(error_line(each)) for each in with_causes(error))


def _lacks_a_name(error: BaseException) -> bool:
    if isinstance(error, ModuleNotFoundError):  # A whole package that is missing is a fault of the environment.
        return "." in (error.name or "")
    if isinstance(error, ImportError):
        return "cannot import name" in str(error)
    if isinstance(error, AttributeError):
        return "'NoneType' object" not in str(error)
    return isinstance(error, NameError) or (isinstance(error, TypeError) and bool(_WRONG_SIGNATURE.search(str(error))))


def failure_of(error: BaseException) -> Failure:
    kind: ReplyKind = "no file"
    if not lacks_a_file(error):
        error = _why_missing(error) or error
        kind = "no name" if _lacks_a_name(error) else "raised"
    return Failure(kind, _PATH_AT_END.sub("", error_line(error)))
