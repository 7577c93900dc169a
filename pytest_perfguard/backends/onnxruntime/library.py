"""onnxruntime's own values."""

from typing import Any

import onnxruntime

from ...arrays.libraries import Array, Library
from .narrow import from_ort_value


class OnnxruntimeLibrary(Library):
    name = "onnxruntime"

    def contents(self, value: Any) -> Array | None:
        return from_ort_value(value) if isinstance(value, onnxruntime.OrtValue) else None


LIBRARY = OnnxruntimeLibrary()
