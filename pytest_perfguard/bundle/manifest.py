"""The form of manifest.json, and the check that a stored manifest has that form."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict

from ..report.records import Environment, Omission, ResultRecord
from ..wording import brief

if TYPE_CHECKING:
    from ..backends.onnxruntime.settings import SessionDescription

Tree = dict[str, Any]  # This is a value in a tree.json. Its "type" says which other keys it has.


class FileEntry(TypedDict):
    size: int
    sha256: str


class CallableEntry(TypedDict, total=False):
    """A key into the pickle, a recording, or an ONNX file with the session or the backend that ran it."""

    key: str
    recording: str
    onnx: str
    session: SessionDescription
    backend: str
    outputs: Sequence[str | int] | None


class CodeEntry(TypedDict):
    python: str | None  # The code needs this version, if it needs a particular one.


class StoredAssertion(TypedDict):
    callables: Mapping[str, CallableEntry | None]
    code: CodeEntry | None
    inputs_need_code: bool


class Manifest(StoredAssertion):
    format: int
    test: str
    position: int
    backend: str | None
    against: str | None
    check: str
    parameters: Mapping[str, object]
    options: Mapping[str, object]
    # This is the other revision's, with its files under old/. Bundles of 0.2.0 lack this key.
    old: StoredAssertion | None
    libraries: list[str]
    not_captured: list[Omission]
    secrets: Mapping[str, str]  # The variable behind each mark. Bundles before 0.4.0 lack this key.
    smallest_rows: list[int] | None
    result: ResultRecord
    environment: Environment
    files: Mapping[str, FileEntry]
    sha256: str


# Other providers have options that name files and libraries.
_HARMLESS_PROVIDERS = ("CPUExecutionProvider", "CUDAExecutionProvider")


def _entry_needs_trust(entry: CallableEntry) -> bool:
    providers = entry["session"]["providers"] if "session" in entry else []
    return "key" in entry or any(name not in _HARMLESS_PROVIDERS for name, _ in providers)


def needs_trust(manifest: Manifest) -> bool:
    entries = filter(None, manifest["callables"].values())
    return bool(manifest["inputs_need_code"] or manifest.get("old")) or any(map(_entry_needs_trust, entries))


class _Each(NamedTuple):
    """A list or a dict, all of whose values have one form."""

    container: type
    form: Any


class _OrNone(NamedTuple):
    form: Any


class _IfPresent(NamedTuple):
    form: Any


_CALLABLE = {
    "key": _IfPresent(str),
    "recording": _IfPresent(str),
    "onnx": _IfPresent(str),
    "backend": _IfPresent(str),
    "outputs": _IfPresent(_OrNone(list)),
    "session": _IfPresent({"options": dict, "providers": _Each(list, list)}),
}
_CASE = {
    "callables": _Each(dict, _OrNone(_CALLABLE)),
    "code": _OrNone({"python": _OrNone(str)}),
    "inputs_need_code": bool,
}
_MANIFEST = {
    "files": _Each(dict, {"size": int, "sha256": str}),
    "test": str,
    "position": int,
    "check": str,
    "parameters": dict,
    "options": dict,
    **_CASE,
    "old": _IfPresent(_OrNone(_CASE)),
    "libraries": _Each(list, str),
    "not_captured": _Each(list, {"what": str, "why": str, "needed": bool}),
    "secrets": _IfPresent(_Each(dict, str)),
    "result": {"kind": str, "message": str, "error": _OrNone(str), "backends": _Each(list, str)},
    "environment": {"settings": _Each(dict, dict)},
}


def _check(value: Any, form: Any, where: str) -> None:
    if isinstance(form, _OrNone | _IfPresent):
        if value is not None or isinstance(form, _IfPresent):
            _check(value, form.form, where)
    elif isinstance(form, _Each):
        _check(value, form.container, where)
        for key, each in value.items() if form.container is dict else enumerate(value):
            _check(each, form.form, f"{where}[{key!r}]")
    elif isinstance(form, dict):
        _check(value, dict, where)
        for key, inner in form.items():
            if key in value:
                _check(value[key], inner, f"{where}[{key!r}]")
            elif not isinstance(inner, _IfPresent):
                raise ValueError(f"{where} lacks {key!r}")
    elif type(value) is not form:
        raise ValueError(f"{where} must be of type {form.__name__}, not {brief(value)}")


def check_form(manifest: Mapping[str, object]) -> None:
    """Check the type of each value that is read. Other keys are left alone, since releases add some."""
    _check(manifest, _MANIFEST, "manifest")
