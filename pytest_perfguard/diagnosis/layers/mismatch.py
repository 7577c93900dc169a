"""The mismatch that is to be explained, as a measure that any later output can be held against."""

import math
from typing import Any

import numpy as np

from ...arrays.changes import only_returned
from ...comparison.pair import SidePair
from ...equivalence.leaves import compare_values
from ...equivalence.numeric import Compared
from ...equivalence.tolerance import EXACT
from ...log import logger
from ...running.side import Side
from .sketches import distance


def _distance(compared: Compared) -> float:
    if compared.numeric is None:
        return 0.0 if compared.output.ok else 1.0
    return distance(*map(np.asarray, compared.numeric[:2]))


class Mismatch:
    """Only the outputs that failed count. Under the user's own way to judge, all that differ do."""

    def __init__(self, pair: SidePair[Side], outputs: tuple[Any, Any], by_tolerances: bool) -> None:
        self._pair = pair
        self.outputs = tuple(map(only_returned, outputs))
        given = pair.rules.tolerances if by_tolerances else EXACT
        # Gradients and changes come last, so positions hold without them.
        compared = compare_values(*pair.rules.post(outputs), given, pair.rules.adjust)
        failing = {at: each.output for at, each in enumerate(compared) if not each.output.ok}
        self._failing, self.is_in_form = failing.keys(), any(output.problem for output in failing.values())
        self.size = self._size_of(*self.outputs) if self.outputs[0] is not None else 0.0

    def _size_of(self, reference: Any, candidate: Any) -> float:
        compared = compare_values(*self._pair.rules.post((reference, candidate)), EXACT)
        return math.hypot(*(_distance(each) for at, each in enumerate(compared) if at in self._failing))

    def share_left(self, side: int, output: Any) -> float:
        """With this in place of one side's output."""
        outputs = list(self.outputs)
        outputs[side] = self._pair.rules.join([output], outputs[1]) if self._pair.sides[side].is_loop else output
        try:
            return self._size_of(*outputs) / self.size
        except Exception:
            logger.debug("a changed output cannot be compared", exc_info=True)
            return math.inf
