"""OpenVINO on the CPU, through the public ``Engine`` protocol."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import openvino

from ..caches import cached
from .engine import Engine

# By default it computes in bfloat16 or float16 on processors that have them, and quantises some activations.
_KEEP_FLOAT32 = {"EXECUTION_MODE_HINT": "ACCURACY", "INFERENCE_PRECISION_HINT": "f32"}


@cached()
def _core() -> Any:
    return openvino.Core()


class OpenVinoEngine(Engine):
    def __init__(self, model: bytes | str, threads: int | None, options: Mapping[str, Any]) -> None:
        config = {**_KEEP_FLOAT32, **options, **({"INFERENCE_NUM_THREADS": threads} if threads else {})}
        read = _core().read_model(io.BytesIO(model) if isinstance(model, bytes) else model)
        self._compiled = _core().compile_model(read, "CPU", config)
        self._request = self._compiled.create_infer_request()
        self._names = {name for port in self._compiled.inputs for name in port.get_names()}

    def run(self, inputs: Mapping[str, Any]) -> Sequence[Any]:
        # It drops the inputs that no node reads.
        used = {name: value for name, value in inputs.items() if name in self._names}
        outputs: tuple[Any, ...] = self._request.infer(used, share_inputs=True).to_tuple()
        return outputs

    def close(self) -> None:
        del self._request, self._compiled
