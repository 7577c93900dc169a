"""torch's accelerators: which are in use, their random states, and how to wait for them."""

import contextlib
import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any

import torch

from ...arrays.libraries import Array
from ...errors import PerfguardError
from ...log import logger


def _started_devices(kind: str) -> list[Any]:
    module: Any = getattr(torch, kind, None)
    if kind == "mps":  # MPS has one device, and does not tell whether it has started.
        return (
            [torch.device(kind, 0)] if torch.backends.mps.is_available() and module.current_allocated_memory() else []
        )
    if not (hasattr(module, "is_initialized") and module.is_initialized()):
        return []
    try:  # Only devices that hold memory count, since touching another would start it.
        indices = [index for index in range(module.device_count()) if module.memory_reserved(index)]
    except (RuntimeError, AttributeError):  # A pluggable allocator keeps no count.
        logger.debug("torch does not tell which devices hold memory", exc_info=True)
        indices = [module.current_device()]
    return [torch.device(kind, index) for index in indices]


def in_use() -> list[Any]:
    kinds = {"cuda", "mps", "xpu"}
    # torch may be built for no accelerator, or be too old to say.
    with contextlib.suppress(AttributeError, RuntimeError):
        kinds.add(torch.accelerator.current_accelerator().type)
    return [device for kind in sorted(kinds) for device in _started_devices(kind)]


def able_to_hold(dtype: Any, device: Any) -> Any:
    """MPS has no float64, so a run in that width takes place on the CPU."""
    is_too_wide = device is not None and device.type == "mps" and dtype in (torch.float64, torch.complex128)
    return torch.device("cpu") if is_too_wide else device


def cached_bytes(device: Any) -> int | None:
    try:
        module = getattr(torch, device.type)
        return int(module.memory_reserved(device) - module.memory_allocated(device))
    except (RuntimeError, AttributeError):  # MPS and pluggable allocators keep no such count.
        return None


def random_states() -> dict[str, Array]:
    states = {"cpu": torch.get_rng_state().numpy()}
    # A side may be the first to put anything on the current CUDA device.
    for device in [*in_use(), *[torch.device("cuda")] * torch.cuda.is_initialized()]:
        try:
            states[str(device)] = getattr(torch, device.type).get_rng_state(device).numpy()
        except Exception:  # Its draws then count as those of a side's own generator.
            logger.debug("%s does not tell its random state", device, exc_info=True)
    return states


def set_random_states(states: Mapping[str, Array]) -> None:
    for name, state in states.items():
        if name == "cpu":
            torch.set_rng_state(torch.from_numpy(state))
        else:
            require(name)
            # A broken device refuses even this, which must not replace the failure of the side that broke it.
            with contextlib.suppress(getattr(torch, "AcceleratorError", RuntimeError)):
                getattr(torch, torch.device(name).type).set_rng_state(torch.from_numpy(state), torch.device(name))


def synchronizers(devices: Collection[Any]) -> dict[str, Callable[[], object]]:
    found: dict[str, Callable[[], object]] = {}
    for device in devices:
        if wait := getattr(getattr(torch, device.type, None), "synchronize", None):
            found[f"{device.type}:{device.index or 0}"] = (
                wait if device.type == "mps" else functools.partial(wait, device)
            )
    return found


def require(name: str) -> None:
    kind, _, index = name.partition(":")
    module = getattr(torch, kind, None)
    if kind != "cpu" and not (module and module.is_available() and int(index or 0) < module.device_count()):
        raise PerfguardError(f"a tensor was on {name}, and torch finds no such device here")


def cuda_peak(run: Callable[[], object]) -> int:
    devices = _started_devices("cuda")
    try:
        for device in devices:
            torch.cuda.reset_peak_memory_stats(device)
        before = sum(map(torch.cuda.memory_allocated, devices))
    except RuntimeError as error:
        raise PerfguardError(
            "max_memory_ratio cannot be checked: torch's CUDA allocator was replaced by one that keeps no count. "
            "Switch the limit off with max_memory_ratio=None."
        ) from error
    run()
    return int(sum(map(torch.cuda.max_memory_allocated, devices)) - before)
