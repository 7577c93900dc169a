"""torch's global settings that change results or speed."""

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from .tensors import name_of

_MATMUL, _CONV, _RNN = (f"{name}.fp32_precision" for name in ("cuda.matmul", "cudnn.conv", "cudnn.rnn"))
_CPU_MATMUL = "mkldnn.matmul.fp32_precision"


def _precision_holders() -> dict[str, Any]:
    holders = {}
    for name in (_MATMUL, _CONV, _RNN, _CPU_MATMUL):
        with contextlib.suppress(AttributeError):  # A project may have an older torch than we declare.
            holder = operator.attrgetter(name.removesuffix(".fp32_precision"))(torch.backends)
            if isinstance(holder.fp32_precision, str):
                holders[name] = holder
    return holders


def _precisions() -> dict[str, str]:
    return {name: holder.fp32_precision for name, holder in _precision_holders().items()}


def _set_precisions(wanted: Mapping[str, str]) -> None:
    """torch keeps older flags beside these. Its compiler and exporter read those, and raise where the two disagree."""
    before = _precisions()
    wanted = {name: wanted.get(name, value) for name, value in before.items()}
    if any(wanted.get(name) != before.get(name) for name in (_MATMUL, _CPU_MATMUL)):
        lowered = "medium" if wanted[_CPU_MATMUL] == "bf16" else "high"
        torch.set_float32_matmul_precision(lowered if wanted[_MATMUL] == "tf32" else "highest")
    if any(wanted.get(name) != before.get(name) for name in (_CONV, _RNN)):
        torch.backends.cudnn.allow_tf32 = wanted[_CONV] == "tf32"
    for name, holder in _precision_holders().items():
        if holder.fp32_precision != wanted[name]:
            holder.fp32_precision = wanted[name]


@contextlib.contextmanager
def readable_tf32_flags() -> Iterator[None]:
    """An export fails if only one of cuDNN's precisions is set, though neither changes its result."""
    before = _precisions()
    try:
        torch.backends.cudnn.allow_tf32  # noqa: B018 (reading it is the test)
    except RuntimeError:
        torch.backends.cudnn.allow_tf32 = True
    try:
        yield
    finally:
        _set_precisions(before)


def tf32_hint() -> str | None:
    precisions = _precisions()
    # Other ways to set these leave torch's older and newer flags at odds.
    cudnn = "set torch.backends.cudnn.allow_tf32 = False"
    fixes = {_MATMUL: "call torch.set_float32_matmul_precision('highest')", _CONV: cudnn, _RNN: cudnn}
    needed = dict.fromkeys(fix for name, fix in fixes.items() if precisions.get(name) == "tf32")
    return f"TF32, which keeps about 3 digits, is on; to turn it off, {' and '.join(needed)}" if needed else None


def without_tf32() -> contextlib.AbstractContextManager[None]:
    return using_settings({name: "ieee" for name, precision in _precisions().items() if precision == "tf32"})


def current_settings() -> dict[str, Any]:
    return {
        "threads": torch.get_num_threads(),
        "default_dtype": name_of(torch.get_default_dtype()),
        "grad_enabled": torch.is_grad_enabled(),
        "deterministic": torch.are_deterministic_algorithms_enabled(),
        "cudnn.benchmark": torch.backends.cudnn.benchmark,
        "autocast": {
            device: name_of(torch.get_autocast_dtype(device))
            for device in ("cpu", "cuda")
            if torch.is_autocast_enabled(device)
        },
        **_precisions(),
    }


def _apply(settings: Mapping[str, Any]) -> None:
    current = current_settings()
    setters: dict[str, Callable[[Any], object]] = {
        "threads": torch.set_num_threads,
        "default_dtype": lambda name: torch.set_default_dtype(getattr(torch, name)),
        "grad_enabled": torch.set_grad_enabled,
        "deterministic": torch.use_deterministic_algorithms,
        "cudnn.benchmark": functools.partial(setattr, torch.backends.cudnn, "benchmark"),
    }
    for name, setter in setters.items():
        if name in settings and settings[name] != current[name]:
            setter(settings[name])
    _set_precisions(settings)


@contextlib.contextmanager
def using_settings(settings: Mapping[str, Any]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        stack.callback(_apply, current_settings())
        _apply(settings)
        for device, dtype in settings.get("autocast", {}).items():
            stack.enter_context(torch.autocast(device, getattr(torch, dtype)))
        yield
