"""Export a torch module to ONNX: once per input signature, quietly, with the dynamic axes that are asked for."""

import contextlib
import gc
import io
import logging
import tempfile
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch

from ...arrays.cases import Case
from ...arrays.copies import copy_inputs
from ...arrays.fingerprints import fingerprint
from ...arrays.nested import SCALARS, Outputs, is_flat_list, leaves, map_leaves
from ...arrays.to_numpy import leaf_to_host
from ...caches import PerModel
from ...errors import PerfguardError
from ...log import logger
from ...wording import error_line
from ..onnx.exports import CachedExport, Export, making_an_export
from ..onnx.runners import ExportFinder, ExportRunner
from ..onnx_model import LARGEST_MESSAGE, WRAPPED, OnnxModel
from ..runners import Dynamic, Runner, Setup, Stage, StageName, code_stage, convert_arrays
from .dynamic_axes import ArrayAxes, dynamic_axes
from .module import ModuleRunner, device_of, dtype_misuse, inference, on_device, randomness, stamp, state_of
from .settings import readable_tf32_flags

__tracebackhide__ = True

_TENSOR_PLACE = object()  # This marks where a tensor goes in a template of inputs or outputs.
_LEAST_DYNAMIC_LENGTH = 2  # torch assumes this for every dynamic axis, yet the graph serves shorter ones.


@dataclass(frozen=True)
class _ExportForSignature:
    signature: object
    export: CachedExport
    rows: list[int | str | None]  # Each input has a frozen length, a symbol, or None if it is a scalar.
    ranges: dict[str, tuple[float, float]]

    def fits(self, tensors: Sequence[Any]) -> bool:
        seen: dict[str, int] = {}
        for rows, tensor in zip(self.rows, tensors, strict=True):
            if isinstance(rows, str):
                low, high = self.ranges.get(rows, (0, float("inf")))
                if seen.setdefault(rows, len(tensor)) != len(tensor) or not low <= len(tensor) <= high:
                    return False
            elif rows is not None and rows != len(tensor):
                return False
        return True


_EXPORTS = PerModel[list[_ExportForSignature]](list)


def _take_out_tensors(value: Any) -> tuple[Any, list[Any]]:
    """A template of ``value``, and the tensors that were taken out of it."""
    tensors = []

    def take(leaf: Any) -> Any:
        if not isinstance(leaf, torch.Tensor | torch.SymInt):
            return leaf
        tensors.append(leaf)
        return _TENSOR_PLACE

    return map_leaves(take, value), tensors


def _put_in_tensors(template: Any, values: Sequence[Any]) -> Any:
    remaining = iter(values)
    return map_leaves(lambda leaf: next(remaining) if leaf is _TENSOR_PLACE else leaf, template)


class _FlatModule(torch.nn.Module):  # type: ignore[misc]
    """Tensors in, tensors out, so that the exporter meets no container that it does not know."""

    def __init__(self, module: Any, template: Any) -> None:
        super().__init__()
        self.add_module(WRAPPED, module)
        self.training = False  # eval() would also change the user's module.
        # The exporter undoes changes to a module's attributes, so the template leaves through a closure.
        templates: list[Any] = []
        self.output_template: Callable[[], Any] = lambda: templates[-1]

        def call(module: Any, tensors: Sequence[Any]) -> tuple[Any, ...]:
            args, kwargs = _put_in_tensors(template, tensors)
            output_template, outputs = _take_out_tensors(module(*args, **kwargs))
            templates.append(output_template)
            return tuple(outputs)

        self.call = call

    def forward(self, *tensors: Any) -> tuple[Any, ...]:
        return self.call(getattr(self, WRAPPED), tensors)


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    # This one ignores that, and pytest would show its many empty records under a failure.
    trace = logging.getLogger("torch.__trace")
    was_disabled, trace.disabled = trace.disabled, True
    sink = io.StringIO()
    try:
        with warnings.catch_warnings(), contextlib.redirect_stdout(sink), contextlib.redirect_stderr(sink):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(level)
        trace.disabled = was_disabled


def _first_axis(info: Any) -> int | str | None:
    if not len(info.shape):
        return None
    return info.shape[0] if isinstance(info.shape[0], int) else str(info.shape[0].value)


def _serialised(program: Any) -> OnnxModel:
    if sum(each.const_value.nbytes for each in program.model.graph.initializers.values()) <= LARGEST_MESSAGE:
        return OnnxModel(program.model_proto.SerializeToString())
    folder = tempfile.TemporaryDirectory(prefix="perfguard-export-", ignore_cleanup_errors=True)
    program.save(path := Path(folder.name, "model.onnx"), external_data=True)
    model = OnnxModel.read(path)
    weakref.finalize(model, folder.cleanup)
    return model


class _Request(NamedTuple):
    module: Any
    template: Any
    signature: object
    arrays: Sequence[ArrayAxes]
    traced_on: Case | None  # This is None unless the user has named the axes.


def _only_length(size: Any) -> int | None:
    """A frozen size may still be a symbol, whose range then holds one value."""
    if isinstance(size, int):
        return size
    bounds = size.node.shape_env.bound_sympy(size.node.expr)
    return int(bounds.lower) if bounds.lower == bounds.upper else None


def _refuse_frozen_axes(request: _Request, program: Any) -> None:
    nodes = {node.name: node for node in program.graph.nodes}
    for (_, argument, axes), name in zip(request.arrays, program.graph_signature.user_inputs, strict=True):
        for axis in axes:
            if (length := _only_length(nodes[name].meta["val"].shape[axis])) is not None:
                raise PerfguardError(
                    f"the exporter froze axis {axis} of {argument} at length {length}, so one export cannot serve "
                    "every size. Look for a reshape, a loop or an int() that uses this length, and for an axis of "
                    "the same length that dynamic= leaves out."
                )


def _export(request: _Request, tensors: Sequence[Any]) -> _ExportForSignature:
    module, flat = request.module, _FlatModule(request.module, request.template)
    shapes = tuple(dict.fromkeys(each.axes, torch.export.Dim.AUTO) or None for each in request.arrays)
    with _quiet(), inference(module), readable_tf32_flags():
        program = torch.onnx.export(
            flat,
            # Without a copy, a tensor that is given twice would become one input.
            tuple(tensor.detach().clone() for tensor in tensors),
            dynamo=True,
            verbose=False,
            dynamic_shapes=(shapes,),
        )
        model = _serialised(program)
    output_template = flat.output_template()
    for leaf in leaves(output_template):
        if leaf is not _TENSOR_PLACE and type(leaf) not in SCALARS and not is_flat_list(leaf):
            raise TypeError(f"its output holds a {type(leaf).__name__}, which ONNX cannot return")
    if request.traced_on:
        _refuse_frozen_axes(request, program.exported_program)
    rows = [_first_axis(info) for info in program.model.graph.inputs]
    ranges = {
        str(symbol): (float(bounds.lower) if bounds.lower > _LEAST_DYNAMIC_LENGTH else 0.0, float(bounds.upper))
        for symbol, bounds in program.exported_program.range_constraints.items()
    }

    def restore(outputs: Outputs) -> Any:
        return _put_in_tensors(output_template, outputs)

    export = Export(model, restore, request.traced_on)
    return _ExportForSignature(request.signature, CachedExport(export), rows, ranges)


def _with_no_single_rows(tensor: Any, axes: Sequence[int]) -> Any:
    """The exporter silently freezes an axis of length 1."""
    for axis in axes:
        tensor = torch.cat([tensor, tensor], axis) if tensor.shape[axis] == 1 else tensor
    return tensor


def _make_export(request: _Request, tensors: Sequence[Any]) -> _ExportForSignature:
    module = request.module
    try:  # The module's own errors come first, with their own traceback.
        with inference(module):
            _FlatModule(module, request.template)(*(tensor.clone() for tensor in tensors))
    except Exception as error:
        if cause := dtype_misuse(module, list(tensors), error):
            raise PerfguardError(cause) from error
        raise
    doubled = [_with_no_single_rows(each.array, each.axes) for each in request.arrays]
    if request.traced_on:
        tensors = doubled
    elif tensors and tensors[0].ndim and len(tensors[0]) == 1:
        try:
            if (from_two_rows := _export(request, doubled)).fits(tensors):
                return from_two_rows
        except Exception:
            logger.debug("the module cannot be exported with its one row doubled", exc_info=True)
    try:
        return _export(request, tensors)
    except PerfguardError:
        raise
    except Exception as error:
        raise PerfguardError(
            f"{type(module).__name__} could not be exported to ONNX ({error_line(error.__cause__ or error)}). "
            "Change what the error above names, or export it yourself and load the file."
        ) from error


def _export_finder(model: Any, dynamic: Dynamic | None) -> ExportFinder:
    exports, device = _EXPORTS.entry(model, state_of(model)), device_of(model)

    def export_for(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[Export, tuple[Any, ...]]:
        arguments = convert_arrays(lambda value: on_device(value, device), (args, kwargs))
        template, tensors = _take_out_tensors(arguments)
        arrays = [
            each for each in dynamic_axes(model, dynamic, Case(*arguments)) if isinstance(each.array, torch.Tensor)
        ]
        constants = [fingerprint(leaf) for leaf in leaves(template) if leaf is not _TENSOR_PLACE]
        layout = repr(map_leaves(lambda leaf: leaf is _TENSOR_PLACE, template))
        shapes = [[None if at in each.axes else size for at, size in enumerate(each.array.shape)] for each in arrays]
        signature = layout, constants, [each.dtype for each in tensors], shapes, dynamic is None
        alike = (each for each in exports if each.signature == signature)
        found = next((each for each in alike if dynamic is not None or each.fits(tensors)), None)
        if found is None:
            traced_on = None if dynamic is None else Case(*copy_inputs(arguments))
            with making_an_export():
                found = _make_export(_Request(model, template, signature, arrays, traced_on), tensors)
                gc.collect()  # The exporter's graphs hold copies of the weights, in cycles.
            exports.append(found)
        return found.export.get(), tuple(map(leaf_to_host, tensors))

    return export_for


class ModuleExportRunner(ExportRunner):
    requires = ("torch", "onnx", "onnxscript")

    def export_finder(self) -> ExportFinder:
        return _export_finder(self.model, self.dynamic)

    def free_axes(self, case: Case) -> set[tuple[int, int]]:
        return {(id(each.array), axis) for each in dynamic_axes(self.model, self.dynamic, case) for axis in each.axes}

    @property
    def has_only_a_batch_axis(self) -> bool:
        return self.dynamic is None

    def stamp(self) -> object:
        return stamp(self.model)

    def randomness(self) -> str | None:
        return randomness(self.model)

    def widened(self) -> Runner:
        """An export should come near the module itself in float64."""
        return ModuleRunner(self.model, outputs=self._outputs).widened()

    def stages(self, setup: Setup, case: Case) -> Iterator[Stage]:
        yield code_stage(StageName("module"), ModuleRunner(self.model, outputs=self._outputs), setup)
        yield from super().stages(setup, case)
