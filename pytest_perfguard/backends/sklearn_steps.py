"""Run a fitted scikit-learn pipeline so that the result of each step can be seen, and replaced."""

import copy
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..arrays.cases import Case
from ..arrays.libraries import Array, library_of, sparse_library_of
from ..arrays.tables import frame_library_of
from ..arrays.to_numpy import densified
from .models import is_estimator


class PipelineStep(NamedTuple):
    name: str  # This joins the names of the steps around it with dots.
    kind: str
    reads_all_under: str  # Each earlier step whose name starts with this has gone into its result.


Look = Callable[[PipelineStep, Array], Array | None]  # It may return an array that the pipeline goes on with.


def _parts(estimator: Any) -> list[tuple[str, Any]]:
    lists = (getattr(estimator, name, ()) for name in ("steps", "transformers_", "transformer_list"))
    return [(name, part) for each in lists for name, part, *_ in each if is_estimator(part)]


def _steps_in(estimator: Any, path: str = "", chain: str = "") -> Iterator[tuple[PipelineStep, Any]]:
    """A pipeline is left out, since its result is that of its last step."""
    estimator, prefix = getattr(estimator, "best_estimator_", estimator), f"{path}." if path else ""
    is_pipeline = hasattr(estimator, "steps")
    for name, part in _parts(estimator):
        yield from _steps_in(part, prefix + name, prefix if is_pipeline else f"{prefix}{name}.")
    if not is_pipeline:
        yield PipelineStep(path or type(estimator).__name__, type(estimator).__name__, chain), estimator


def _like(output: Any, values: Array) -> Any:
    if sparse_library_of(output):
        return type(output)(values.astype(output.dtype))
    if library := frame_library_of(output):
        columns = dict(zip(library.columns(output), values.T, strict=True))
        return type(output)(columns, output.index) if library.index_levels(output) else type(output)(columns)
    return values if library_of(output) else values.astype(output.dtype if output.dtype.kind == "f" else values.dtype)


class WatchedPipeline:
    """It works on a copy, so the user's estimator stays as it is."""

    def __init__(self, method: Any) -> None:
        estimator = copy.deepcopy(method.__self__)
        self._method = getattr(estimator, method.__name__)
        self._look: Look = lambda *_: None
        steps = list(_steps_in(estimator))
        self.last = steps[-1][0]
        for step, part in steps:
            if _parts(part):
                part.n_jobs = None  # Its steps then run here, and in order.
            if hasattr(part, "transform"):
                vars(part)["transform"] = self._watched(step, part.transform)

    def _watched(self, step: PipelineStep, transform: Callable[..., Any]) -> Callable[..., Any]:
        def watched(*args: Any, **kwargs: Any) -> Any:
            output = transform(*args, **kwargs)
            replacement = self._look(step, np.asarray(densified(output)))
            return output if replacement is None else _like(output, replacement)

        return watched

    def run(self, case: Case, look: Look) -> Any:
        self._look = look
        return self._method(*case.args, **case.kwargs)
