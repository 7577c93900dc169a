"""Compare two arrays of numbers, by the rule for each element or by those that take its place."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..arrays.libraries import Array
from ..results import OutputDiff
from ..wording import brief
from .advice import BEYOND_HELP, Need, atol_need, cosine_need, cosine_text
from .align import Pair
from .hints import value_hints
from .loose_rules import by_snr, by_top1, offset_note, row_cosines, with_close_share
from .scan import scan_arrays
from .tolerance import (
    GivenTolerances,
    Tolerance,
    is_float,
    magnitudes,
    sample,
    typical_magnitude,
    widened,
)

_FIGURES = ("share", "cosine", "snr")
_SHOWN_BEFORE = 16  # Texts that begin alike for longer are shown from near their difference on.
_LARGE = 30  # A value beyond this many times the typical magnitude, such as a mask, sets no range.


class Compared(NamedTuple):
    """One output of both sides, compared."""

    output: OutputDiff
    hints: Callable[[], list[str]] = list
    numeric: tuple[Array, Array, Tolerance] | None = None  # The reference and the candidate as they were scanned.
    need: Need | None = None  # This is None where no tolerance has a say.
    worst: tuple[int, ...] | None = None  # The index, in ``numeric``, of the largest difference that fails.
    # This compares another array in the numeric candidate's place.
    with_candidate: "Callable[[Array], Compared] | None" = None
    given: GivenTolerances = GivenTolerances()
    pair: Pair = Pair("")
    is_updated: Array | None = None  # In these elements, ``numeric`` holds a change and not a value.

    def values_of(self, side: int) -> Array:
        """Give one side's numbers, with nothing subtracted."""
        assert self.numeric
        values: Array = self.numeric[:2][side] if self.is_updated is None else self.pair[1:3][side]
        return values

    def agreeing_in(self, elements: Array) -> "Compared":
        """Apply the same rule again, as if the candidate had the reference's value in these elements."""
        assert self.numeric and self.with_candidate
        reference, candidate, _ = self.numeric
        if reference.dtype != candidate.dtype:
            reference, candidate = widened(reference), widened(candidate)
        return self.with_candidate(np.where(elements, reference, candidate))


def _text(value: Any) -> str:
    if value is np.ma.masked:
        return "null"
    if isinstance(value, np.str_ | np.bytes_):
        value = value.item()
    return str(value) if isinstance(value, np.generic) else brief(value, 24)


def position_text(index: tuple[int, ...]) -> str:
    return f"[{', '.join(map(str, index))}]" if index else ""


def _from_their_difference(one: Any, other: Any) -> tuple[Any, Any]:
    if not (isinstance(one, str) and isinstance(other, str)):
        return one, other
    same = next((at for at, pair in enumerate(itertools.zip_longest(one, other)) if pair[0] != pair[1]), 0)
    start = same - _SHOWN_BEFORE // 2
    return (f"...{one[start:]}", f"...{other[start:]}") if same > _SHOWN_BEFORE else (one, other)


def with_values_at(output: OutputDiff, index: tuple[int, ...] | None, reference: Array, candidate: Array) -> OutputDiff:
    if index is None:
        return output
    one, other = map(_text, _from_their_difference(reference[index], candidate[index]))
    return replace(
        output, at=position_text(index), reference=one, candidate=other, worst_row=index[0] if index else None
    )


def _by_cosine(output: OutputDiff, reference: Array, candidate: Array, least: float) -> OutputDiff:
    lowest, at, below, rows = row_cosines(reference, candidate, least)
    text = f"min_cosine={least:.12g} for each row; the lowest is {cosine_text(lowest)}"
    output = replace(output, outside=below, allowed=0, size=rows, tolerance=text, cosine=lowest)
    if output.misplaced:
        return output
    return replace(output, at=position_text(at), reference="", candidate="", worst_row=at[0] if at else None)


def _by_looser_rules(
    output: OutputDiff, reference: Array, candidate: Array, given: GivenTolerances
) -> OutputDiff | None:
    """All that apply must hold. The counts are those of the first that does not."""
    found = []
    # The cosine of single numbers would check their sign alone.
    has_rows = is_float(reference.dtype) and reference.ndim and reference.shape[-1] > 1
    if given.min_top1 is not None and has_rows and "c" not in (reference.dtype.kind, candidate.dtype.kind):
        found.append(by_top1(output, reference, candidate, given))
    if given.min_cosine is not None and has_rows:
        found.append(_by_cosine(output, reference, candidate, given.min_cosine))
    if given.min_snr is not None and is_float(reference.dtype):
        found.append(by_snr(output, reference, candidate, given.min_snr))
    if not found:
        return None
    figures = {name: getattr(each, name) for each in found for name in _FIGURES if getattr(each, name) is not None}
    found.sort(key=lambda each: each.ok)
    text, note = "; ".join(each.tolerance for each in found), offset_note(reference, given)
    return replace(found[0], tolerance=text, note=note, **figures)


def compare_numbers(
    output: OutputDiff, reference: Array, candidate: Array, tolerance: Tolerance, given: GivenTolerances, masked: int
) -> Compared:
    again = functools.partial(compare_numbers, output, reference, tolerance=tolerance, given=given, masked=masked)
    scan = scan_arrays(reference, candidate, tolerance)
    output = replace(
        output,
        outside=scan.outside,
        misplaced=scan.misplaced,
        max_abs=scan.max_abs,
        max_rel=scan.max_rel if is_float(reference.dtype) else None,
        tolerance=str(tolerance),
        informative=scan.nan_in_both + masked < reference.size,
    )
    output = with_values_at(output, scan.at, reference, candidate)
    if scan.outside and (large := float(magnitudes(sample(reference)).max())):
        output = replace(
            output, share_of_range=scan.max_abs / min(large, _LARGE * typical_magnitude(reference) or large)
        )
    need: Need | None = atol_need(reference, candidate, scan.atol_needed, passes=not scan.outside)
    output = with_close_share(output, reference.size - scan.nan_in_both - masked, given)
    if given.min_cosine is not None or given.min_snr is not None:
        need = BEYOND_HELP if scan.outside else None
    if (
        given.rtol
        and not given.is_for_one_output
        and not is_float(reference.dtype)
        and scan.max_abs > (given.atol or 0)
    ):
        note = f"rtol={given.rtol:g} lets these integers differ by up to {scan.max_abs}; per_output can keep them exact"
        output = replace(output, note=note if output.ok else "")
    if loose := _by_looser_rules(output, reference, candidate, given):
        output, need = loose, None
        if loose.share and loose.cosine is None and loose.snr is None:
            return Compared(output, list, (reference, candidate, tolerance), None, scan.at, again)
        if loose.cosine is not None and loose.share is None and loose.snr is None:
            need = cosine_need(reference, loose.cosine)
    return Compared(
        output,
        lambda: value_hints(reference, candidate, tolerance, scan),
        (reference, candidate, tolerance),
        None if scan.misplaced else need,
        scan.at,
        again,
    )
