"""OpenVINO on the CPU, through the public ``Engine`` protocol."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import openvino

from ..caches import cached
from ..errors import PerfguardError
from .engine import Engine
from .onnx.graph import reads_of
from .onnx_model import OnnxModel

# By default it computes in bfloat16 or float16 on processors that have them, and quantises some activations.
_KEEP_FLOAT32 = {"EXECUTION_MODE_HINT": "ACCURACY", "INFERENCE_PRECISION_HINT": "f32"}


@cached()
def _core() -> Any:
    return openvino.Core()


def _names_of_ports(graph: Any, ports: int) -> list[str]:
    """Match ports to inputs by order, since OpenVINO may rename an input, or drop one that is not read."""
    weights = {each.name for each in graph.initializer}
    declared = [each.name for each in graph.input if each.name not in weights]
    read = {name for node in graph.node for name in reads_of(node)} | {each.name for each in graph.output}
    for names in (declared, [name for name in declared if name in read]):
        if len(names) == ports:
            return names
    raise ValueError(f"OpenVINO made {ports} inputs of the model's {len(declared)}, so they cannot be matched")


class OpenVinoEngine(Engine):
    def __init__(self, model: bytes | str, threads: int | None, options: Mapping[str, Any]) -> None:
        config = {**_KEEP_FLOAT32, **options, **({"INFERENCE_NUM_THREADS": threads} if threads else {})}
        read = _core().read_model(io.BytesIO(model) if isinstance(model, bytes) else model)
        self._compiled = _core().compile_model(read, "CPU", config)
        self._request = self._compiled.create_infer_request()
        graph = (OnnxModel(model) if isinstance(model, bytes) else OnnxModel.read(model)).parse().graph
        self._frozen = {each.name for each in graph.initializer}
        self._names = _names_of_ports(graph, len(self._compiled.inputs))

    def run(self, inputs: Mapping[str, Any]) -> Sequence[Any]:
        if not self._frozen.isdisjoint(inputs):
            raise PerfguardError(
                f"OpenVINO has made a constant of {min(self._frozen.intersection(inputs))!r}, which has a default in "
                "the model. Leave that input out, or remove its initializer."
            )
        outputs: tuple[Any, ...] = self._request.infer(
            [inputs[name] for name in self._names], share_inputs=True
        ).to_tuple()
        return outputs

    def close(self) -> None:
        del self._request, self._compiled
