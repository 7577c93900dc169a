"""onnxruntime's own values."""

from typing import Any

import onnxruntime

from ...arrays.libraries import Array, Library


class OnnxruntimeLibrary(Library):
    name = "onnxruntime"

    def contents(self, value: Any) -> Array | None:
        return value.numpy() if isinstance(value, onnxruntime.OrtValue) else None


LIBRARY = OnnxruntimeLibrary()
