"""An ONNX model with float64 in place of every narrower float."""

from typing import Any

import numpy as np

from ..onnx_model import OnnxModel, messages_in

_TYPE_ATTRIBUTES = ("to", "dtype", "output_datatype")
_ALWAYS_FLOAT32 = {"Resize": 2, "Upsample": 1}  # The input at this position takes only float32.


def _cast_back_where_needed(graph: Any) -> None:
    import onnx

    for index, node in reversed(list(enumerate(graph.node))):
        position = _ALWAYS_FLOAT32.get(node.op_type, len(node.input))
        if position < len(node.input) and node.input[position]:
            name = f"{node.output[0]}/float32"
            cast = onnx.helper.make_node("Cast", [node.input[position]], [name], to=onnx.TensorProto.FLOAT)
            node.input[position] = name
            graph.node.insert(index, cast)


def _widen_node(node: Any, narrow: tuple[int, ...]) -> None:
    import onnx

    if node.op_type == "ConstantOfShape" and not node.attribute:
        node.attribute.append(onnx.helper.make_attribute("value", onnx.numpy_helper.from_array(np.zeros(1))))
    for attribute in node.attribute:
        if attribute.name in _TYPE_ATTRIBUTES and attribute.i in narrow:
            attribute.i = onnx.TensorProto.DOUBLE
        elif node.op_type == "Constant" and attribute.name in ("value_float", "value_floats"):
            value = np.array(onnx.helper.get_attribute_value(attribute), np.float64)
            attribute.CopyFrom(onnx.helper.make_attribute("value", onnx.numpy_helper.from_array(value)))


def widened_model(model: OnnxModel) -> OnnxModel:
    import onnx

    proto, types = model.parse_with_weights(), onnx.TensorProto
    narrow = types.FLOAT, types.FLOAT16, types.BFLOAT16
    messages = list(messages_in(proto))
    for message in messages:
        if isinstance(message, onnx.TensorProto) and message.data_type in narrow:
            values = onnx.numpy_helper.to_array(message).astype(np.float64)
            message.CopyFrom(onnx.numpy_helper.from_array(values, message.name))
        elif isinstance(message, onnx.TypeProto.Tensor) and message.elem_type in narrow:
            message.elem_type = types.DOUBLE
        elif isinstance(message, onnx.NodeProto):
            _widen_node(message, narrow)
    for message in messages:
        if isinstance(message, onnx.GraphProto):
            _cast_back_where_needed(message)
    return OnnxModel(proto.SerializeToString())
