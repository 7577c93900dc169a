"""An ONNX model as bytes, and the files that hold its weights."""

import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...errors import PerfguardError
from ...wording import error_line

WRAPPED = "perfguard_wrapped"  # the attribute under which our exporter's wrapper holds the user's module


@dataclass(frozen=True, eq=False, repr=False)
class OnnxModel:
    data: bytes
    path: Path | None = None
    advice: str = "Export or download it again, with any file that holds its weights."  # if it will not load
    read_at: float = field(default_factory=time.time)

    @classmethod
    def read(cls, source: Any) -> "OnnxModel":
        """From a path, bytes or a ``ModelProto``. A file is read now, as it may change later."""
        if not isinstance(source, str | os.PathLike):
            return cls(source if isinstance(source, bytes) else source.SerializeToString())
        path = Path(source).expanduser().absolute()  # not resolved: weights lie beside a link, not its target
        try:
            return cls(path.read_bytes(), path)
        except OSError as error:
            raise PerfguardError(
                f"cannot read the ONNX file {path}: {error.strerror}. A relative path starts at the working "
                "directory; to start at the test file, use Path(__file__).parent / name."
            ) from None

    def __repr__(self) -> str:
        return f"ONNX model {self.path}" if self.path else f"ONNX model of {len(self.data):,} bytes"

    @property
    def may_have_external_data(self) -> bool:
        return b"\x0a\x08location" in self.data  # the key of such an entry, as protobuf writes it

    @property
    def source(self) -> str | bytes:
        """For a runtime, which finds external data only from a path."""
        return str(self.path) if self.path and self.may_have_external_data else self.data

    def damaged(self, error: BaseException) -> PerfguardError:
        fix = self.advice
        if self.data.startswith(b"version https://git-lfs"):
            fix = "It is a Git LFS pointer: run `git lfs pull`."
        return PerfguardError(f"the {self!r} is damaged or cannot be loaded ({error_line(error)}). {fix}")

    def parse(self) -> Any:
        """The ``ModelProto``, without its external data."""
        import onnx

        try:
            proto = onnx.load_model_from_string(self.data)
            if not proto.graph.output:
                raise ValueError("the graph has no outputs")
        except Exception as error:
            raise self.damaged(error) from None
        return proto

    def parse_with_weights(self) -> Any:
        import onnx

        proto = self.parse()
        if self.path and self.may_have_external_data:
            try:
                onnx.load_external_data_for_model(proto, str(self.path.parent))
            except Exception as error:
                raise self.damaged(error) from None
        return proto

    def external_files(self) -> list[str]:
        """The locations of external data, as the model spells them."""
        if not self.may_have_external_data:
            return []
        tensors = (each for each in messages_in(self.parse()) if each.DESCRIPTOR.name == "TensorProto")
        return sorted({entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"})


def messages_in(message: Any) -> Iterator[Any]:
    """Every message down to the tensors, which sit in initializers, attributes, subgraphs and functions."""
    yield message
    if message.DESCRIPTOR.name != "TensorProto":
        for descriptor, value in message.ListFields():
            if descriptor.message_type is not None:
                for child in [value] if hasattr(value, "ListFields") else value:
                    yield from messages_in(child)
