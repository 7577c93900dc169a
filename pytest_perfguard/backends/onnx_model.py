"""An ONNX model as bytes, and the files that hold its weights."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath
from typing import Any

from ..errors import PerfguardError
from ..wording import error_line
from .watched_file import WatchedFile

LARGEST_MESSAGE = 2**31 - 2**26  # protobuf stops at 2 GiB, and the graph needs room beside the weights.
WRAPPED = "perfguard_wrapped"  # Our exporter's wrapper holds the user's module under this attribute.
# protobuf writes an entry of external data as its key, and then the length of the file's name as a varint.
_LOCATION_KEY = b"\x0a\x08location"
_LOCATION = re.compile(_LOCATION_KEY + rb"\x12([\x80-\xff]?[\x00-\x7f])")


@dataclass(frozen=True, eq=False, repr=False)
class OnnxModel:
    data: bytes
    path: Path | None = None
    # The error says this if the model cannot be loaded.
    advice: str = "Export or download it again, with any file that holds its weights."
    files: tuple[WatchedFile, ...] = ()  # With external data: its own file, and then those of its weights.

    @classmethod
    def read(cls, source: Any) -> OnnxModel:
        """The source is a path, bytes or a ``ModelProto``. A file is read now, as it may change later."""
        if not isinstance(source, str | os.PathLike):
            return cls(source if isinstance(source, bytes) else source.SerializeToString())
        # Links are not resolved, since weights lie beside a link and not beside its target.
        path = Path(source).expanduser().absolute()
        try:
            model = cls(path.read_bytes(), path)
            weights = model._files_of_weights()
            return replace(model, files=tuple(map(WatchedFile, [path, *weights]))) if weights else model
        except OSError as error:
            raise PerfguardError(
                f"cannot read the ONNX file {path}: {error.strerror}. A relative path starts at the working "
                "directory; to start at the test file, use Path(__file__).parent / name."
            ) from None

    def _files_of_weights(self) -> list[Path]:
        """The bytes are searched and not parsed, since onnxruntime also runs where onnx is not installed."""
        found = []
        for entry in () if self.is_ort_format else _LOCATION.finditer(self.data):
            length = sum((byte & 0x7F) << (7 * place) for place, byte in enumerate(entry[1]))
            with contextlib.suppress(ValueError):  # Whatever reads the weights refuses such a name.
                found.append(self.file_of_weights(os.fsdecode(self.data[entry.end() : entry.end() + length])))
        return list(dict.fromkeys(found))

    def _refuse(self, changed: Iterable[WatchedFile]) -> None:
        for file in changed:
            raise PerfguardError(
                f"{file.path} has changed since the {self!r} was loaded, and is needed for its weights. "
                "Save each model in a folder of its own, or load onnx.load(path), which holds the weights in memory."
            )

    def refuse_changed_weights(self) -> None:
        """Call this before reading the weights again."""
        self._refuse(file for file in self.files[1:] if file.has_changed())

    def refuse_overwritten_weights(self) -> None:
        """Call this before using a session that was made earlier, since a runtime may have mapped their files."""
        self._refuse(file for file in self.files[1:] if file.was_written_over())

    def __repr__(self) -> str:
        return f"ONNX model {self.path}" if self.path else f"ONNX model of {len(self.data):,} bytes"

    def is_same_as(self, other: OnnxModel) -> bool:
        return self.data == other.data and (self.path == other.path or not self.may_have_external_data)

    @property
    def may_have_external_data(self) -> bool:
        return not self.is_ort_format and _LOCATION_KEY in self.data

    @property
    def is_ort_format(self) -> bool:
        return self.data[4:8] == b"ORTM"

    @property
    def source(self) -> str | bytes:
        """What a runtime is given. It finds external data only from a path."""
        if not (self.path and self.may_have_external_data):
            return self.data
        self._refuse(file for file in self.files if file.has_changed())
        return str(self.path)

    def damaged(self, error: BaseException) -> PerfguardError:
        fix = self.advice
        if self.data.startswith(b"version https://git-lfs"):
            fix = "It is a Git LFS pointer: run `git lfs pull`."
        elif "Failed to construct locale" in str(error):
            return PerfguardError(
                f"the {self!r} needs a locale that this machine lacks, by default en_US.UTF-8. Install it, or convert "
                "the vectorizer with skl2onnx's option {'locale': 'C'}."
            )
        elif any(words in str(error) for words in ("IR version", "ir_version", "released onnx opset")):
            return PerfguardError(
                f"the {self!r} is newer than this runtime ({error_line(error)}). Upgrade the runtime, or save the "
                "model with a lower ir_version or opset."
            )
        is_our_export = self.advice != OnnxModel.advice
        state = "cannot be loaded" if is_our_export else "is damaged or cannot be loaded"
        return PerfguardError(f"the {self!r} {state} ({error_line(error)}). {fix}")

    def parse(self) -> Any:
        """The ``ModelProto``, without its external data."""
        import onnx

        if self.is_ort_format:
            raise PerfguardError(
                f"the {self!r} is in the .ort format, which only onnxruntime reads. "
                "Use that backend, or the .onnx file."
            )
        try:
            proto = onnx.load_model_from_string(self.data)
            if not proto.graph.output:
                raise ValueError("the graph has no outputs")
        except Exception as error:
            raise self.damaged(error) from None
        return proto

    def file_of_weights(self, location: str) -> Path:
        relative = PureWindowsPath(location)  # This class knows both kinds of separator.
        if self.path is None or relative.anchor or ".." in relative.parts:
            raise ValueError(f"its weights in {location!r} do not lie beside its file")
        return self.path.parent.joinpath(*relative.parts)

    def stored_bytes(self, tensor: Any) -> bytes:
        """Read a tensor's external data. onnx's own reader refuses links, which caches of models are made of."""
        entries = {each.key: each.value for each in tensor.external_data}
        try:
            path, start = self.file_of_weights(entries["location"]), int(entries.get("offset", 0))
            left = path.stat().st_size - start
            if not 0 <= (length := int(entries.get("length", left))) <= left:
                raise ValueError(f"{path.name} is cut short")
            with path.open("rb") as file:
                file.seek(start)
                return file.read(length)
        except (OSError, ValueError, KeyError) as error:
            raise self.damaged(error) from None

    def parse_with_weights(self) -> Any:
        self.refuse_changed_weights()
        proto = self.parse()
        for tensor in external_tensors(proto) if self.may_have_external_data else ():
            embed(tensor, self.stored_bytes(tensor))
        return proto

    def external_files(self) -> list[str]:
        """The locations of external data, as the model spells them."""
        tensors = external_tensors(self.parse()) if self.may_have_external_data else ()
        return sorted({entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"})

    def self_contained(self) -> bytes | str:
        """The model with its weights, or its path if they do not fit in one message."""
        if not (self.path and (files := [self.path.parent / each for each in self.external_files()])):
            return self.data
        if sum(file.stat().st_size for file in files if file.exists()) + len(self.data) > LARGEST_MESSAGE:
            return self.source
        return bytes(self.parse_with_weights().SerializeToString())


def external_tensors(proto: Any) -> list[Any]:
    tensors = (each for each in messages_in(proto) if each.DESCRIPTOR.name == "TensorProto")
    return [each for each in tensors if each.data_location == each.EXTERNAL]


def embed(tensor: Any, data: bytes) -> None:
    tensor.raw_data = data
    tensor.ClearField("data_location")
    tensor.ClearField("external_data")


def messages_in(message: Any) -> Iterator[Any]:
    """Every message down to the tensors, which sit in initializers, attributes, subgraphs and functions."""
    yield message
    if message.DESCRIPTOR.name != "TensorProto":
        for descriptor, value in message.ListFields():
            if descriptor.message_type is not None:
                for child in [value] if hasattr(value, "ListFields") else value:
                    yield from messages_in(child)
