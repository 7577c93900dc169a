"""CuPy, on the current CUDA device."""

from typing import Any

import cupy
import numpy as np

from ...arrays.to_numpy import leaf_to_host
from ..base import Backend
from .library import copy_with_strides


class CupyBackend(Backend):
    def __init__(self) -> None:
        import array_api_compat.cupy

        self.xp = array_api_compat.cupy

    def unavailable(self) -> str | None:
        cupy.cuda.runtime.getDeviceCount()  # This raises with the driver's own reason.
        (cupy.ones(1) + 1).get()  # A listed device may still have no compiler.
        return None

    def asarray(self, x: Any) -> Any:
        return x if isinstance(x, cupy.ndarray) else copy_with_strides(np.asarray(leaf_to_host(x)))

    def synchronize(self) -> None:
        cupy.cuda.runtime.deviceSynchronize()
