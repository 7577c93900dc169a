"""After a mismatch, run the sides again to find its cause and the fewest rows that show it."""

import contextlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..arrays.libraries import imported_libraries
from ..arrays.nested import map_leaves
from ..arrays.rows import take_rows
from ..results import Diff, outputs_of
from ..wording import count, some
from .batching import Batch
from .case import Inputs, Outcome
from .outputs import Duel
from .side import AnySide, Side

SLOWEST_TO_RERUN = 5.0  # seconds for one run of both sides
_SHRINK_SECONDS = 2.0
_TF32_REACH = 0.02  # TF32 keeps 10 bits, and errors add up over a few layers


def _randomness(side: AnySide) -> str | None:
    return side.runner.randomness() if isinstance(side, Side) else None


def _unstable_sides(duel: Duel, first: tuple[Any, Any], inputs: Inputs) -> list[str]:
    hints = []
    for side, before, again in zip(duel.sides, first, duel.post(duel.run(inputs)), strict=True):
        with contextlib.suppress(Exception):  # an output of NaNs alone cannot be compared with itself
            if not duel.diff((before, again)).ok:
                why = _randomness(side) or "seed it, or compare what matters with check="
                hints.append(f"the {side.role} gives another result when run twice; {why}")
    return hints


def _batch_mates(duel: Duel, first: tuple[Any, Any], inputs: Inputs, batch: Batch, row: int) -> list[str]:
    """Put copies of one row in place of all the others, and see whose result for it changes."""

    def pick(output: Any) -> Any:
        def leaf_row(leaf: Any) -> Any:
            if isinstance(leaf, np.ndarray) and leaf.shape[duel.out_axis] == batch.size:
                return take_rows(leaf, [row], duel.out_axis % leaf.ndim)
            raise ValueError("an output has no batch axis")

        return map_leaves(lambda leaf: leaf if leaf is None else leaf_row(leaf), output)

    alone = duel.post(duel.run(batch.take(inputs, [row] * batch.size)))
    same = [duel.diff((pick(before), pick(now))).ok for before, now in zip(first, alone, strict=True)]
    if same[0] == same[1]:
        return []
    side = duel.sides[same.index(False)]
    why = _randomness(side) or "look for a statistic or a quantisation scale taken over the whole batch"
    return [f"in the {side.role}, rows depend on their batch-mates: row {row} changes with the others; {why}"]


def fewest_rows(size: int, suspect: int, fails: Callable[[list[int]], bool], has_time: Callable[[], bool]) -> list[int]:
    """Try the suspect alone and with a neighbour, then drop ever smaller runs of rows."""
    for guess in ([suspect], sorted({suspect, (suspect + 1) % size})):
        if len(guess) < size and fails(guess):
            return guess
    rows, run = list(range(size)), math.ceil(size / 2)
    while has_time() and len(rows) > 1:
        start = 0
        while start < len(rows) and has_time():
            rest = rows[:start] + rows[start + run :]
            if rest and fails(rest):
                rows = rest
            else:
                start += run
        if run == 1:
            break
        run = math.ceil(run / 2)
    return rows


def _shrink(duel: Duel, outcome: Outcome, batch: Batch, suspect: int, now: Callable[[], float]) -> list[str]:
    def fails(rows: list[int]) -> bool:
        try:
            diff = duel.diff(duel.post(duel.run(batch.take(outcome.inputs, rows))))
        except Exception:  # these rows alone are not a valid input
            return False
        return not diff.ok and not any(output.problem for output in outputs_of(diff))

    deadline = now() + _SHRINK_SECONDS
    rows = fewest_rows(batch.size, suspect, fails, lambda: now() < deadline)
    if len(rows) == batch.size:
        return []
    outcome.smallest = rows, batch.take(outcome.inputs, rows)
    return [f"it also fails on {count(len(rows), 'input row')} of the {batch.size:,} alone: {some(rows)}"]


def _precision(duel: Duel, diff: Diff) -> list[str]:
    differing = [output for output in outputs_of(diff) if not output.ok]
    if not all(
        ("float32" in output.dtype or "complex64" in output.dtype) and output.share_of_range <= _TF32_REACH
        for output in differing
    ):
        return []
    sources: list[Any] = [*(side.runner for side in duel.sides if isinstance(side, Side)), *imported_libraries()]
    return list(dict.fromkeys(hint for source in sources if (hint := source.precision_hint())))


def find_causes(duel: Duel, outcome: Outcome, diff: Diff, rerun: bool, now: Callable[[], float]) -> list[str]:
    """Hints that were checked. Looking for them never replaces the failure with another error."""
    assert outcome.compared is not None
    hints = _precision(duel, diff)
    if not rerun or any(output.problem for output in outputs_of(diff)):
        return hints
    with contextlib.suppress(Exception):
        if unstable := _unstable_sides(duel, outcome.compared, outcome.inputs):
            return unstable
        batch = duel.batch(outcome.inputs)
        row = next(output.worst_row for output in outputs_of(diff) if not output.ok) or 0
        row = row if row < batch.size and duel.out_axis == 0 else 0
        with contextlib.suppress(Exception):
            hints += _batch_mates(duel, outcome.compared, outcome.inputs, batch, row)
        hints += _shrink(duel, outcome, batch, row, now)
    return hints
