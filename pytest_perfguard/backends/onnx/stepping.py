"""Run an ONNX graph one node at a time, keeping only the values that are still needed."""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import onnx

from ...arrays.libraries import Array
from ...arrays.tracing import Place, Program, Step, Watcher
from ..onnx_model import OnnxModel
from .executor import Executor, Form
from .graph import Graph, place_of, reads_of

_SHAPE_READERS = ("Shape", "Size")
_ELEMENTWISE = ("Add", "Sub", "Mul", "Div")
_LONGEST_SHAPE = 8  # A constant result with at most this many elements is taken for a shape.


class _Node(NamedTuple):
    proto: Any
    reads: list[str]
    place: Place
    anonymous: Any  # This copy has generic names for its inputs and outputs, so that equal nodes share an executor.
    feed_names: list[str]  # These are the copy's names for ``reads``.


def _prepared(node: Any) -> _Node:
    reads = reads_of(node)
    if not set(reads) <= set(node.input) or any(each.HasField("g") for each in node.attribute):
        return _Node(node, reads, place_of(node), node, reads)
    plain = {name: f"v{at}" for at, name in enumerate(filter(None, dict.fromkeys([*reads, *node.output])))} | {"": ""}
    inputs, outputs = ([plain[name] for name in names] for names in (node.input, node.output))
    anonymous = onnx.NodeProto(
        op_type=node.op_type, domain=node.domain, input=inputs, output=outputs, attribute=node.attribute
    )
    return _Node(node, reads, place_of(node), anonymous, [plain[name] for name in reads])


def _type_of(value: Any) -> object:
    return (value.dtype, value.shape) if isinstance(value, np.ndarray) else tuple(each.dtype for each in value[:1])


def _run_once(executor: Executor, feed: Mapping[str, Any]) -> list[Any]:
    with contextlib.closing(executor):
        return list(executor.call(dict(feed), executor.output_names, True).run())


@dataclass(frozen=True)
class _NodeRecipe:
    stepper: "Stepper"
    node: Any
    output: str
    steps: Mapping[str, int]  # Earlier steps gave these inputs.
    constants: Mapping[str, Array]  # These are the other inputs.

    def assemble(self, recipes: Mapping[int, "_NodeRecipe"], given: Mapping[int, Array], last: int) -> Program:
        ordered = [recipes[number] for number in sorted(recipes)]
        inputs = {name: given[number] for each in ordered for name, number in each.steps.items() if number in given}
        constants = {name: value for each in ordered for name, value in each.constants.items()}
        nodes = list({id(each.node): each.node for each in ordered}.values())
        return self.stepper.program(nodes, inputs, constants, recipes[last].output)


class Stepper:
    def __init__(self, form: Form, shows_text: bool = False) -> None:
        self._form, self._graph, self._shows_text = form, Graph(form.model()), shows_text
        self._nodes: list[_Node] = []  # Each is prepared when a run first reaches it, so that a watcher can end that.
        self._last_reader = {name: at for at, node in enumerate(self._graph.nodes) for name in reads_of(node)}
        self._executors: dict[object, Executor] = {}

    def close(self) -> None:
        while self._executors:
            self._executors.popitem()[1].close()

    def _is_worth_showing(self, value: Any, sources: Sequence[int]) -> bool:
        """False for a sequence, or a computed shape."""
        if not isinstance(value, np.ndarray) or (value.dtype.hasobject and not self._shows_text) or not value.size:
            return False
        return bool(sources) or value.size > _LONGEST_SHAPE

    def _evaluate(self, node: _Node, values: Sequence[Any]) -> list[Any]:
        feed, names = dict(zip(node.feed_names, values, strict=True)), list(filter(None, node.anonymous.output))
        key = node.anonymous.SerializeToString(), *map(_type_of, values)
        if key not in self._executors:
            model = self._graph.model_of([node.anonymous], feed, {}, dict.fromkeys(names))
            self._executors[key] = self._form.unoptimised(model)
        return list(self._executors[key].call(feed, names, True).run())

    def run(self, feed: Mapping[str, Any], names: Sequence[str], watcher: Watcher) -> list[Any]:
        values = {**self._graph.weights, **feed}
        sources_of: dict[str, list[int]] = {}
        shown: dict[str, int] = {}

        def show(name: str, step: Step) -> None:
            shown[name], replacement = watcher(step)
            sources_of[name] = [shown[name]]
            if replacement is not None:
                values[name] = np.asarray(replacement, values[name].dtype, order="C")

        for position, proto in enumerate(self._graph.nodes):
            if position == len(self._nodes):
                self._nodes.append(_prepared(proto))
            node = self._nodes[position]
            for name in node.reads:
                if name in feed and name not in shown and self._is_worth_showing(feed[name], [0]):
                    show(name, Step(node.place, (), functools.partial(values.__getitem__, name), is_given=True))
                elif name not in shown and self._is_folded_table(node, name):
                    read, recipe = functools.partial(values.__getitem__, name), functools.partial(self._constant, name)
                    show(name, Step(Place("Constant", node=name), (), read, recipe))
            reads = () if node.proto.op_type in _SHAPE_READERS else node.reads
            sources = list(dict.fromkeys(number for name in reads for number in sources_of.get(name, ())))
            outputs = list(filter(None, node.proto.output))
            values.update(zip(outputs, self._evaluate(node, [values[name] for name in node.reads]), strict=True))
            for name in outputs:
                sources_of[name] = sources
                if self._is_worth_showing(values[name], sources):
                    recipe = functools.partial(self._recipe, node, name, shown, values)
                    show(name, Step(node.place, sources, functools.partial(values.__getitem__, name), recipe))
            for name in (*node.reads, *outputs):
                if self._last_reader.get(name, -1) <= position and name not in names:
                    del values[name]
        return [values[name] for name in names]

    def _is_folded_table(self, reader: _Node, name: str) -> bool:
        """An exporter stores what does not depend on the inputs, such as positions, where the original computes it."""
        weight = self._graph.weights.get(name)
        return weight is not None and reader.proto.op_type in _ELEMENTWISE and np.squeeze(weight).ndim > 1

    def _constant(self, name: str) -> _NodeRecipe:
        value = onnx.numpy_helper.from_array(self._graph.weights[name])
        return _NodeRecipe(self, onnx.helper.make_node("Constant", [], [name], value=value), name, {}, {})

    def _recipe(self, node: _Node, output: str, shown: Mapping[str, int], values: Mapping[str, Any]) -> _NodeRecipe:
        is_shape = node.proto.op_type in _SHAPE_READERS
        steps = {name: shown[name] for name in node.reads if name in shown and not is_shape}
        return _NodeRecipe(
            self, node.proto, output, steps, {name: values[name] for name in node.reads if name not in steps}
        )

    def _program(
        self,
        nodes: Sequence[Any],
        inputs: Mapping[str, Array],
        constants: Mapping[str, Array],
        output: str,
        executor_for: Callable[[OnnxModel], Executor],
    ) -> Program:
        (value,) = _run_once(executor_for(self._graph.model_of(nodes, inputs, constants, {output: None})), inputs)
        model = self._graph.model_of(nodes, inputs, constants, {output: value})
        return Program(".onnx", model.data, inputs, _run_once(executor_for(model), inputs)[0])

    def program(
        self, nodes: Sequence[Any], inputs: Mapping[str, Array], constants: Mapping[str, Array], output: str
    ) -> Program:
        """For an optimised graph, the program has the original nodes if they alone give the same result."""
        form, plain = self._form, self._program(nodes, inputs, constants, output, self._form.unoptimised)
        if form.optimisation is None:
            return plain
        original = Graph(form.optimisation.of)
        if not (written := original.nodes_between(inputs, output)):
            return plain
        reads = {name for node in written for name in reads_of(node)}
        weights = {name: value for name, value in original.weights.items() if name in reads}
        found = self._program(written, inputs, weights, output, form.optimisation.executor_for)
        is_same = found.output.shape == plain.output.shape and np.array_equal(
            found.output, plain.output, equal_nan=True
        )
        return found._replace(level=form.optimisation.level, entries=form.optimisation.entries) if is_same else plain
