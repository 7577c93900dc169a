"""Time by operator, from torch's own profiler."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch


def _outermost_operators(events: Iterable[Any]) -> Iterator[Any]:
    """The user called ``linear``, and not the ``addmm`` in it. A compiled region that holds none counts as one."""
    for event in events:
        inner = [] if "::" in event.name else list(_outermost_operators(event.cpu_children))
        yield from inner or [event]


def operator_seconds(run: Callable[[], object]) -> dict[str, tuple[float, int]]:
    device = "cuda" if torch.cuda.is_initialized() else None
    with torch.autograd.profiler.profile(use_device=device, use_kineto=True) as profile:
        run()
    on_host = (each for each in profile.function_events if each.device_type == torch.autograd.DeviceType.CPU)
    totals: dict[str, tuple[float, int]] = {}
    for event in _outermost_operators(each for each in on_host if each.cpu_parent is None):
        name = event.name.removeprefix("aten::")
        seconds, calls = totals.get(name, (0.0, 0))
        totals[name] = seconds + max(event.cpu_time_total, event.device_time_total) / 1e6, calls + 1
    return totals
