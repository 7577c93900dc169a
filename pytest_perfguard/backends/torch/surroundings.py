"""What a module's code reads outside the module: class attributes, globals and closures. An export freezes them."""

import inspect
import types
from collections.abc import Iterable, Iterator

from ...arrays.fingerprints import fingerprint
from ...arrays.reach import is_installed, read_by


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
            if isinstance(value, type) and not is_installed(value):
                pending += _attributes_of(value)
            elif isinstance(value, types.FunctionType):
                if not is_installed(value):
                    pending += read_by(value)
                elif hasattr(value, "__wrapped__"):  # A decorator such as torch.no_grad() hides the user's function.
                    pending.append(value.__wrapped__)
    return state
