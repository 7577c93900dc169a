"""What a function reads besides its arguments."""

import contextlib
import inspect
import sysconfig
import types
from collections.abc import Iterator

_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)


def is_installed(value: object) -> bool:
    try:
        return inspect.getfile(value).startswith(_INSTALLED)  # type: ignore[arg-type]
    except (TypeError, OSError):  # It is built in, or defined in a notebook.
        return getattr(value, "__module__", None) != "__main__"


def read_by(function: types.FunctionType) -> Iterator[object]:
    """Give the globals that the function names, and the values in its closure."""
    names = list(_names_in(function.__code__))
    values = [function.__globals__[name] for name in names if name in function.__globals__]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # The cell is not set yet.
            values.append(cell.cell_contents)
    for value in values:
        if not isinstance(value, types.ModuleType):
            yield value
        elif not is_installed(value):  # The code may read an attribute, as in `settings.SCALE`.
            yield from (vars(value)[name] for name in names if name in vars(value))
