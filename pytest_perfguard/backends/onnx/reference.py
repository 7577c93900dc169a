"""ONNX's reference evaluator, which runs a model in numpy."""

import functools
from typing import Any

from ..runners import Call
from .engine import Engine
from .inputs import Input
from .model import OnnxModel


def _input(info: Any, required: bool) -> Input:
    import onnx

    if not info.type.HasField("tensor_type"):
        return Input(info.name, None, None, required and not info.type.HasField("optional_type"))
    tensor = info.type.tensor_type
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name
    shape = tuple(dim.dim_value if dim.HasField("dim_value") else dim.dim_param or None for dim in tensor.shape.dim)
    return Input(info.name, "str" if dtype == "object" else dtype, shape, required)


class ReferenceEngine(Engine):
    requires = ("onnx",)

    def __init__(self, model: OnnxModel, threads: int | None) -> None:
        from onnx.reference import ReferenceEvaluator

        proto = model.parse_with_weights()
        try:
            self._evaluator = ReferenceEvaluator(proto)
        except Exception as error:
            raise model.damaged(error) from None
        weights = {tensor.name for tensor in proto.graph.initializer}
        inputs = [_input(info, info.name not in weights) for info in proto.graph.input]
        self.inputs = sorted(inputs, key=lambda spec: not spec.required)
        self.output_names = [info.name for info in proto.graph.output]

    def call(self, feed: dict[str, Any], names: list[str], transfers: bool) -> Call:
        return Call(functools.partial(self._evaluator.run, names, feed))
