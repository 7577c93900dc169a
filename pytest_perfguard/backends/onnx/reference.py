"""ONNX's reference evaluator, which runs a model in numpy."""

import functools
from collections.abc import Iterator
from typing import Any

from ..onnx_model import OnnxModel
from ..runners import Call
from .executor import Executor, Form, Launcher
from .inputs import Input


def _input(info: Any, required: bool) -> Input:
    import onnx

    if not info.type.HasField("tensor_type"):
        return Input(info.name, None, None, required and not info.type.HasField("optional_type"))
    tensor = info.type.tensor_type
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name
    shape = tuple(dim.dim_value if dim.HasField("dim_value") else dim.dim_param or None for dim in tensor.shape.dim)
    return Input(info.name, "str" if dtype == "object" else dtype, shape, required)


def declared_inputs(graph: Any) -> list[Input]:
    weights = {tensor.name for tensor in graph.initializer}
    inputs = [_input(info, info.name not in weights) for info in graph.input]
    return sorted(inputs, key=lambda spec: not spec.required)


class ReferenceExecutor(Executor):
    def __init__(self, model: OnnxModel) -> None:
        from onnx.reference import ReferenceEvaluator

        proto = model.parse_with_weights()
        try:
            self._evaluator = ReferenceEvaluator(proto)
        except Exception as error:
            raise model.damaged(error) from None
        self.inputs = declared_inputs(proto.graph)
        self.output_names = [info.name for info in proto.graph.output]

    def call(self, feed: dict[str, Any], names: list[str], transfers: bool) -> Call:
        return Call(functools.partial(self._evaluator.run, names, feed))

    def forms(self, model: OnnxModel) -> Iterator[Form]:
        yield Form(lambda: model, ReferenceExecutor)

    def peak_bytes(self, model: OnnxModel, feed: dict[str, Any]) -> int:
        return 0


class _ReferenceLauncher:
    requires = ("onnx",)
    on_device = False

    @property
    def for_float64(self) -> Launcher:
        return self

    def __call__(self, model: OnnxModel, threads: int | None) -> Executor:
        return ReferenceExecutor(model)


REFERENCE = _ReferenceLauncher()
