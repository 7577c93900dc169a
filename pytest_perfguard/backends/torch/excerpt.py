"""A few of a module's operations, with their weights, as a module that loads with torch alone."""

import io
import operator
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from ...arrays.libraries import Array
from ...arrays.nested import map_leaves
from ...arrays.to_numpy import leaf_to_host
from ...arrays.tracing import Program
from .tensors import to_tensor


class Source(int):
    """The number of a step, in place of the tensor that it gave."""


@dataclass(frozen=True)
class Operation:
    function: Any
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    position: int | None  # This picks one result of an operation that has several.

    def assemble(self, recipes: Mapping[int, "Operation"], given: Mapping[int, Array], last: int) -> Program:
        builder = _Builder(torch.fx.Graph(), torch.nn.Module(), {})
        inputs = {f"input_{position}": value for position, value in enumerate(given.values())}
        builder.nodes.update(zip(given, map(builder.graph.placeholder, inputs), strict=True))
        for number in sorted(recipes):
            builder.nodes[number] = builder.add(recipes[number])
        builder.graph.output(builder.nodes[last])
        file = io.BytesIO()
        torch.save(torch.fx.GraphModule(builder.weights, builder.graph), file)
        module = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
        output = module(*(to_tensor(value.copy()) for value in inputs.values()))
        return Program(".pt", file.getvalue(), inputs, leaf_to_host(output))


class _Builder(NamedTuple):
    graph: Any
    weights: Any
    nodes: dict[int, Any]

    def _argument(self, leaf: Any) -> Any:
        if isinstance(leaf, Source):
            return self.nodes[leaf]
        if isinstance(leaf, torch.device):
            return torch.device("cpu")
        if not isinstance(leaf, torch.Tensor):
            return leaf
        name = f"weight_{len(list(self.weights.buffers()))}"
        self.weights.register_buffer(name, leaf.detach().cpu().clone())
        return self.graph.get_attr(name)

    def add(self, operation: Operation) -> Any:
        args, kwargs = map_leaves(self._argument, (operation.args, operation.kwargs))
        node = self.graph.call_function(operation.function, args, kwargs)
        if operation.position is None:
            return node
        return self.graph.call_function(operator.getitem, (node, operation.position))
