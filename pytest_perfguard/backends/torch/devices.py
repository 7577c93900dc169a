"""torch's accelerators: which are in use, and how to wait for them."""

from collections.abc import Callable, Collection
from typing import Any

import torch

from ...errors import PerfguardError
from ...log import logger


def _started_devices(kind: str) -> list[Any]:
    module = torch.get_device_module(kind)
    if kind == "mps":  # it has one device, and does not tell whether it has started
        return [torch.device(kind)] if module.is_available() and module.current_allocated_memory() else []
    if not (hasattr(module, "is_initialized") and module.is_initialized()):
        return []
    try:  # touching any other would start it
        indices = [index for index in range(module.device_count()) if module.memory_reserved(index)]
    except (RuntimeError, AttributeError):  # a pluggable allocator keeps no count
        logger.debug("torch does not tell which devices hold memory", exc_info=True)
        indices = [module.current_device()]
    return [torch.device(kind, index) for index in indices]


def in_use() -> list[Any]:
    try:
        accelerator = torch.accelerator.current_accelerator()  # the one that torch is built for
    except RuntimeError:  # torch 2.6 has none to give
        return []
    return _started_devices(accelerator.type) if accelerator else []


def synchronizer(devices: Collection[Any]) -> Callable[[], object] | None:
    ordered = sorted({torch.device(each.type, each.index or 0) for each in devices}, key=str)
    return (lambda: [torch.accelerator.synchronize(each) for each in ordered]) if ordered else None


def require(name: str) -> None:
    kind, _, index = name.partition(":")
    module = getattr(torch, kind, None)
    if kind != "cpu" and not (module and module.is_available() and int(index or 0) < module.device_count()):
        raise PerfguardError(f"a tensor was on {name}, and torch finds no such device here")


def cuda_peak(run: Callable[[], object]) -> int:
    devices = in_use()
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
