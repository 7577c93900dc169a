"""CuPy's arrays and device."""

import functools
import os
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import cupy

from ...arrays.copies import with_strides
from ...arrays.libraries import Filler, Library, Meter, RowIndex, Span, index_along, library_named, sparse_library_of
from ...arrays.overlaps import CACHE_LINE
from ...caches import cached
from ...errors import NotCapturedError, PerfguardError
from ...log import logger


@cached()
def has_device() -> bool:
    try:
        return bool(cupy.cuda.runtime.getDeviceCount())
    except Exception:  # There is no driver.
        logger.debug("CuPy finds no device", exc_info=True)
        return False


def _has_started() -> bool:
    """Waiting for a device that nothing has used would start it, which takes seconds."""
    return has_device() and bool(cupy.cuda.driver.ctxGetCurrent())


def _device_of(value: Any) -> Any:
    return (value if isinstance(value, cupy.ndarray) else value.data).device


def copy_with_strides(array: Any, xp: Any = cupy, skipped: int = 0) -> Any:
    """``copy`` and ``asarray`` close the gaps of a view and align it, and both change speed and bugs.

    The array may be numpy's. The copy starts ``skipped`` elements after an aligned address.
    """
    reaches = [stride * (length - 1) for stride, length in zip(array.strides, array.shape, strict=True)]
    is_packed = (array.flags.c_contiguous or array.flags.f_contiguous) and not skipped
    if is_packed or not array.size or any(each % array.itemsize for each in reaches):
        return xp.array(array, order="K")
    first = -sum(reach for reach in reaches if reach < 0) // array.itemsize
    # Code that ignores strides reads on from the first element, and must not crash there.
    buffer = xp.zeros(skipped + max(sum(map(abs, reaches)) // array.itemsize + 1, first + array.size), array.dtype)
    clone = xp.lib.stride_tricks.as_strided(buffer[skipped + first :], array.shape, array.strides)
    clone[...] = xp.asarray(array)
    return clone


class _OnDevice(type):
    def __instancecheck__(cls, value: Any) -> bool:
        sparse = sys.modules.get("cupyx.scipy.sparse")
        return isinstance(value, cupy.ndarray) or bool(sparse and sparse.issparse(value))


class _CupyValue(metaclass=_OnDevice):
    """Dense or sparse, without importing cupyx."""


class PeakHook(cupy.cuda.MemoryHook):  # type: ignore[misc]
    """CuPy's pool keeps no peak of its own."""

    name = "perfguard"
    held = peak = 0

    def malloc_postprocess(self, *, mem_size: int, **_: Any) -> None:
        self.held += mem_size
        self.peak = max(self.peak, self.held)

    def free_postprocess(self, *, mem_size: int, **_: Any) -> None:
        self.held -= mem_size


def _has_default_pool() -> bool:
    return getattr(cupy.cuda.get_allocator(), "__self__", None) is cupy.get_default_memory_pool()


def _pool_peak(run: Callable[[], object]) -> int:
    hook = PeakHook()
    with hook:
        run()
    return hook.peak


class CupyLibrary(Library):
    name = "cupy"
    types = (_CupyValue,)
    layouts = ("fortran", "strided", "reversed", "contiguous")

    def to_host(self, value: Any) -> Any:
        _device_of(value).synchronize()  # get() waits only for the current stream.
        if self.is_dense(value):
            return value.get(order="A")
        library_named("scipy.sparse")  # Without scipy, this says what to install.
        return value.get()

    def pack(self, value: Any) -> dict[str, Any]:
        host = self.to_host(value)
        has_gaps = self.is_dense(value) and value.size and host.strides != value.strides
        return {"host": with_strides(host, value.strides) if has_gaps else host}

    def unpack(self, parts: Mapping[str, Any]) -> Any:
        value = parts["host"]
        if not has_device():
            raise PerfguardError("an array was on a GPU, and CuPy finds no CUDA device here")
        if not sparse_library_of(value):
            return copy_with_strides(value)
        import cupyx.scipy.sparse

        sparse = cupyx.scipy.sparse  # CuPy before 14.2 has only matrices.
        return (getattr(sparse, type(value).__name__, None) or getattr(sparse, f"{value.format}_matrix"))(value)

    def copy(self, value: Any) -> Any:
        with _device_of(value):
            if not self.is_dense(value):
                return value.copy()
            return copy_with_strides(value, skipped=value.data.ptr % CACHE_LINE // value.itemsize)

    def is_dense(self, value: Any) -> bool:
        return isinstance(value, cupy.ndarray)

    def take_rows(self, value: Any, index: RowIndex, axis: int) -> Any:
        return index_along(value if self.is_dense(value) else value.tocsr(), index, axis)

    def span_of(self, value: Any) -> Span:
        if not self.is_dense(value):
            return Span.of_object(value)
        owner = value if value.base is None else value.base
        return Span(owner, owner.data.ptr, owner.data.ptr + owner.nbytes, frees_it=True)

    def fillers(self) -> list[Filler]:
        cached_bytes = cupy.get_default_memory_pool().free_bytes() if _has_started() else 0
        return [Filler(lambda size, byte: cupy.full(size, byte, cupy.uint8), cached_bytes)] if cached_bytes else []

    def contiguous(self, value: Any) -> Any:
        with _device_of(value):
            return value.copy(order="C") if self.is_dense(value) and not value.flags.c_contiguous else value

    def is_generator(self, value: Any) -> bool:
        return isinstance(value, cupy.random.RandomState | cupy.random.Generator)

    def is_on_host(self, value: Any) -> bool:
        return False

    def synchronizers(self, values: Sequence[Any]) -> dict[str, Callable[[], object]]:
        numbers = {_device_of(each).id for each in values} | (
            {cupy.cuda.runtime.getDevice()} if _has_started() else set()
        )
        return {f"cuda:{number}": cupy.cuda.Device(number).synchronize for number in sorted(numbers)}

    def memory_meters(self) -> list[Meter]:
        return [_pool_peak] if has_device() and _has_default_pool() else []

    def unmetered(self, functions: Collection[tuple[str, int, str]]) -> str | None:
        if any("'launch' of 'cupy.cuda.graph.Graph'" in name for _, _, name in functions):
            return "a CUDA graph"  # It got its memory when it was captured.
        return None if not has_device() or _has_default_pool() else "CuPy with another allocator than its default pool"

    def settings(self) -> dict[str, Any]:
        return {"CUPY_TF32": os.environ.get("CUPY_TF32", "0")}

    def devices(self) -> list[str]:
        if not _has_started():
            return []
        return [cupy.cuda.runtime.getDeviceProperties(cupy.cuda.runtime.getDevice())["name"].decode()]

    def precision_hint(self) -> str | None:
        if not has_device() or self.settings()["CUPY_TF32"] == "0":
            return None
        return "CUPY_TF32 is set, which keeps about 3 digits; to rule it out, unset it"

    def reduce(self, value: Any) -> tuple[Any, ...] | None:
        """CuPy pickles its compiled kernels and its handles with their addresses, which crash another process."""
        kind = type(value)
        if not kind.__module__.startswith("cupy."):
            return None
        if kind.__name__ == "Fusion":
            return kind, (value.func, value.name)
        if kind in (cupy.ufunc, cupy.ElementwiseKernel):
            make, arguments, state = value.__reduce__()
            compiled = [getattr(value, name) for name in dir(value) if name.endswith("_memo")]
            return make, arguments, tuple({} if any(part is each for each in compiled) else part for part in state)
        if kind is cupy.cuda.Stream:
            return (functools.partial(kind, non_blocking=value.is_non_blocking), ()) if value.ptr else None
        if kind.__module__.startswith("cupy.cuda.") and kind is not cupy.cuda.Device:
            raise NotCapturedError(f"it refers to a {kind.__name__} of CuPy's, which lasts only in this process")
        return None


has_device()  # This loads the driver, which must not count as part of a first call.
LIBRARY = CupyLibrary()
