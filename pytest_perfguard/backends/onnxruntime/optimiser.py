"""The graphs that onnxruntime's optimiser makes of a model, level by level."""

import functools
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnxruntime

from ..onnx.executor import Executor, Form, Optimisation
from ..onnx_model import OnnxModel
from .settings import CPU, CUDA, SessionDescription, build_session, with_options

_LEVELS = onnxruntime.GraphOptimizationLevel.__members__


def _optimised(model: OnnxModel, description: SessionDescription) -> OnnxModel:
    """Stepping through this hides no fusion, as extra outputs on the original would."""
    with tempfile.TemporaryDirectory(prefix="perfguard-") as folder:
        path = Path(folder, "optimised.onnx")
        build_session(model, description, optimized_model_filepath=str(path))
        return replace(model, data=path.read_bytes())  # Unchanged weights stay beside the original.


def forms_of(
    model: OnnxModel, description: SessionDescription, executor_of: Callable[[Any, OnnxModel], Executor]
) -> Iterator[Form]:
    def executor_at(level: str, part: OnnxModel) -> Executor:
        settings = with_options(description, graph_optimization_level=level, intra_op_num_threads=1)
        # An arena would keep the memory of every node's last run.
        return executor_of(build_session(part, with_options(settings, enable_cpu_mem_arena=False)), part)

    unoptimised = functools.partial(executor_at, "ORT_DISABLE_ALL")
    yield Form(lambda: model, unoptimised)
    if any(name not in (CPU, CUDA) for name, _ in description["providers"]):
        return  # Other providers compile nodes, and onnxruntime refuses to save a model that has such nodes.
    entries = [(name, str(value)) for name, value in description["options"].items() if "." in name]
    highest = _LEVELS[description["options"]["graph_optimization_level"]].value
    for level in sorted(
        (name for name in _LEVELS if 0 < _LEVELS[name].value <= highest), key=lambda name: _LEVELS[name].value
    ):
        optimised = functools.partial(_optimised, model, with_options(description, graph_optimization_level=level))
        yield Form(optimised, unoptimised, Optimisation(level, entries, model, functools.partial(executor_at, level)))
