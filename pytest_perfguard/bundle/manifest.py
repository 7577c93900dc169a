"""The form of manifest.json."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict

from ..report.records import Environment, Omission, ResultRecord

if TYPE_CHECKING:
    from ..backends.onnxruntime.settings import SessionDescription

Tree = dict[str, Any]  # a value in a tree.json; its "type" says which other keys it has


class FileEntry(TypedDict):
    size: int
    sha256: str


class CallableEntry(TypedDict, total=False):
    """Either a key into the pickle, or an ONNX file with the session or the backend that ran it."""

    key: str
    onnx: str
    session: SessionDescription
    backend: str
    outputs: Sequence[str | int] | None


class CodeEntry(TypedDict):
    python: str | None  # the version that it needs, if any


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
    old: StoredAssertion | None  # as another revision has it, with its files under old/; 0.2.0 lacks this key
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
