"""Find what a candidate left as it was, to the bit, when its input and the reference's answer changed."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..arrays.fingerprints import fingerprint
from ..arrays.libraries import Array
from .align import Pair, align
from .leaves import Compared, compare_leaves, compare_values
from .tolerance import GivenTolerances

Outputs = tuple[object, object]  # the reference's and the candidate's


class StaleOutput(NamedTuple):
    name: str
    rest_agrees: bool  # whether the output would pass if its stale elements were right


def _stayed(before: Array, after: Array) -> Array:
    same: Array = (before == after) | ((before != before) & (after != after))
    return same


def is_wholly_stale(before: Outputs, after: Outputs) -> bool:
    return fingerprint(before[1]) == fingerprint(after[1]) and fingerprint(before[0]) != fingerprint(after[0])


def _stale_output(earlier: Pair, later: Pair, compared: Compared) -> StaleOutput | None:
    was = None if earlier.problem else compare_leaves(*earlier[:3], compared.given).numeric
    if was is None or compared.numeric is None or was[0].shape != compared.numeric[0].shape:
        is_stale = is_wholly_stale((earlier.reference, earlier.candidate), (later.reference, later.candidate))
        return StaleOutput(later.name, rest_agrees=True) if is_stale else None
    reference, candidate, _ = compared.numeric
    stale = _stayed(was[1], candidate) & ~_stayed(was[0], reference)

    def agrees_at(elements: Array) -> bool:
        mended = reference.astype(candidate.dtype)
        np.copyto(mended, candidate, where=elements)
        return compare_leaves(later.name, reference, mended, compared.given).output.ok

    return StaleOutput(later.name, agrees_at(~stale)) if stale.any() and not agrees_at(stale) else None


def stale_outputs(before: Outputs, after: Outputs, given: GivenTolerances) -> Iterator[StaleOutput]:
    """The outputs that miss their tolerance through the elements at which only the reference moved."""
    earlier = {pair.name: pair for pair in align(*before)}
    for later, compared in zip(align(*after), compare_values(*after, given), strict=True):
        if compared.output.ok or later.name not in earlier:
            continue
        if stale := _stale_output(earlier[later.name], later, compared):
            yield stale
