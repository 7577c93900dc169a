"""An ONNX model taken apart into nodes and weights, from which smaller models are made."""

import ast
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import PureWindowsPath
from typing import Any

import numpy as np
import onnx
import onnx.inliner

from ...arrays.libraries import Array
from ...arrays.tracing import Place
from ..onnx_model import WRAPPED, OnnxModel, messages_in

_FRAME = re.compile(r'File "(.*)", line (\d+)')
_NOT_THE_USERS = re.compile(r"[/\\](torch|pytest_perfguard)[/\\]")
_LOWEST_IR_VERSION = 4  # Before this version, each weight had to be an input too.


def reads_of(node: Any) -> list[str]:
    """The node's inputs, and what its subgraphs take from outside."""
    names = list(node.input)
    if any(attribute.HasField("g") or attribute.graphs for attribute in node.attribute):
        graphs = [each for each in messages_in(node) if isinstance(each, onnx.GraphProto)]
        own = {each.name for graph in graphs for each in (*graph.input, *graph.initializer)}
        own |= {name for graph in graphs for inner in graph.node for name in inner.output}
        names += [name for graph in graphs for inner in graph.node for name in inner.input if name not in own]
    return list(dict.fromkeys(filter(None, names)))


def _in_running_order(nodes: Sequence[Any]) -> Iterator[Any]:
    """The file's own order, where that is one. onnxruntime takes any."""
    pending = {name for node in nodes for name in node.output}
    while nodes:
        waiting = []
        for node in nodes:
            if pending.isdisjoint(reads_of(node)):
                pending.difference_update(node.output)
                yield node
            else:
                waiting.append(node)
        if len(waiting) == len(nodes):
            raise ValueError("the graph has a cycle")
        nodes = waiting


def place_of(node: Any) -> Place:
    """torch's exporter records the module and the source line. A node without a name goes by its output's."""
    place = Place(node.op_type, node=node.name or node.output[0])
    notes = {each.key.removeprefix("pkg.torch.onnx."): each.value for each in node.metadata_props}
    try:  # The last item of each list is the operation itself.
        path, kind = (ast.literal_eval(notes[key])[-2] for key in ("name_scopes", "class_hierarchy"))
        path, kind = path.removeprefix(WRAPPED).removeprefix("."), kind.rpartition(".")[2]
    except (KeyError, IndexError, ValueError, SyntaxError, TypeError, AttributeError):
        return place
    frames = [each for each in _FRAME.findall(notes.get("stack_trace", "")) if not _NOT_THE_USERS.search(each[0])]
    source = f"{PureWindowsPath(frames[-1][0]).name}:{frames[-1][1]}" if frames else None
    return place._replace(module=path, kind=kind, source=source)


def _info(name: str, value: Any) -> Any:
    helper, is_sequence = onnx.helper, isinstance(value, list)
    array = (value[0] if value else np.zeros(0, np.float32)) if is_sequence else value
    kind = helper.np_dtype_to_tensor_dtype(array.dtype)
    if is_sequence:
        return helper.make_tensor_sequence_value_info(name, kind, None)
    return helper.make_tensor_value_info(name, kind, array.shape)


class Graph:
    def __init__(self, model: OnnxModel) -> None:
        proto = model.parse_with_weights()
        if proto.functions:
            proto = onnx.inliner.inline_local_functions(proto)
        self._ir_version = max(proto.ir_version, _LOWEST_IR_VERSION)
        self._opsets = [onnx.helper.make_opsetid(each.domain, each.version) for each in proto.opset_import]
        self.weights: dict[str, Array] = {
            each.name: onnx.numpy_helper.to_array(each) for each in proto.graph.initializer
        }
        self.nodes = []
        for node in _in_running_order(list(proto.graph.node)):
            if node.op_type == "Constant" and node.attribute[0].name == "value":
                self.weights[node.output[0]] = onnx.numpy_helper.to_array(node.attribute[0].t)
            else:  # The node is copied, or it would keep the whole message and its weights alive.
                self.nodes.append(onnx.NodeProto.FromString(node.SerializeToString()))

    def model_of(
        self, nodes: Iterable[Any], inputs: Mapping[str, Any], weights: Mapping[str, Array], outputs: Mapping[str, Any]
    ) -> OnnxModel:
        """Inputs and outputs have the types of the given values. That of an output may be None, for unknown."""
        helper = onnx.helper
        graph = helper.make_graph(
            nodes,
            "part",
            [_info(name, value) for name, value in inputs.items()],
            [
                helper.make_empty_tensor_value_info(name) if value is None else _info(name, value)
                for name, value in outputs.items()
            ],
            [onnx.numpy_helper.from_array(value, name) for name, value in weights.items()],
        )
        return OnnxModel(
            helper.make_model(graph, ir_version=self._ir_version, opset_imports=self._opsets).SerializeToString()
        )

    def nodes_between(self, inputs: Collection[str], output: str) -> list[Any] | None:
        """The nodes that compute the output, or None if it needs more than these inputs and the weights."""
        wanted, found = {output}, []
        for node in reversed(self.nodes):
            if not wanted.isdisjoint(node.output):
                found.append(node)
                wanted = (wanted - set(node.output)) | {name for name in reads_of(node) if name not in inputs}
        return found[::-1] if wanted <= self.weights.keys() else None
