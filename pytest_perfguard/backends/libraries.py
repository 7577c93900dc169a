"""What we need to know about each array library, for those that the user has imported."""

import functools
import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from typing import Any

Meter = Callable[[Callable[[], object]], int]  # runs a function, and gives its peak extra bytes


class Library:
    """One library's values and global state. The defaults suit a library with nothing special."""

    name: str
    types: tuple[type, ...] = ()

    def to_host(self, value: Any) -> Any:
        """The value as a numpy or scipy.sparse array, which may share its memory."""
        return value

    def pack(self, value: Any) -> dict[str, Any]:
        """The value as a dict of arrays and plain values. "host", if present, stands in for it."""
        return {"host": self.to_host(value)}

    def unpack(self, parts: Mapping[str, Any]) -> Any:
        return parts["host"]

    def copy(self, value: Any) -> Any:
        return value.copy()

    def is_spent(self, value: Any) -> bool:
        """Whether a call has used the value up, so that it cannot be read."""
        return False

    def is_generator(self, value: Any) -> bool:
        return False

    def waiter(self, output: Any) -> Callable[[Any], object] | None:
        """A function that waits for a result like ``output``, if each must be waited for."""
        return None

    def synchronizer(self) -> Callable[[], object] | None:
        """A function that waits for the library's devices, if any is in use."""
        return None

    def limit_threads(self, threads: int) -> AbstractContextManager[object]:
        return nullcontext()

    def memory_meters(self) -> list[Meter]:
        """One for each allocator of the library's that tracemalloc does not see."""
        return []

    def settings(self) -> dict[str, Any]:
        """Global settings that change results or speed, as JSON."""
        return {}

    def use_settings(self, settings: Mapping[str, Any]) -> AbstractContextManager[object]:
        return nullcontext()

    def devices(self) -> list[str]:
        """The accelerators in use."""
        return []

    def precision_hint(self) -> str | None:
        """A setting in force that lowers the precision of float32."""
        return None

    def narrowing(self, inputs: Any, output: Any) -> str | None:
        """A warning, if the library computed ``output`` with less precision than ``inputs`` have."""
        return None

    def reduce(self, value: Any) -> tuple[Any, ...] | None:
        """How to pickle one of the library's objects that plain pickle fails on or gets wrong."""
        return None


_MODULES = {
    "torch": "torch_library",
    "jax": "jax_library",
    "cupy": "cupy_library",
    "pandas": "pandas_library",
    "scipy.sparse": "scipy_library",
}


@functools.cache
def library_named(name: str) -> Library:
    library: Library = import_module(f".{_MODULES[name]}", __package__).LIBRARY
    return library


def imported_libraries() -> list[Library]:
    return [library_named(name) for name in _MODULES if sys.modules.get(name) is not None]


def library_of(value: Any) -> Library | None:
    for library in imported_libraries():
        if isinstance(value, library.types):
            return library
    return None


def is_instance(value: Any, module: str, class_name: str) -> bool:
    """``isinstance`` that does not import ``module``."""
    kind = getattr(sys.modules.get(module), class_name, None)
    return kind is not None and isinstance(value, kind)
