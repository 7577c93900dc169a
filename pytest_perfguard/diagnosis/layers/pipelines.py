"""Find the first step of a scikit-learn pipeline that its ONNX model does otherwise.

A converted model has a value for each step, though under no name that says so. So each step's result is paired with
the nearest value of its size. The pipeline then goes on from that value, which shows whether it explains the mismatch.
"""

import contextlib
import math
import warnings
from typing import NamedTuple

import numpy as np

from ...arrays.cases import Case
from ...arrays.copies import copy_inputs, snapshot
from ...arrays.libraries import Array
from ...arrays.tracing import Step
from ...backends.sklearn_steps import PipelineStep, WatchedPipeline
from ...comparison.pair import SidePair
from ...findings import Finding
from ...log import logger
from ...running.side import Side
from .findings import InPipeline, SearchEnded, Shown
from .mismatch import Mismatch
from .watching import Budget, LimitError, watch

_ROUNDING = 1e-5  # Values that are this near differ only as float32 does from float64.
_NEAR = 0.01  # A value that is further off is another one, though it may be the nearest.
_LEAST_EFFECT = 0.1  # A counterpart matters if it changes the mismatch by this share.


class _Counterpart(NamedTuple):
    distance: float = math.inf
    values: Array | None = None


def _comparable(array: Array) -> Array:
    """Give numbers in float64, and anything else as text."""
    with contextlib.suppress(TypeError, ValueError):
        if array.dtype.kind not in "OUT" or not any(isinstance(item, str) for item in array.flat):
            return array.astype(np.float64)
    return array.astype(str)


def _distance(wanted: Array, got: Array) -> float:
    """Give the mean distance of the columns, each at its own scale, since features have units of their own."""
    if wanted.size != got.size or wanted.dtype.kind != got.dtype.kind:
        return math.inf
    wanted, got = (each.reshape(len(wanted), -1) for each in (wanted, got))
    if wanted.dtype.kind == "U":
        return float(np.mean(wanted != got))
    is_finite = np.isfinite(wanted) & np.isfinite(got)
    is_misplaced = ~is_finite & (wanted != got) & ~(np.isnan(wanted) & np.isnan(got))
    wanted, got = np.where(is_finite, wanted, 0), np.where(is_finite, got, 0)
    scales = np.maximum(np.abs(wanted).max(axis=0), np.abs(got).max(axis=0))
    errors = np.abs(got - wanted) / np.where(scales > 0, scales, 1) + is_misplaced
    return float(np.sqrt(np.mean(errors**2, axis=0)).mean())


class _Search:
    def __init__(self, pair: SidePair[Side], case: Case, mismatch: Mismatch, budget: Budget) -> None:
        self._side = int(pair.reference.runner.runs_graph)
        self._code, self._graph = pair.sides[self._side], pair.sides[1 - self._side]
        self._pair, self._case, self._mismatch, self._budget = pair, case, mismatch, budget
        self._pipeline = WatchedPipeline(self._code.runner.model)

    def _results(self) -> dict[PipelineStep, Array]:
        results: dict[PipelineStep, Array] = {}

        def record(step: PipelineStep, values: Array) -> None:
            self._budget.check()
            results[step] = _comparable(values)

        self._pipeline.run(copy_inputs(self._code.calls_for(self._case)[0]), record)
        return {step: values for step, values in results.items() if values.size}

    def _counterparts(self, results: dict[PipelineStep, Array]) -> dict[PipelineStep, _Counterpart]:
        found, sizes = dict.fromkeys(results, _Counterpart()), {values.size for values in results.values()}

        def look(_: int, node: Step) -> None:
            if (values := node.read()).size not in sizes:
                return
            comparable = _comparable(values)
            for step, wanted in results.items():
                if (distance := _distance(wanted, comparable)) <= found[step].distance and distance < math.inf:
                    found[step] = _Counterpart(distance, values.reshape(wanted.shape).copy())

        graph, case = self._graph, self._graph.calls_for(self._case)[0]
        watch(lambda watcher: graph.runner.show_values(graph.setup, case, watcher), look, self._budget)
        return found

    def _share_left(self, step: PipelineStep, values: Array) -> float:
        """Give the share of the mismatch that remains if the pipeline goes on from these values."""
        self._budget.check()
        case, adapter = copy_inputs(self._code.calls_for(self._case)[0]), self._code.adapter
        try:
            output = self._pipeline.run(case, lambda each, _: values if each == step else None)
            output = snapshot(adapter.output_from(output) if adapter else output)
        except Exception:
            logger.debug("the pipeline cannot go on from the model's value", exc_info=True)
            return math.inf
        return self._mismatch.share_left(self._side, output)

    def run(self) -> InPipeline:
        counterparts, names = self._counterparts(self._results()), self._pair.names
        agreeing, unseen = 0, list[PipelineStep]()
        for step, (distance, values) in counterparts.items():
            left = math.inf if values is None else self._share_left(step, values) if distance else 1.0
            earlier = [each for each in unseen if each.name.startswith(step.reads_all_under)]
            if left <= 1 - _LEAST_EFFECT and earlier:  # This step may only pass on the difference.
                return InPipeline(names, earlier[0].name, earlier[0].kind, agreeing, "nowhere")
            if left <= 1 - _LEAST_EFFECT:
                shown: Shown = "rounding" if distance <= _ROUNDING else "explains"
                return InPipeline(names, step.name, step.kind, agreeing, shown)
            if distance <= _ROUNDING or (distance <= _NEAR and left <= 1 + _LEAST_EFFECT):
                # A converter may have merged earlier steps into this one, which then vouches for them.
                agreeing, unseen = agreeing + 1, [each for each in unseen if each not in earlier]
            else:
                unseen.append(step)
        step = unseen[0] if unseen else self._pipeline.last
        return InPipeline(names, step.name, step.kind, agreeing, "nowhere" if unseen else "last")


def first_step_that_differs(pair: SidePair[Side], case: Case, mismatch: Mismatch, budget: Budget) -> list[Finding]:
    if mismatch.is_in_form:  # No step's values could explain that.
        return []
    try:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            return [_Search(pair, case, mismatch, budget).run()]
    except LimitError as error:
        return [SearchEnded(error.limit, None, 0, None, budget.seconds)]
    except MemoryError:
        return [SearchEnded("memory", None, 0, None, budget.seconds)]
