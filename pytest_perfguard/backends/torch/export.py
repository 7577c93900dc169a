"""Export a torch module to ONNX: once per input signature, quietly, with a dynamic batch axis."""

import contextlib
import io
import logging
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ...arrays.fingerprints import fingerprint
from ...arrays.host import leaf_to_host
from ...arrays.nested import SCALARS, Outputs, is_flat_list, leaves, map_leaves
from ...caches import PerModel
from ...errors import PerfguardError
from ...log import logger
from ...wording import error_line
from ..conversion import convert_arrays
from ..onnx.model import OnnxModel
from ..onnx.runners import Export, Exporting
from ..runners import Runner
from .module import ModuleRunner, device_of, dtype_misuse, inference, on_device, randomness, stamp, state_of

__all__ = ["REQUIRES", "exporting", "randomness", "stamp", "widened"]

REQUIRES: tuple[str, ...] = ("torch", "onnx", "onnxscript")
_TENSOR_PLACE = object()  # where a tensor goes in a template of inputs or outputs


@dataclass(frozen=True)
class _ExportForSignature:
    signature: object
    export: Export
    rows: list[int | str | None]  # per input: a frozen length, a symbol, or None for a scalar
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
        self.module = module
        self.training = False  # not eval(), which would reach the user's module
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
        return self.call(self.module, tensors)


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    sink = io.StringIO()
    try:
        with warnings.catch_warnings(), contextlib.redirect_stdout(sink), contextlib.redirect_stderr(sink):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(level)


def _first_axis(info: Any) -> int | str | None:
    axes = info.type.tensor_type.shape.dim
    if not axes:
        return None
    return int(axes[0].dim_value) if axes[0].HasField("dim_value") else str(axes[0].dim_param)


def _export(module: Any, template: Any, tensors: Sequence[Any], signature: object) -> _ExportForSignature:
    flat = _FlatModule(module, template)
    shapes = tuple({0: torch.export.Dim.AUTO} if tensor.ndim else None for tensor in tensors)
    with _quiet(), inference(module):
        program = torch.onnx.export(
            flat,
            tuple(tensor.detach().clone() for tensor in tensors),  # the same tensor twice would be one input
            dynamo=True,
            verbose=False,
            dynamic_shapes=(shapes,),
        )
        proto = program.model_proto
    output_template = flat.output_template()
    for leaf in leaves(output_template):
        if leaf is not _TENSOR_PLACE and type(leaf) not in SCALARS and not is_flat_list(leaf):
            raise TypeError(
                f"its output holds a {type(leaf).__name__}, which ONNX cannot return; a cache goes with use_cache=False"
            )
    rows = [_first_axis(info) for info in proto.graph.input]
    # torch assumes two or more rows for every dynamic axis, yet the graph serves fewer.
    ranges = {
        str(symbol): (float(bounds.lower) if bounds.lower > 2 else 0.0, float(bounds.upper))
        for symbol, bounds in program.exported_program.range_constraints.items()
    }

    def restore(outputs: Outputs) -> Any:
        return _put_in_tensors(output_template, outputs)

    return _ExportForSignature(signature, Export(OnnxModel(proto.SerializeToString()), restore), rows, ranges)


def _make_export(module: Any, template: Any, tensors: Sequence[Any], signature: object) -> _ExportForSignature:
    __tracebackhide__ = True
    try:  # The module's own errors come first, with their own traceback.
        with inference(module):
            _FlatModule(module, template)(*(tensor.clone() for tensor in tensors))
    except Exception as error:
        if cause := dtype_misuse(module, list(tensors), error):
            raise PerfguardError(cause) from error
        raise
    if tensors and tensors[0].ndim and len(tensors[0]) == 1:
        # The exporter silently freezes an axis of length 1.
        doubled = [torch.cat([each, each]) if each.ndim and len(each) == 1 else each for each in tensors]
        try:
            from_two_rows = _export(module, template, doubled, signature)
            if from_two_rows.fits(tensors):
                return from_two_rows
        except Exception:
            logger.debug("the module cannot be exported with its one row doubled", exc_info=True)
    try:
        return _export(module, template, tensors, signature)
    except Exception as error:
        raise PerfguardError(
            f"{type(module).__name__} could not be exported to ONNX ({error_line(error.__cause__ or error)}). "
            "Change what the error above names, or export it yourself and load the file."
        ) from error


def exporting(model: Any) -> Exporting:
    exports, device = _EXPORTS.entry(model, state_of(model)), device_of(model)

    def export_for(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[Export, tuple[Any, ...]]:
        __tracebackhide__ = True
        template, tensors = _take_out_tensors(convert_arrays(lambda value: on_device(value, device), (args, kwargs)))
        constants = [fingerprint(leaf) for leaf in leaves(template) if leaf is not _TENSOR_PLACE]
        layout = repr(map_leaves(lambda leaf: leaf is _TENSOR_PLACE, template))
        signature = layout, constants, [(each.dtype, each.ndim, tuple(each.shape[1:])) for each in tensors]
        found = next((each for each in exports if each.signature == signature and each.fits(tensors)), None)
        if found is None:
            found = _make_export(model, template, tensors, signature)
            exports.append(found)
        return found.export, tuple(map(leaf_to_host, tensors))

    return export_for


def widened(model: Any, outputs: Sequence[str | int] | None) -> Runner:
    return ModuleRunner(model, outputs=outputs).widened()
