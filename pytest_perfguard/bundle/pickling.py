"""Pickle callables so that they load away from the project.

Whatever is ours goes in as a persistent id, a tuple of plain values, so that a stored pickle names none of
this package's internals. ``restore.py`` reads them.
"""

import contextlib
import functools
import importlib
import io
import pickle
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from ..arrays.libraries import imported_libraries
from ..backends.adapted import Adapted
from ..backends.base import Backend, Loaded, parts_of
from ..backends.models import is_session
from ..backends.onnx_model import OnnxModel
from ..backends.sides import Recorded
from ..errors import NotCapturedError
from .code_objects import address_of, syntax_of
from .file_names import WORTH_SHARING
from .hiding import EnvironmentCopy, refuse_secrets_in, replaced_in
from .manifest import CallableEntry
from .our_objects import is_our_module, lasting_name
from .project import file_of, imports_in, is_project_file, is_test_module
from .staging import Staging

_CACHED_FUNCTION = type(functools.cache(len))
_PYTEST_TRIMMINGS = ("Mark", "MarkDecorator", "FixtureFunctionDefinition", "AssertionRewritingHook")
_PLAIN = frozenset({bool, int, float, complex, type(None), tuple, list})


def _is_for_pytest_alone(value: Any) -> bool:
    """What comes along with a test's class or module, and no callable uses."""
    if isinstance(value, ModuleType):
        return value.__name__ == "_pytest.assertion.rewrite"
    if isinstance(value, FunctionType):
        owner, _, name = value.__qualname__.rpartition(".")
        return owner.startswith("Test") and "<locals>" not in owner and name.startswith("test")
    kind = type(value)
    return kind.__module__.startswith("_pytest.") and kind.__name__ in _PYTEST_TRIMMINGS


def _library_globals_of(value: object) -> dict[int, tuple[ModuleType, str]]:
    """A library's inner function, such as a hook, is stored by value, and has to share the library's state again."""
    if not isinstance(value, FunctionType) or "<" not in value.__code__.co_name + value.__qualname__:
        return {}
    module = sys.modules.get(value.__globals__.get("__name__", ""))
    if (
        module is None
        or not file_of(module)
        or is_project_file(file_of(module), module.__name__)
        or is_our_module(module.__name__)
    ):
        return {}
    used = {name: vars(module)[name] for name in value.__code__.co_names if name in vars(module)}
    return {
        id(each): (module, name)
        for name, each in used.items()
        if not isinstance(each, type | FunctionType | BuiltinFunctionType)
    }


class _Capped(io.BytesIO):
    def __init__(self, room: int, too_large: Callable[[], Exception]) -> None:
        super().__init__()
        self._room, self._too_large = room, too_large

    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > self._room:
            raise self._too_large()
        return super().write(data)


class _CacheDecorator(functools.partial[Any]):
    """Unpickles as ``functools.lru_cache(maxsize, typed)``, which itself would be stored as bytecode."""

    def __new__(cls, maxsize: int | None, typed: bool) -> "_CacheDecorator":
        return super().__new__(cls, functools.lru_cache, maxsize, typed)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.func, self.args


class Capture(cloudpickle.Pickler):  # type: ignore[misc]
    """One pickle, and what it needs beside it."""

    def __init__(
        self, describe: Callable[[Any], CallableEntry], staging: Staging, is_private: Callable[[Path], bool]
    ) -> None:
        self._buffer, self._staging = _Capped(staging.room, staging.too_large), staging
        super().__init__(self._buffer, protocol=5)
        self._describe, self._ask_if_private = describe, is_private
        self.is_private: dict[Path, bool] = {}  # For each source file that was met.
        self.modules: set[str] = set()
        # Each original path maps to the name in the bundle and the text.
        self.sources: dict[str, tuple[str, bytes]] = {}
        self.paths: set[Path] = set()
        self.has_bytecode = False
        self._libraries = imported_libraries()
        self._library_globals: dict[int, tuple[ModuleType, str]] = {}  # The key is the value's id.
        self._by_value: dict[str, bool] = {}
        self._registered = contextlib.ExitStack()

    def dumps(self, value: Any) -> bytes:
        with self._registered:
            self.dump(value)
        data = self._buffer.getvalue()
        refuse_secrets_in(data, self._staging.secrets)
        return data

    def _note_module(self, name: object) -> bool:
        """Whether the module's objects are stored by value."""
        if not isinstance(name, str):
            return False
        if name not in self._by_value:
            module = sys.modules.get(name)
            self._by_value[name] = module is not None and is_test_module(module)
            if not self._by_value[name]:
                self.modules.add(name)
            elif module is not None:
                self._registered.enter_context(_by_value(module))
        return self._by_value[name]

    def _code_id(self, code: CodeType) -> tuple[Any, ...] | None:
        file = code.co_filename
        if file.endswith(".py") and Path(file).is_file():
            name, source = self.sources.get(file) or (
                f"code/sources/{len(self.sources)}_{Path(file).name}",
                Path(file).read_bytes(),
            )
            if address := address_of(code, source):
                module = next((each for each in list(sys.modules.values()) if file_of(each) == file), None)
                for definition in syntax_of(code, source):
                    self.modules.update(imports_in(definition, getattr(module, "__package__", None) or ""))
                if Path(file) not in self.is_private:
                    is_users = is_project_file(file, getattr(module, "__name__", ""))
                    self.is_private[Path(file)] = is_users and self._ask_if_private(Path(file))
                if not self.is_private[Path(file)]:
                    self.sources[file] = name, source
                    return "code", name, address
        self.has_bytecode = True
        return None

    def persistent_id(self, value: Any) -> tuple[Any, ...] | None:
        if type(value) in _PLAIN:
            return None
        if (hidden := replaced_in(value, self._staging.secrets.hide)) is not value:
            return "hidden", hidden
        if copy := EnvironmentCopy.of(value):
            return "environment", *copy
        if type(value) in (str, bytes, dict):
            return None
        if isinstance(value, pickle.PickleBuffer) and (data := value.raw()).nbytes >= WORTH_SHARING:
            return "tensor", self._staging.write_tensor(data), data.readonly
        if isinstance(value, CodeType):
            return self._code_id(value)
        if _is_for_pytest_alone(value) or isinstance(value, Recorded):  # Its function would bring the original along.
            return ("nothing",)
        if isinstance(value, type | FunctionType) and (name := lasting_name(value)):
            return "ours", name
        if isinstance(value, ModuleType) and is_our_module(value.__name__):
            return ("package",)
        if isinstance(value, Path):
            self.paths.add(value)
        if isinstance(value, Backend):
            self.modules.update([value._module(), getattr(value.xp, "__name__", "")])
            return "backend", value.name
        if isinstance(value, Adapted):
            return "adapted", value.side, value.before, value.after
        if isinstance(value, Loaded):
            backend, runner, outputs = parts_of(value)
            self.modules.update(runner.requires)
            traced_on = runner.traced_on and tuple(runner.traced_on)  # A stored pickle must not name our classes.
            return "loaded", backend, runner.model, outputs, runner.dynamic, traced_on, *runner.runtime_options
        if isinstance(value, OnnxModel) or is_session(value):
            return "model", self._describe(value)
        return None

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind.__module__.startswith("_pytest."):
            raise NotCapturedError(f"it refers to pytest's {kind.__name__}; read what it needs into a variable first")
        if isinstance(value, ModuleType):
            self._note_module(value.__name__)
            # cloudpickle knows no subclass, such as those of torch.backends.
            is_special = kind is not ModuleType and sys.modules.get(value.__name__) is value
            return (importlib.import_module, (value.__name__,)) if is_special else NotImplemented
        if home := self._library_globals.get(id(value)):
            return getattr, home
        for library in self._libraries:
            if reduced := library.reduce(value):
                return reduced
        if isinstance(value, type | FunctionType):
            self._note_module(value.__module__)
            self._library_globals.update(_library_globals_of(value))
        elif callable(value) and self._note_module(getattr(value, "__module__", None)) and kind is _CACHED_FUNCTION:
            # Plain pickle stores it by its name, in a module that will not be there.
            options = value.cache_parameters()
            return _CacheDecorator(options["maxsize"], options["typed"]), (value.__wrapped__,)
        return super().reducer_override(value)


@contextlib.contextmanager
def _by_value(module: ModuleType) -> Iterator[None]:
    if module.__name__ in cloudpickle.list_registry_pickle_by_value():
        yield
        return
    cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        cloudpickle.unregister_pickle_by_value(module)
