"""The adapter through which we ask about a library's values and state. Each is found by name, once imported."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..caches import cached
from .gradients import Differentiator
from .tracing import Watcher

Array = NDArray[Any]
RowIndex = int | slice | list[int] | Array
# No adapter handles these.
_COMMON_TYPES = frozenset({np.ndarray, bool, int, float, str, type(None), tuple, list, dict})
# A profiler runs a function, and gives each operator's seconds and number of calls.
Profiler = Callable[[Callable[[], object]], dict[str, tuple[float, int]]]
Meter = Callable[[Callable[[], object]], int]  # A meter runs a function, and gives its peak extra bytes.


class Filler(NamedTuple):
    allocate: Callable[[int, int], object]  # This allocates that many bytes, and sets each to the given value.
    cached_bytes: int | None = None  # A device's allocator keeps all that was freed, which is this much.


class Packed:
    """What ``pack`` gave for a value that can no longer be read. A bundle stores it as that value."""

    def __init__(self, library: "Library", value: Any) -> None:
        self._stored = library.name, library.pack(value)

    def stored(self) -> tuple[str, dict[str, Any]]:
        return self._stored


class Span(NamedTuple):
    """The addresses of the memory behind a value, which stay in use while ``owner`` lives."""

    owner: object
    start: int
    end: int
    frees_it: bool = False  # True if the memory goes when the owner does.

    @classmethod
    def of_object(cls, value: object) -> "Span":
        """The span of a value that, as far as we can tell, shares memory only with itself."""
        return cls(value, id(value), id(value) + 1, frees_it=bool(type(value).__weakrefoffset__))


class Library:
    """One library's values and global state. The defaults suit a library with nothing special."""

    name: str
    types: tuple[type, ...] = ()
    layouts: tuple[str, ...] = ()  # ``with_values`` keeps these layouts, out of those that ``vary`` tries.
    shows_weights = False  # See ``in_float64``.

    def to_host(self, value: Any) -> Any:
        """The value as a numpy or scipy.sparse array, which may share its memory."""
        return value

    def pack(self, value: Any) -> dict[str, Any]:
        """The value as a dict of arrays and plain values. "host", if present, stands in for it."""
        return {"host": self.to_host(value)}

    def unpack(self, parts: Mapping[str, Any]) -> Any:
        return parts["host"]

    def unpacking_cost(self, parts: Mapping[str, Any]) -> int:
        """The bytes that ``unpack`` allocates because a number in the parts says so, and not for their data."""
        return 0

    def cheaper_parts(self, parts: Mapping[str, Any]) -> Mapping[str, Any] | None:
        """Parts with the same elements in a layout that has no such cost, if the library has one."""
        return None

    def copy(self, value: Any) -> Any:
        return value.copy()

    def frozen(self, host: Any) -> Any:
        """A copy that no later call can change, not even through memory that the value has borrowed."""
        return self.copy(host)

    def size_of(self, value: Any) -> int:
        return int(getattr(value, "nbytes", 0))

    def is_dense(self, value: Any) -> bool:
        """Whether the value is a plain block of elements, which any backend's ``asarray`` takes."""
        return True

    def is_resizable(self, value: Any) -> bool:
        """Whether ``vary`` can give each of its axes another length."""
        return self.is_dense(value)

    def dtype_name(self, value: Any) -> str:
        """The name of the dtype, as numpy spells it."""
        return str(getattr(value, "dtype", ""))

    def take_rows(self, value: Any, index: RowIndex, axis: int) -> Any:
        return index_along(value, index, axis)

    def contiguous(self, value: Any) -> Any:
        """A copy in row-major order without gaps, or the value itself if it is so already or has no such layout."""
        return value

    def evaluation_mode(self, model: Any) -> AbstractContextManager[object] | None:
        """A context in which the model is not in training mode, or None if the model is not this library's."""
        return None

    def join_rows(self, parts: Sequence[Any], axis: int, stack: bool) -> Any:
        """Put host values together again. ``stack`` adds the axis; without it, they have it already."""
        return list(parts)

    def contents(self, value: Any) -> Array | None:
        """The array inside one of the library's handles, which is not itself an array."""
        return None

    def state_of(self, value: Any) -> object | None:
        """Nested arrays and plain values that change when one of the library's models does."""
        return None

    def is_model(self, value: Any) -> bool:
        """Whether this is one of the library's models or optimisers."""
        return False

    def arrays_of(self, value: Any, known: Mapping[int, str]) -> dict[str, Any]:
        """The arrays that a model or an optimiser holds, by name.

        ``known`` has the ids of the arrays that other arguments hold, with their names there.
        """
        return {}

    def settings_of(self, value: Any) -> dict[str, Any]:
        """The numbers and switches of a model or an optimiser that are no arrays, such as a learning rate."""
        return {}

    def replace_floats(self, models: Sequence[Any], change: Callable[[Array], Array]) -> None:
        """Apply ``change`` inside these models and optimisers, which are copies of our own."""

    def complete_copy(self, original: Any, clone: Any, deep_copy: Callable[[Any], Any]) -> None:
        """Add what ``copy.deepcopy`` leaves out of one of the library's objects."""

    def copies_in_one_block(self, values: Sequence[Any], offsets: Sequence[int]) -> list[Any]:
        """Copies whose memory starts at these offsets in bytes, so that they overlap."""
        return list(map(self.copy, values))

    def refusing_stray_steps(self, models: Sequence[Any]) -> AbstractContextManager[object]:
        """A context that raises if an optimiser was meant for one of these copies, and has missed it."""
        return nullcontext()

    def random_state(self) -> dict[str, Array]:
        """The state of each of the library's global generators."""
        return {}

    def set_random_state(self, state: Mapping[str, Array]) -> None:
        return

    def is_lazy(self, value: Any) -> bool:
        return False

    def is_missing(self, item: Any) -> bool:
        """Whether this is the library's own stand-in for a missing element."""
        return False

    def to_numpy_scalar(self, item: Any) -> np.generic | None:
        """The numpy form of a scalar that holds more than the Python type from which it derives."""
        return None

    def with_values(self, value: Any, change: Callable[[Array], Array]) -> Any:
        """A value of the same kind, on the same device, with ``change`` applied to the numpy arrays that it holds."""
        parts = self.pack(value)
        if not isinstance(parts.get("host"), np.ndarray):
            return value
        return self.unpack({**parts, "host": change(parts["host"])})

    def has_no_reversed_arrays(self, error: Exception) -> bool:
        """Whether the error is the library's refusal of negative strides."""
        return False

    def in_float64(self, on_weight: Callable[[Any], None]) -> AbstractContextManager[object]:
        """The state under which code that is given float64 inputs also computes in float64.

        If the library ``shows_weights``, ``on_weight`` gets each narrower array that takes part.
        """
        return nullcontext()

    def differentiator(self) -> Differentiator | None:
        return None

    def watching(self, watcher: Watcher, model: object) -> AbstractContextManager[object]:
        """A context in which this thread computes one operation at a time, and shows each result."""
        return nullcontext()

    def operator_profiler(self) -> Profiler | None:
        return None

    def span_of(self, value: Any) -> Span:
        return Span.of_object(value)

    def fillers(self) -> list[Filler]:
        """A filler for each of the library's allocators that is in use."""
        return []

    def filling_new_memory(self) -> AbstractContextManager[int | None]:
        """A context in which its allocator fills all that it hands out. It gives the word of 32 bits, if it can."""
        return nullcontext()

    def is_spent(self, value: Any) -> bool:
        """Whether a call has used the value up, so that it cannot be read."""
        return False

    def is_generator(self, value: Any) -> bool:
        return False

    def waiter(self, output: Any) -> Callable[[Any], object] | None:
        """A function that waits for a result like ``output``, if each must be waited for."""
        return None

    def is_on_host(self, value: Any) -> bool:
        return True

    def synchronizers(self, values: Sequence[Any]) -> dict[str, Callable[[], object]]:
        """What waits for each device that is in use or holds one of these values, by a name such as ``cuda:0``."""
        return {}

    def unmetered(self, functions: Collection[tuple[str, int, str]]) -> str | None:
        """A device or an allocator whose memory no meter sees. A side has run these functions, as cProfile has them."""
        return None

    def limit_threads(self, threads: int) -> AbstractContextManager[object]:
        return nullcontext()

    def memory_meters(self) -> list[Meter]:
        """A meter for each of the library's allocators that tracemalloc does not see."""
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

    def full_precision(self) -> AbstractContextManager[object] | None:
        """A context in which that setting is off, if a running process can change it."""
        return None

    def narrowing(self, inputs: Any, output: Any) -> str | None:
        """A warning, if the library computed ``output`` with less precision than ``inputs`` have."""
        return None

    def reduce(self, value: Any) -> tuple[Any, ...] | None:
        """How to pickle one of the library's objects that plain pickle fails on or gets wrong."""
        return None


class SparseLibrary(Library, ABC):
    """A library whose arrays store only some of their elements."""

    def is_dense(self, value: Any) -> bool:
        return False

    @abstractmethod
    def entries(self, value: Any) -> tuple[Array, Array]:
        """The stored elements, each once and in order: their coordinates, with a row for each axis, and values."""

    @abstractmethod
    def to_dense(self, value: Any) -> Array: ...


class Containers(ABC):
    """A library's classes that hold arrays, and are neither mappings nor dataclasses."""

    types: tuple[type, ...]

    @abstractmethod
    def parts_of(self, value: Any) -> dict[str, Any]: ...

    @abstractmethod
    def with_parts(self, like: Any, parts: Mapping[str, Any]) -> Any:
        """A new one, which shares nothing with ``like`` that a call could change."""


def expect(holds: object, what: str) -> None:
    """Refuse stored parts that ``pack`` did not make. Libraries convert freely, so those could grow to any size."""
    if not holds:
        raise ValueError(f"expected {what}")


@contextmanager
def with_threads(set_threads: Callable[[int], object], threads: int, afterwards: int) -> Iterator[None]:
    set_threads(threads)
    try:
        yield
    finally:
        set_threads(afterwards)


def index_along(value: Any, index: RowIndex, axis: int) -> Any:
    picker = np.asarray(index, np.intp) if isinstance(index, list) else index
    if axis == 0:
        return value[picker]
    return value[(*[slice(None)] * axis, picker)]


# By the module that the user imports. Bundles store these names.
_ADAPTERS = {
    "torch": "torch.library",
    "jax": "jax.library",
    "cupy": "cupy.library",
    "pandas": "tables.pandas",
    "scipy.sparse": "scipy_sparse",
    "onnxruntime": "onnxruntime.library",
    "polars": "tables.polars",
    "pyarrow": "tables.pyarrow",
    "numba": "numba",
    "triton": "triton",
}

_CONTAINERS = {"transformers.cache_utils": "transformers"}


@cached()
def _containers_named(name: str) -> Containers:
    containers: Containers = import_module(f"..backends.{_CONTAINERS[name]}", __package__).CONTAINERS
    return containers


def containers_of(value: Any) -> Containers | None:
    for name in () if type(value) in _COMMON_TYPES else _CONTAINERS:
        if name in sys.modules and isinstance(value, (containers := _containers_named(name)).types):
            return containers
    return None


@cached()
def library_named(name: str) -> Library:
    library: Library = import_module(f"..backends.{_ADAPTERS[name]}", __package__).LIBRARY
    return library


def imported_libraries() -> list[Library]:
    return list(map(library_named, filter(sys.modules.get, _ADAPTERS)))


@cached()
def _libraries_by_type() -> dict[type, Library]:
    """A loop asks about thousands of values of one type."""
    return {}


def library_of(value: Any) -> Library | None:
    if type(value) in _COMMON_TYPES:
        return None
    if known := _libraries_by_type().get(type(value)):
        return known
    for library in imported_libraries():
        if isinstance(value, library.types):
            return _libraries_by_type().setdefault(type(value), library)
    return None


def sparse_library_of(value: Any) -> SparseLibrary | None:
    library = library_of(value)
    return library if isinstance(library, SparseLibrary) else None


def is_instance(value: Any, module: str, class_name: str) -> bool:
    """``isinstance`` that does not import ``module``."""
    kind = getattr(sys.modules.get(module), class_name, None)
    return kind is not None and isinstance(value, kind)
