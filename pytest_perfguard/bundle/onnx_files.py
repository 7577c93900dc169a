"""Store an ONNX model with each large tensor in a file of its own."""

from importlib.util import find_spec
from typing import Any

from ..backends.onnx_model import OnnxModel, embed, external_tensors, messages_in
from ..errors import NotCapturedError
from .file_names import MODELS, WORTH_SHARING
from .staging import Staging


def _refuse_lost_weights(model: OnnxModel) -> None:
    try:
        for location in model.external_files():
            model.file_of_weights(location)
    except ValueError as error:
        raise NotCapturedError(str(error)) from None
    for file in model.files[1:]:
        if file.has_changed():
            raise NotCapturedError(f"{file.path} has changed since the model was loaded")


def _place(staging: Staging, tensor: Any, data: bytes) -> None:
    if len(data) < WORTH_SHARING:
        embed(tensor, data)
        return
    tensor.ClearField("raw_data")
    tensor.ClearField("external_data")
    tensor.data_location = tensor.EXTERNAL
    tensor.external_data.add(key="location", value=staging.write_tensor(data).removeprefix(f"{MODELS}/"))
    tensor.external_data.add(key="length", value=str(len(data)))


def write_model(staging: Staging, name: str, model: OnnxModel) -> bool:
    """``name`` lies directly in the folder of models. Whether the model now has external data."""
    is_large = len(model.data) >= WORTH_SHARING and not model.is_ort_format and find_spec("onnx")
    if not (is_large or model.may_have_external_data):
        staging.write_bytes(name, model.data)
        return False
    _refuse_lost_weights(model)
    proto = model.parse()
    for tensor in external_tensors(proto):
        _place(staging, tensor, model.stored_bytes(tensor))
    graphs = [each for each in messages_in(proto) if each.DESCRIPTOR.name == "GraphProto"]
    for tensor in (each for graph in graphs for each in graph.initializer):
        if len(data := tensor.raw_data) >= WORTH_SHARING:
            _place(staging, tensor, data)
    staging.write_bytes(name, proto.SerializeToString())
    return bool(external_tensors(proto))
