"""Find the fewest input rows that still fail."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from ..findings import Attachment, Finding
from ..log import logger
from ..results import outputs_of
from ..running.batching import Batch
from ..running.inputs import Inputs, by_name
from ..running.pair import SidePair
from ..running.side import AnySide
from ..timing.blocks import Clock

_SECONDS = 2.0


@dataclass(frozen=True)
class FewestRows(Finding):
    rows: tuple[int, ...]
    batch_size: int
    inputs: Inputs

    @property
    def attachment(self) -> Attachment:
        return Attachment("the fewest failing rows", "smallest", by_name(self.inputs))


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


def shrink_rows(pair: SidePair[AnySide], inputs: Inputs, batch: Batch, suspect: int, clock: Clock) -> FewestRows | None:
    def fails(rows: list[int]) -> bool:
        try:
            diff = pair.diff(pair.post(pair.run(batch.take(inputs, rows))))
        except Exception:
            logger.debug("%d rows alone are not a valid input", len(rows), exc_info=True)
            return False
        return not diff.ok and not any(output.problem for output in outputs_of(diff))

    deadline = clock.now() + _SECONDS
    rows = fewest_rows(batch.size, suspect, fails, lambda: clock.now() < deadline)
    return FewestRows(tuple(rows), batch.size, batch.take(inputs, rows)) if len(rows) < batch.size else None
