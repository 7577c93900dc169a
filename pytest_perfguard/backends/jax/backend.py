"""jax, on its default device."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import jax
import numpy as np

from ...arrays.to_numpy import leaf_to_host
from ...errors import PerfguardError
from ..base import Backend
from .library import has_64_bits, needs_x64, wait_for_all, x64_is_on, x64_scope


class JaxBackend(Backend):
    xp = jax.numpy

    def unavailable(self) -> str | None:
        jax.devices()  # This raises if the platform that was asked for is missing.
        return None

    def asarray(self, x: Any) -> Any:
        if isinstance(x, jax.Array):
            return x
        host = leaf_to_host(x)
        if isinstance(host, np.ndarray):
            if needs_x64(host) and not x64_is_on():
                raise PerfguardError(
                    f"jax would narrow this {host.dtype} array to 32 bits. Cast it yourself, set "
                    "jax_enable_x64, or pass it as an argument of a loaded function, which keeps 64 bits."
                )
            host = np.asarray(host, host.dtype.newbyteorder("="))
        return jax.numpy.asarray(host).block_until_ready()

    def synchronize(self) -> None:
        wait_for_all()

    def _scope(self, inputs: Any) -> Callable[[], AbstractContextManager[None]]:
        return x64_scope if has_64_bits(inputs) else nullcontext

    def _synchronizer(self) -> Callable[[], object] | None:
        # Each result is waited for, so the clock need not pay for a look at every live array.
        return None if jax.default_backend() == "cpu" else lambda: None
