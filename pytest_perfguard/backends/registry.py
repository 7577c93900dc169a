"""Backend names, and the backend behind each. Nothing is imported until it is asked for."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable
from importlib import import_module
from typing import TYPE_CHECKING

from ..errors import PerfguardError
from ..wording import brief, error_line, suggest

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

    from .base import Backend

ENTRY_POINT_GROUP = "pytest_perfguard.backends"
CUDA = ("cupy", "torch-cuda", "onnxruntime-cuda")
DEFAULT: tuple[str, ...] = ("numpy", "torch", "onnxruntime", *CUDA)

# name: (module, class, the library that it imports, what to give pip)
_BUILT_IN = {
    "numpy": ("numpy_backend", "NumpyBackend", "numpy", "numpy"),
    "torch": ("torch_backend", "TorchBackend", "torch", "torch"),
    "onnxruntime": ("onnxruntime_backend", "OrtBackend", "onnxruntime", "onnxruntime onnx onnxscript"),
    "jax": ("jax_backend", "JaxBackend", "jax", "jax"),
    "cupy": ("cupy_backend", "CupyBackend", "cupy", "cupy-cuda13x (cupy-cuda12x for CUDA 12)"),
    "torch-cuda": ("torch_backend", "TorchCudaBackend", "torch", "torch"),
    "onnxruntime-cuda": ("onnxruntime_backend", "OrtCudaBackend", "onnxruntime", "onnxruntime-gpu"),
}


@functools.cache
def _added() -> dict[str, EntryPoint]:
    from importlib.metadata import entry_points

    found = {entry.name.lower(): entry for entry in entry_points(group=ENTRY_POINT_GROUP)}
    return {name: entry for name, entry in found.items() if name not in (*_BUILT_IN, "cuda", "default")}


def all_names() -> tuple[str, ...]:
    return (*_BUILT_IN, *_added())


def split_names(names: object, where: str) -> list[str]:
    """Known names in lower case, from a list or from text with commas, spaces or lines."""
    items = [names] if isinstance(names, str) or not isinstance(names, Iterable) else list(names)
    if not all(isinstance(item, str) for item in items):
        raise PerfguardError(f"{brief(names)} {where} is not a list of backend names, such as ['numpy'].")
    words = re.findall(r"""[^\s,;\[\]"']+""", " ".join(map(str, items)).lower().replace("_", "-"))
    for index, word in enumerate(words):
        if word in _BUILT_IN or word == "cuda":
            continue
        added = {name.replace("_", "-"): name for name in _added()}
        if word not in added:
            raise PerfguardError(f"unknown backend {word!r} {where}. {suggest(word, (*all_names(), 'cuda'))}")
        words[index] = added[word]
    return words


def expand(names: Iterable[str]) -> tuple[str, ...]:
    """The names with ``cuda`` spelled out, each once."""
    return tuple(dict.fromkeys(each for name in names for each in (CUDA if name == "cuda" else (name,))))


@functools.cache
def _create(name: str) -> Backend | str:
    from .base import Backend

    try:
        if name in _BUILT_IN:
            module, class_name, library, requirement = _BUILT_IN[name]
            try:
                import_module(library)
            except ModuleNotFoundError as error:
                if error.name != library:
                    raise
                return f"{library} is not installed: pip install {requirement}"
            backend = getattr(import_module(f".{module}", __package__), class_name)()
        elif name in _added():
            backend = _added()[name].load()()
        else:
            return "the package that adds this backend is not installed"
        if not isinstance(backend, Backend):
            return "its entry point must name a subclass of pytest_perfguard.Backend"
        backend.name = name
        return backend.unavailable() or backend
    except Exception as error:  # A broken install raises anything, and that is the real reason.
        return error_line(error)


def library_behind(name: str) -> str | None:
    return _BUILT_IN[name][2] if name in _BUILT_IN else None


def why_unavailable(name: str) -> str | None:
    backend = _create(name)
    return backend if isinstance(backend, str) else None


def get_backend(name: str) -> Backend:
    backend = _create(name)
    if isinstance(backend, str):
        raise PerfguardError(f"backend {name} is unavailable: {backend}")
    return backend
