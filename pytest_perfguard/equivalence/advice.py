"""The tolerance that would pass. It is advised only if the comparison would still mean something under it."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..arrays.libraries import Array
from ..wording import round_up
from .chunks import chunks
from .loose_rules import cosine_by_chance
from .tolerance import is_float, precision_of, sample, spread, typical_magnitude, widened

_MOST_OF_A_VALUE = 0.5  # An atol of this share of a typical value would let almost anything pass.
_MOST_OF_THE_WAY_TO_CHANCE = 0.2  # A min_cosine must stay this near to 1, on the way to what a wrong row scores.
_BETWEEN_LABELS = 1.0
_SHORTEST_ROW, _SAMPLED = 8, 64  # A spread needs the first many values, and takes the second many rows and columns.


class Need(NamedTuple):
    """What one output asks of a tolerance, which every output shares."""

    least: float  # an atol, or a min_cosine
    is_still_checked: Callable[[float], bool]


def _is_whole(values: Array) -> bool:
    # From 2 / eps on, every float is whole.
    too_large = 2 / precision_of(values.dtype).eps
    with np.errstate(all="ignore"):
        return not (np.isfinite(values) & ((np.rint(values) != values) | (np.abs(values) > too_large))).any()


def _are_labels(*arrays: Array) -> bool:
    if not all(is_float(array.dtype) for array in arrays):
        return True
    if any(array.dtype.kind == "c" or not _is_whole(sample(array)) for array in arrays):
        return False
    return all(_is_whole(part) for array in arrays for _, (part,) in chunks(array))


def _size_that_matters(reference: Array) -> float:
    """Give the typical magnitude, or the typical spread within a row if that is less, as for logits near -70."""
    width = reference.shape[-1] if reference.ndim > 1 and reference.shape[-1] >= _SHORTEST_ROW else reference.size
    if width < _SHORTEST_ROW:
        return typical_magnitude(reference)
    places = spread(reference.size // width, _SAMPLED)[:, None] * width + spread(width, _SAMPLED)
    rows = widened(reference[np.unravel_index(places, reference.shape)])
    with np.errstate(all="ignore"):
        around = typical_magnitude(rows - np.sort(rows, axis=1)[:, rows.shape[1] // 2, None])
    return min(typical_magnitude(reference), around or math.inf)


def rtol_still_checks(reference: Array, rtol: float) -> bool:
    return rtol * typical_magnitude(reference) < _MOST_OF_A_VALUE * _size_that_matters(reference)


def atol_need(reference: Array, candidate: Array, least: float, passes: bool) -> Need:
    def is_still_checked(atol: float) -> bool:
        if _are_labels(reference, candidate):
            return passes and (atol < _BETWEEN_LABELS or reference.dtype.kind == "b")  # booleans ignore atol
        typical = _size_that_matters(reference)
        return atol < _MOST_OF_A_VALUE * typical if typical else passes

    return Need(least, is_still_checked)


def cosine_need(reference: Array, lowest: float) -> Need:
    return Need(lowest, lambda cosine: 1 - cosine < _MOST_OF_THE_WAY_TO_CHANCE * (1 - cosine_by_chance(reference)))


# Under min_cosine, an output that keeps the element rule fails whatever is typed.
BEYOND_HELP = Need(-1.0, lambda _: False)


def cosine_text(cosine: float) -> str:
    """Rounded down, so that it passes when typed."""
    return f"{math.floor(cosine * 1e6) / 1e6:.6f}"


def advice_for(needs: Sequence[Need], by_cosine: bool) -> str:
    if by_cosine:
        name, typed = "min_cosine", cosine_text(min(need.least for need in needs))
    else:
        least = max(need.least for need in needs)
        name, typed = "atol", f"{round_up(least):.1e}"
        if float(typed) < least:
            return ""
    return f"{name}={typed} would pass" if all(need.is_still_checked(float(typed)) for need in needs) else ""
