"""CuPy's arrays and device."""

import functools
import os
from collections.abc import Callable, Mapping
from typing import Any

import cupy

from ..errors import PerfguardError
from .libraries import Library, is_instance


@functools.cache
def has_device() -> bool:
    try:
        return bool(cupy.cuda.runtime.getDeviceCount())
    except Exception:  # no driver
        return False


class _OnDevice(type):
    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, cupy.ndarray) or is_instance(value, "cupyx.scipy.sparse", "spmatrix")


class _CupyValue(metaclass=_OnDevice):
    """Dense or sparse, without importing cupyx."""


class CupyLibrary(Library):
    name = "cupy"
    types = (_CupyValue,)

    def to_host(self, value: Any) -> Any:
        cupy.cuda.runtime.deviceSynchronize()  # get() waits for the current stream alone
        return value.get(order="A") if isinstance(value, cupy.ndarray) else value.get()

    def unpack(self, parts: Mapping[str, Any]) -> Any:
        value = parts["host"]
        if not has_device():
            raise PerfguardError("an array was on a GPU, and CuPy finds no CUDA device here")
        if not hasattr(value, "tocsr"):
            return cupy.asarray(value)
        import cupyx.scipy.sparse

        return getattr(cupyx.scipy.sparse, f"{value.format}_matrix")(value)

    def copy(self, value: Any) -> Any:
        return value.copy(order="K") if isinstance(value, cupy.ndarray) else value.copy()

    def is_generator(self, value: Any) -> bool:
        return isinstance(value, cupy.random.RandomState | cupy.random.Generator)

    def synchronizer(self) -> Callable[[], object] | None:
        return cupy.cuda.runtime.deviceSynchronize if has_device() else None

    def settings(self) -> dict[str, Any]:
        return {"CUPY_TF32": os.environ.get("CUPY_TF32", "0")}

    def devices(self) -> list[str]:
        if not has_device():
            return []
        return [cupy.cuda.runtime.getDeviceProperties(cupy.cuda.runtime.getDevice())["name"].decode()]

    def precision_hint(self) -> str | None:
        if not has_device() or self.settings()["CUPY_TF32"] == "0":
            return None
        return "CUPY_TF32 is set, which keeps about 3 digits; to rule it out, unset it"


LIBRARY = CupyLibrary()
