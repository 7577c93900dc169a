"""jax's arrays, asynchronous dispatch and global settings."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from ...arrays.libraries import Array, Library
from ...arrays.nested import SCALARS, leaves, split
from ...arrays.to_numpy import dtype_name, is_dense_array
from ...arrays.tracing import Watcher
from .gradients import JaxDifferentiator

_SETTINGS = ("jax_enable_x64", "jax_default_matmul_precision", "jax_disable_jit", "jax_default_prng_impl")
_BYTES_WITHOUT_X64 = 4  # jax narrows wider numbers unless x64 is on.
_WIDE = ("float64", "complex128", "int64", "uint64")


def x64_scope() -> Any:
    if hasattr(jax, "enable_x64"):
        return jax.enable_x64(True)
    from jax.experimental import enable_x64  # jax before 0.8 has it here.

    return enable_x64()


def x64_is_on() -> bool:
    return bool(jax.dtypes.canonicalize_dtype(np.float64) == np.float64)


def has_64_bits(value: Any) -> bool:
    """Integers that fit 32 bits count too, since their products and sums may not."""
    return any(is_dense_array(leaf) and dtype_name(leaf) in _WIDE for leaf in leaves(value))


def needs_x64(value: Any) -> bool:
    """Whether jax's 32-bit default would change some value."""
    for leaf in leaves(value):
        name = dtype_name(leaf) if getattr(leaf, "ndim", 0) else ""
        if name in ("float64", "complex128"):
            return True
        if name in ("int64", "uint64") and 0 not in leaf.shape:
            narrow = np.iinfo(name.replace("64", "32"))
            if int(leaf.min()) < narrow.min or int(leaf.max()) > narrow.max:
                return True
    return False


def _arrays_in(value: Any) -> list[Any]:
    """The arrays in a value, including those in plain objects, which jax.block_until_ready skips."""
    arrays, pending, seen = [], [value], set()
    while pending:
        item = pending.pop()
        if isinstance(item, jax.Array):
            arrays.append(item)
        elif type(item) not in SCALARS and id(item) not in seen:
            seen.add(id(item))
            if node := split(item):
                pending.extend(node.children)
            elif not callable(item) and not isinstance(item, type(jax)):
                pending.extend(getattr(item, "__dict__", {}).values())
    return arrays


def _wait_for_output(output: Any) -> None:
    if isinstance(output, jax.Array):
        output.block_until_ready()
        return
    for array in _arrays_in(output):
        array.block_until_ready()


def _has_started() -> bool:
    """Asking for arrays or devices would start jax's runtime."""
    from jax._src.xla_bridge import backends_are_initialized  # It has no public form.

    return bool(backends_are_initialized())


def _live_arrays() -> list[Any]:
    return list(jax.live_arrays()) if _has_started() else []


def wait_for_all(_output: object = None) -> None:
    for array in _live_arrays():
        array.block_until_ready()


def _is_key(value: Any) -> bool:
    return bool(jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key))


class JaxLibrary(Library):
    name = "jax"
    types = (jax.Array,)

    def to_host(self, value: Any) -> Any:
        return np.asarray(jax.random.key_data(value) if _is_key(value) else value)

    def pack(self, value: Any) -> dict[str, Any]:
        return {
            "host": self.to_host(value),
            "key": str(jax.random.key_impl(value)) if _is_key(value) else None,
        }

    def unpack(self, parts: Mapping[str, Any]) -> Any:
        with x64_scope():
            array = jax.numpy.asarray(parts["host"])
        return jax.random.wrap_key_data(array, impl=parts["key"]) if parts["key"] else array

    def copy(self, value: Any) -> Any:
        # Arrays are immutable, but a call may be given one's buffer. This copy compiles nothing.
        with x64_scope() if value.dtype.itemsize > _BYTES_WITHOUT_X64 else contextlib.nullcontext():
            return jax.device_put(value, may_alias=False).block_until_ready()

    def with_values(self, value: Any, change: Callable[[Array], Array]) -> Any:
        if _is_key(value):
            return value
        # An array that the user has placed, as on the CPU beside a GPU, decides where the call runs.
        if not value.committed:
            return super().with_values(value, change)
        with x64_scope():
            return jax.device_put(change(self.to_host(value)), value.sharding)

    def in_float64(self, on_weight: Callable[[Any], None]) -> Any:
        return x64_scope()

    def differentiator(self) -> JaxDifferentiator:
        return JaxDifferentiator()

    def watching(self, watcher: Watcher, model: object) -> contextlib.AbstractContextManager[object]:
        from .tracing import watching

        return watching(watcher)

    def is_spent(self, value: Any) -> bool:
        return bool(value.is_deleted())

    def waiter(self, output: Any) -> Callable[[Any], object] | None:
        if _arrays_in(output):
            return _wait_for_output
        # Work is still running, but the result is kept out of sight, as on a model's attribute.
        return wait_for_all if any(not array.is_ready() for array in _live_arrays() if not _is_key(array)) else None

    def settings(self) -> dict[str, Any]:
        return {name: getattr(jax.config, name) for name in _SETTINGS}

    @contextlib.contextmanager
    def use_settings(self, settings: Mapping[str, Any]) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for name, before in self.settings().items():
                if settings.get(name, before) != before:
                    stack.callback(jax.config.update, name, before)
                    jax.config.update(name, settings[name])
            yield

    def devices(self) -> list[str]:
        return [device.device_kind for device in jax.devices() if device.platform != "cpu"] if _has_started() else []

    def precision_hint(self) -> str | None:
        if not self.devices() or jax.config.jax_default_matmul_precision in ("highest", "float32"):
            return None
        return "TF32, which keeps about 3 digits, is on; to turn it off, set jax_default_matmul_precision to 'highest'"

    @contextlib.contextmanager
    def full_precision(self) -> Iterator[None]:
        with jax.default_matmul_precision("highest"):
            yield

    def narrowing(self, inputs: Any, output: Any) -> str | None:
        arrays = _arrays_in(output)
        if (
            not arrays
            or x64_is_on()
            or any(array.dtype.itemsize > _BYTES_WITHOUT_X64 and array.dtype != np.complex64 for array in arrays)
        ):
            return None
        if not needs_x64([leaf for leaf in leaves(inputs) if isinstance(leaf, np.ndarray)]):
            return None
        return (
            "jax narrowed a 64-bit input to 32 bits. Pass 32-bit inputs, set jax_enable_x64, "
            "or load the function on the jax backend"
        )


LIBRARY = JaxLibrary()
