"""After a mismatch, run the sides again to find its cause."""

import contextlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays.libraries import imported_libraries
from ..arrays.nested import leaves, map_leaves
from ..arrays.rows import take_rows
from ..errors import PerfguardError
from ..findings import Finding, SideName
from ..log import logger
from ..results import Diff, outputs_of
from ..running.batching import Batch
from ..running.inputs import Inputs
from ..running.pair import SidePair
from ..running.runtime import Runtime
from ..running.side import AnySide, Side
from ..timing.blocks import Clock
from .shrinking import shrink_rows

SLOWEST_TO_RERUN = 5.0  # seconds for one run of both sides
_TF32_REACH = 0.02  # TF32 keeps 10 bits, and errors add up over a few layers


@dataclass(frozen=True)
class LowPrecision(Finding):
    """A setting is in force that could explain a difference this small."""

    advice: str  # the library's own


@dataclass(frozen=True)
class Unstable(Finding):
    """A side gives another result when it runs twice."""

    side: SideName
    advice: str | None


@dataclass(frozen=True)
class DependsOnBatchMates(Finding):
    side: SideName
    row: int
    advice: str | None


def _randomness(side: AnySide) -> str | None:
    return side.runner.randomness() if isinstance(side, Side) else None


def _low_precision(pair: SidePair[AnySide], diff: Diff) -> list[Finding]:
    differing = [output for output in outputs_of(diff) if not output.ok]
    if not all(
        {"float32", "complex64"}.intersection(output.dtypes) and output.share_of_range <= _TF32_REACH
        for output in differing
    ):
        return []
    advice = [side.runner.precision_hint() for side in pair.sides if isinstance(side, Side)]
    advice += [library.precision_hint() for library in imported_libraries()]
    return [LowPrecision(each) for each in dict.fromkeys(advice) if each]


def _unstable_sides(pair: SidePair[AnySide], first: tuple[Any, Any], inputs: Inputs) -> list[Finding]:
    found: list[Finding] = []
    for side, before, again in zip(pair.sides, first, pair.post(pair.run(inputs)), strict=True):
        with contextlib.suppress(PerfguardError):  # an output of NaNs alone cannot be compared with itself
            if not pair.diff((before, again)).ok:
                found.append(Unstable(side.name, _randomness(side)))
    return found


def _has_batch_axis(leaf: Any, axis: int, size: int) -> bool:
    return isinstance(leaf, np.ndarray) and -leaf.ndim <= axis < leaf.ndim and leaf.shape[axis] == size


def _batch_mates(
    pair: SidePair[AnySide], first: tuple[Any, Any], inputs: Inputs, batch: Batch, row: int
) -> Finding | None:
    """Put copies of one row in place of all the others, and see whose result for it changes."""
    axis = pair.out_axis

    def has_rows(outputs: tuple[Any, Any]) -> bool:
        return all(leaf is None or _has_batch_axis(leaf, axis, batch.size) for leaf in leaves(outputs))

    def the_row(output: Any) -> Any:
        return map_leaves(lambda leaf: leaf if leaf is None else take_rows(leaf, [row], axis % leaf.ndim), output)

    if not has_rows(first):
        return None
    try:
        alone = pair.post(pair.run(batch.take(inputs, [row] * batch.size)))
        if not has_rows(alone):
            return None
        same = [pair.diff((the_row(before), the_row(now))).ok for before, now in zip(first, alone, strict=True)]
    except Exception:
        logger.debug("copies of one row are not a valid input", exc_info=True)
        return None
    if same[0] == same[1]:
        return None
    side = pair.sides[same.index(False)]
    return DependsOnBatchMates(side.name, row, _randomness(side))


def _causes_in_rows(
    pair: SidePair[AnySide], first: tuple[Any, Any], inputs: Inputs, diff: Diff, clock: Clock
) -> list[Finding]:
    try:
        batch = pair.batch(inputs)
    except PerfguardError:  # these inputs have no rows
        return []
    worst_row = next(output.worst_row for output in outputs_of(diff) if not output.ok) or 0
    row = worst_row if worst_row < batch.size and pair.out_axis == 0 else 0
    found = _batch_mates(pair, first, inputs, batch, row), shrink_rows(pair, inputs, batch, row, clock)
    return [finding for finding in found if finding]


def find_causes(
    pair: SidePair[AnySide], first: tuple[Any, Any], inputs: Inputs, diff: Diff, runtime: Runtime
) -> list[Finding]:
    """Causes that were checked. ``first`` holds the outputs that ``diff`` is of."""
    causes: list[Finding] = []
    try:
        causes += _low_precision(pair, diff)
        if runtime.rerun and not any(output.problem for output in outputs_of(diff)):
            if unstable := _unstable_sides(pair, first, inputs):
                return unstable
            causes += _causes_in_rows(pair, first, inputs, diff, runtime.clock)
    except Exception:
        logger.warning("the search for the cause of a mismatch broke off", exc_info=True)
    return causes
