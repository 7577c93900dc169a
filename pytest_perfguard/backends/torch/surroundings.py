"""What a module's code reads outside the module: class attributes, globals and closures. An export freezes them."""

import contextlib
import inspect
import sysconfig
import types
from collections.abc import Iterable, Iterator

from ...arrays.fingerprints import fingerprint

_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)


def _is_installed(value: object) -> bool:
    try:
        return inspect.getfile(value).startswith(_INSTALLED)  # type: ignore[arg-type]
    except (TypeError, OSError):  # It is built in, or defined in a notebook.
        return getattr(value, "__module__", None) != "__main__"


def _read_by(function: types.FunctionType) -> Iterator[object]:
    names = list(_names_in(function.__code__))
    values = [function.__globals__[name] for name in names if name in function.__globals__]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # The cell is not set yet.
            values.append(cell.cell_contents)
    for value in values:
        if not isinstance(value, types.ModuleType):
            yield value
        elif not _is_installed(value):  # The code may read an attribute, as in `settings.SCALE`.
            yield from (vars(value)[name] for name in names if name in vars(value))


def _attributes_of(kind: type) -> Iterator[object]:
    for base in kind.__mro__:
        if base.__module__.partition(".")[0] not in ("builtins", "torch"):
            for name, value in vars(base).items():
                if name == "__call__" or not name.startswith(("__", "_abc")):
                    yield value.fget if isinstance(value, property) else getattr(value, "__func__", value)


def surroundings(kinds: Iterable[type]) -> list[object]:
    """A value that changes with what these classes read. Installed code is followed only to its class attributes."""
    pending = [value for kind in dict.fromkeys(kinds) for value in _attributes_of(kind)]
    found: dict[int, object] = {}
    state = []
    while pending:
        value = pending.pop()
        is_code = isinstance(value, type | types.FunctionType | types.ModuleType)
        state.append(id(value) if is_code or inspect.isbuiltin(value) else fingerprint(value))
        if is_code and id(value) not in found:
            found[id(value)] = value
            if isinstance(value, type) and not _is_installed(value):
                pending += _attributes_of(value)
            elif isinstance(value, types.FunctionType):
                if not _is_installed(value):
                    pending += _read_by(value)
                elif hasattr(value, "__wrapped__"):  # A decorator such as torch.no_grad() hides the user's function.
                    pending.append(value.__wrapped__)
    return state
