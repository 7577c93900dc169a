"""Time by operator and peak memory, from torch's own profiler."""

import contextlib
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

_STANDARD_ERROR = 2
_CALL_OF_CUDA = re.compile("cu(da)?[A-Z]")  # Launches and waits, our own among them, are no operators.


@contextlib.contextmanager
def _muted() -> Iterator[None]:
    """The profiler's native code logs each start and stop, and has no switch for that once it is loaded."""
    kept = os.dup(_STANDARD_ERROR)
    try:
        with open(os.devnull, "wb") as nowhere:  # noqa: PTH123 (it is no path)
            os.dup2(nowhere.fileno(), _STANDARD_ERROR)
        yield
    finally:
        os.dup2(kept, _STANDARD_ERROR)
        os.close(kept)


@contextlib.contextmanager
def _profiled(**options: object) -> Iterator[Any]:
    """What the side itself prints still shows."""
    stack = contextlib.ExitStack()
    with _muted():
        profile = stack.enter_context(torch.autograd.profiler.profile(**options))
    try:
        yield profile
    finally:
        with _muted():
            stack.close()


def _outermost_operators(events: Iterable[Any]) -> Iterator[Any]:
    """The user called ``linear``, and not the ``addmm`` in it. A compiled region that holds none counts as one."""
    for event in (each for each in events if not _CALL_OF_CUDA.match(each.name)):
        inner = [] if "::" in event.name else list(_outermost_operators(event.cpu_children))
        yield from inner or [event]


def operator_seconds(run: Callable[[], object]) -> dict[str, tuple[float, int]]:
    device = "cuda" if torch.cuda.is_initialized() else None
    with _profiled(use_device=device, use_kineto=True) as profile:
        run()
    on_host = (each for each in profile.function_events if each.device_type == torch.autograd.DeviceType.CPU)
    totals: dict[str, tuple[float, int]] = {}
    for event in _outermost_operators(each for each in on_host if each.cpu_parent is None):
        name = event.name.removeprefix("aten::")
        seconds, calls = totals.get(name, (0.0, 0))
        totals[name] = seconds + max(event.cpu_time_total, event.device_time_total) / 1e6, calls + 1
    return totals


def cpu_peak(run: Callable[[], object]) -> int:
    with _profiled(profile_memory=True) as profile:
        run()
    events = [
        event
        for event in profile.kineto_results.events()
        if event.name() == "[memory]" and event.device_type() != torch.autograd.DeviceType.CUDA
    ]
    changes = (event.nbytes() for event in sorted(events, key=lambda event: event.start_ns()))
    return int(max(itertools.accumulate(changes, initial=0)))
