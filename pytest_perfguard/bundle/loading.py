"""``load_bundle``: a bundle's values and models, without running its code."""

import atexit
import os
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from .file_names import MODELS
from .reader import Bundle, open_bundle
from .refusals import refusing

__tracebackhide__ = True


def _model_names(bundle: Bundle) -> dict[str, str]:
    """The file of each model, by its role where it has one."""
    roles = {role: entry["onnx"] for role, entry in bundle.manifest["callables"].items() if entry and "onnx" in entry}
    files = (PurePosixPath(name) for name in bundle.manifest["files"] if name not in roles.values())
    others = (each for each in files if each.parts[0] == MODELS and each.suffix == ".onnx")
    return {**{"-".join(each.with_suffix("").parts[1:]).removesuffix("-export"): str(each) for each in others}, **roles}


def _files_of_model(bundle: Bundle, name: str) -> list[str]:
    data, folder = bundle.file(name).read_bytes(), f"{PurePosixPath(name).parent}/"
    beside = (each for each in bundle.manifest["files"] if each.startswith(folder) and each != name)
    return [name, *(each for each in beside if each.removeprefix(folder).encode() in data)]


def _model_paths(path: Path) -> dict[str, Path]:
    """Models are copied unless each is one file in a folder: a zip's files do not last, and onnx refuses hard links."""
    with open_bundle(path) as bundle:
        names = _model_names(bundle)
        files = {each for name in set(names.values()) for each in _files_of_model(bundle, name)}
        if not files or (files <= set(names.values()) and path.is_dir()):
            return {role: bundle.file(name) for role, name in names.items()}
        folder = Path(tempfile.mkdtemp(prefix="perfguard-models-"))
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        for name in files:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(bundle.file(name), folder / name)
    return {role: folder / name for role, name in names.items()}


@dataclass(frozen=True)
class BundleData:
    """A bundle's values. A part that was left out is ``None``."""

    args: tuple[Any, ...] | None
    kwargs: dict[str, Any] | None
    reference: Any  # Both outputs are from before ``post``.
    candidate: Any
    # These are the args and kwargs of the fewest rows that fail.
    smallest: tuple[tuple[Any, ...], dict[str, Any]] | None
    manifest: Mapping[str, Any]
    _path: Path | None = field(default=None, repr=False, compare=False)
    # Under cases=, each stored case has its args and kwargs here. The first is the one above.
    cases: Mapping[int | str, tuple[tuple[Any, ...], dict[str, Any]]] = field(default_factory=dict)

    @cached_property
    def models(self) -> dict[str, Path]:
        """The paths of its ONNX models and exports, by role. They may be copies, which last until Python exits."""
        return _model_paths(self._path) if self._path else {}


def _cases_in(inputs: Mapping[str, Any]) -> dict[int | str, tuple[tuple[Any, ...], dict[str, Any]]]:
    if "cases" not in inputs:
        return {}
    with refusing("inputs/tree.json"):
        named = zip(inputs["cases"]["names"], [inputs, *inputs["more"]], strict=True)
        return {name: (each["args"], each["kwargs"]) for name, each in named}


def load_bundle(path: str | os.PathLike[str]) -> BundleData:
    """The inputs and outputs of a bundle's folder or zip. No code from the bundle runs.

    Args:
        path: The bundle's folder, or a zip of it.

    Returns:
        A record with ``args``, ``kwargs``, the outputs ``reference`` and ``candidate``, ``smallest``,
        ``cases``, ``models`` and ``manifest``.

    Example:
        >>> from pytest_perfguard import PerfguardFailure, compare, load_bundle
        >>> try:
        ...     compare(abs, lambda x: x, -2.0)
        ... except PerfguardFailure as failure:
        ...     data = load_bundle(failure.result.bundle)
        >>> data.args, data.reference, data.candidate
        ((-2.0,), 2.0, -2.0)
    """
    with open_bundle(path) as bundle:
        allowance = bundle.allowance()
        inputs, outputs, smallest = (bundle.read(part, allowance) or {} for part in ("inputs", "outputs", "smallest"))
        return BundleData(
            inputs.get("args"),
            inputs.get("kwargs"),
            outputs.get("reference"),
            outputs.get("candidate"),
            (smallest["args"], smallest["kwargs"]) if smallest else None,
            bundle.manifest,
            Path(path).expanduser().absolute(),
            _cases_in(inputs),
        )
