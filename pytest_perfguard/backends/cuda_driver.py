"""Wait for CUDA through its driver, for kernels that no library of ours has launched, such as numba's."""

import ctypes
import functools
import os
import sys
from collections.abc import Callable


def _loaded_driver() -> ctypes.CDLL | None:
    """A driver that nothing has loaded has no work, and loading it would take time."""
    if sys.platform != "linux":
        return None
    try:
        return ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
    except OSError:
        return None


def _synchronize(driver: ctypes.CDLL) -> None:
    if status := driver.cuCtxSynchronize():
        driver.cuGetErrorName(status, ctypes.byref(name := ctypes.c_char_p()))
        raise RuntimeError(f"a CUDA kernel has failed with {(name.value or b'').decode() or status}")


def synchronizers() -> list[Callable[[], object]]:
    """Give a wait for this thread's context, if it has one."""
    driver, context = _loaded_driver(), ctypes.c_void_p()
    has_context = driver and not driver.cuCtxGetCurrent(ctypes.byref(context)) and context.value
    return [functools.partial(_synchronize, driver)] if driver and has_context else []
