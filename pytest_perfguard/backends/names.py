"""The names of backends, as users spell them. No backend is imported here."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from ..caches import cached
from ..errors import PerfguardError
from ..wording import brief, suggest

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

ENTRY_POINT_GROUP = "pytest_perfguard.backends"
CUDA_BACKENDS = ("cupy", "torch-cuda", "onnxruntime-cuda")
DEFAULT_BACKENDS: tuple[str, ...] = ("numpy", "torch", "onnxruntime", *CUDA_BACKENDS)


class BuiltIn(NamedTuple):
    module: str
    class_name: str
    library: str  # The backend imports this module.
    requirement: str  # The user gives this to pip.


BUILT_IN = {
    "numpy": BuiltIn("numpy", "NumpyBackend", "numpy", "numpy"),
    "torch": BuiltIn("torch.backend", "TorchBackend", "torch", "torch"),
    "torch-compile": BuiltIn("torch.compiling", "TorchCompileBackend", "torch", "torch"),
    "onnxruntime": BuiltIn("onnxruntime.backend", "OrtBackend", "onnxruntime", "onnxruntime onnx onnxscript"),
    "jax": BuiltIn("jax.backend", "JaxBackend", "jax", "jax"),
    "cupy": BuiltIn("cupy.backend", "CupyBackend", "cupy", "cupy-cuda13x (cupy-cuda12x for CUDA 12)"),
    "torch-cuda": BuiltIn("torch.backend", "TorchCudaBackend", "torch", "torch"),
    "onnxruntime-cuda": BuiltIn("onnxruntime.backend", "OrtCudaBackend", "onnxruntime", "onnxruntime-gpu"),
    "openvino": BuiltIn("openvino", "OpenVinoEngine", "openvino", "openvino onnx onnxscript"),
}
_REPLACEABLE = {"openvino", "torch-compile"}  # Other packages could add a backend of such a name before we had one.


@cached()
def added_backends() -> dict[str, EntryPoint]:
    from importlib.metadata import entry_points

    found = {entry.name.lower(): entry for entry in entry_points(group=ENTRY_POINT_GROUP)}
    reserved = {*BUILT_IN, "cuda", "default"} - _REPLACEABLE
    return {name: entry for name, entry in found.items() if name not in reserved}


def library_behind(name: str) -> str | None:
    return BUILT_IN[name].library if name in BUILT_IN and name not in added_backends() else None


def all_names() -> tuple[str, ...]:
    return tuple({**BUILT_IN, **added_backends()})


def split_names(names: object, where: str) -> list[str]:
    """Known names in lower case, from a list or from text with commas, spaces or lines."""
    items = [names] if isinstance(names, str) or not isinstance(names, Iterable) else list(names)
    if not all(isinstance(item, str) for item in items):
        raise PerfguardError(f"{brief(names)} {where} is not a list of backend names, such as ['numpy'].")
    words = re.findall(r"""[^\s,;\[\]"']+""", " ".join(map(str, items)).lower().replace("_", "-"))
    for index, word in enumerate(words):
        if word in BUILT_IN or word == "cuda":
            continue
        added = {name.replace("_", "-"): name for name in added_backends()}
        if word not in added:
            raise PerfguardError(f"unknown backend {word!r} {where}. {suggest(word, (*all_names(), 'cuda'))}")
        words[index] = added[word]
    return words


def expand_cuda(names: Iterable[str]) -> tuple[str, ...]:
    """The names with ``cuda`` spelled out, each once."""
    return tuple(dict.fromkeys(each for name in names for each in (CUDA_BACKENDS if name == "cuda" else (name,))))


def backend_list(names: object, where: str) -> list[str]:
    found = split_names(names, where)
    if not found:
        raise PerfguardError(f"the list of backends {where} is empty, so nothing would run. Name one, or remove it.")
    return found
