"""Weigh one output's differences against the evidence about the reference.

An element is excused only for the noise that the reference has at that element. docs/accuracy.md has the rule.
"""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from ..arrays.libraries import Array
from .accuracy import Errors, measure_errors, root_mean_square
from .chunks import CHUNK, chunks
from .leaves import Compared
from .scan import are_same
from .tolerance import Tolerance, is_float, is_wide, magnitudes, precision_of, sample, typical_magnitude, widened

# What a difference exceeds its tolerance by is measured in multiples of the element's noise.
_USUAL, _MOST_UNUSUAL = 3, 0.25  # Two honest sides differ by up to the first, in all but this share of the elements.
_AT_MOST = 12  # No element gets more. An honest one needs this much only if its noise came out small by luck.
_HOPELESS = 100  # More runs of the reference will not raise the noise this far.
_GRADES = (0, _USUAL, _AT_MOST, _HOPELESS)
_INSIDE, _IS_USUAL, _IS_UNUSUAL, _IS_BEYOND, _IS_HOPELESS = range(5)

# A run in float64 is the truth if a side lies within this many default rtol of it. Further off, it took another path.
_BELIEVED_RTOLS = 10
_BELIEVED_IF_ASKED = 0.02  # Under max_error_ratio, a float32 output may come from autocast or TF32.
_FAR = 0.1  # A side that is off by this share of the values has given another answer, and has not rounded the same one.
_ALL_ROUNDING = 1e-3  # An output whose truth is below this share of the sides' values is nothing but rounding.
_TYPICAL = 0.75  # This quantile stands for an output's errors. The median is often zero, since rounding takes steps.
_REDRAWN = 0.25  # A movement below this share of the error leaves most of that error as it was.

Obstacle = Literal["cannot widen", "raises", "other outputs", "stays narrow", "not repeatable", "too far"]


class NoTruth(NamedTuple):
    obstacle: Obstacle
    detail: str | float = ""


@dataclass(frozen=True)
class Evidence:
    """What is known about the reference on one case, for each element of the outputs that are in doubt."""

    truth: Mapping[str, Array] = field(default_factory=dict)  # The outputs in float64.
    no_truth: NoTruth | None = None  # Why there are none, if they were sought.
    is_truth_given: bool = False
    # How far each element moves when the reference runs again, or on nudged inputs.
    movement: Mapping[str, Array] = field(default_factory=dict)
    has_run_again: bool = False
    is_nudged: bool = False
    not_repeated: frozenset[str] = frozenset()  # These outputs are random or have state, and so have no noise.


class Weighing(NamedTuple):
    errors: Errors | None = None  # Of both sides, if there is a truth.
    no_truth: NoTruth | None = None
    is_final: bool = False  # True if more evidence cannot make this output pass.
    truth: Array | None = None  # An output that is nothing but rounding has none to hold a candidate to.


def _goes_by_ratio(leaf: Compared) -> bool:
    return leaf.numeric is not None and is_float(leaf.numeric[0].dtype) and leaf.given.max_error_ratio is not None


def _can_be_excused(leaf: Compared, is_varied: bool) -> bool:
    """The user's own tolerance was chosen for the user's own inputs, so there no noise loosens it."""
    return is_varied or (leaf.given.are_defaults and not leaf.output.misplaced)


def is_in_doubt(leaf: Compared, is_varied: bool) -> bool:
    return _goes_by_ratio(leaf) or (
        leaf.numeric is not None and not leaf.output.ok and _can_be_excused(leaf, is_varied)
    )


def _with_excuses(leaf: Compared, is_excused: Array) -> Compared:
    if not (number := int(np.count_nonzero(is_excused))):
        return leaf
    mended, whole = leaf.agreeing_in(is_excused), leaf.output
    output = replace(mended.output, excused=whole.excused + number)
    if not whole.misplaced:  # These two figures are of all elements, excused or not.
        output = replace(output, max_abs=whole.max_abs, max_rel=whole.max_rel)
    return leaf._replace(output=output, numeric=mended.numeric, worst=mended.worst)


def without_undefined(leaf: Compared) -> Compared:
    """Excuse the elements in which the reference has overflowed or left its domain."""
    if not (leaf.numeric and leaf.output.misplaced and is_float(leaf.numeric[0].dtype)):
        return leaf
    reference, candidate, _ = leaf.numeric
    mended = _with_excuses(leaf, ~np.isfinite(reference) & ~are_same(reference, candidate))
    return mended._replace(output=replace(mended.output, informative=bool(np.isfinite(reference).any())))


def _distance(one: Array, other: Array) -> float:
    """Give the median difference as a share of the values, from a sample. Zeros on both sides say nothing."""
    one, other = widened(sample(one)), widened(sample(other))
    counts = np.isfinite(one) & ((one != 0) | (other != 0))
    shares = np.abs(one - other)[counts] / np.maximum(np.abs(other[counts]), typical_magnitude(other))
    return float(np.median(np.where(np.isnan(shares), np.inf, shares))) if shares.size else 0.0


def _size(array: Array) -> float:
    return root_mean_square(widened(sample(array)))


def _typical(sizes: Array) -> float:
    return float(np.quantile(magnitudes(sample(sizes)), _TYPICAL))


def _is_all_rounding(reference: Array, candidate: Array, truth: Array) -> bool:
    """True for a residual, say, or for the gradient of attention's key bias."""
    return _size(truth) < _ALL_ROUNDING * (_size(reference) or _size(candidate))


def _is_redrawn(reference: Array, truth: Array, movement: Array | None) -> bool:
    """True if nudges move the reference about as far as it lies from the truth, and so give new draws of its error."""
    error = _typical(widened(sample(reference)) - sample(truth))
    return movement is not None and _typical(movement) > _REDRAWN * error


def _believed_truth(leaf: Compared, evidence: Evidence, is_varied: bool) -> Array | NoTruth | None:
    """Give None if no truth was sought, as for a reference in float64."""
    assert leaf.numeric
    (reference, candidate, _), name = leaf.numeric, leaf.output.path
    if not is_float(reference.dtype) or (is_wide(reference) and not evidence.is_truth_given):
        return None
    truth, precision = evidence.truth.get(name), precision_of(reference.dtype)
    if truth is None or truth.shape != reference.shape:
        return evidence.no_truth or NoTruth("other outputs")
    if not is_wide(truth) and not (is_float(truth.dtype) and precision_of(truth.dtype).eps < precision.eps):
        return NoTruth("stays narrow", truth.dtype.name)
    near, distance = min(_BELIEVED_RTOLS * precision.rtol, _FAR), _distance(reference, truth)
    if _goes_by_ratio(leaf):  # There, a reference that is far off would let any candidate pass.
        is_believed = distance <= max(near, _FAR if evidence.is_truth_given else _BELIEVED_IF_ASKED)
    else:
        is_confirmed = _distance(candidate, truth) <= near or _is_redrawn(reference, truth, evidence.movement.get(name))
        is_believed = distance <= near or (is_confirmed and (is_varied or distance <= _FAR))
    return truth if is_believed or _is_all_rounding(reference, candidate, truth) else NoTruth("too far", distance)


class _Noise(NamedTuple):
    """An element's noise is the largest of its movement, its distance from ``truth``, and ``least``."""

    movement: Array
    truth: Array
    least: float = 0.0

    def of(self, reference: Array) -> Array:
        noise: Array = np.maximum(np.maximum(self.movement, magnitudes(widened(reference) - self.truth)), self.least)
        return noise


def _noise(reference: Array, truth: Array | None, movement: Array | None, is_all_rounding: bool) -> _Noise:
    noise = _Noise(np.broadcast_to(0.0, reference.shape) if movement is None else movement, reference)
    if truth is None:
        return noise
    # Code with no path for float64 may return zeros or tiny garbage, far less than rounding in float64 would leave.
    if _size(truth) >= _ALL_ROUNDING * _size(reference) * sys.float_info.epsilon / precision_of(reference.dtype).eps:
        noise = noise._replace(truth=truth)
    if is_all_rounding or not _is_redrawn(reference, truth, movement):
        # One element's error may be small by luck, and here no further runs can show what is usual for it.
        noise = noise._replace(
            least=_typical(_Noise(sample(noise.movement), sample(noise.truth)).of(sample(reference)))
        )
    return noise


def _grades(reference: Array, candidate: Array, tolerance: Tolerance, noise: _Noise) -> Array:
    grades, atols = np.zeros(reference.shape, np.int8), np.broadcast_to(tolerance.atol, reference.shape)
    for _, (grade, wanted, got, atol, *evidence) in chunks(grades, reference, candidate, atols, *noise[:2]):
        one, other, own_noise = widened(wanted), widened(got), _Noise(evidence[0], evidence[1], noise.least).of(wanted)
        excess = np.abs(other - one) - atol - tolerance.rtol * np.abs(one)
        # Where a nudge makes the reference overflow, its noise is endless, and any answer will do.
        multiples = np.where(np.isinf(own_noise), 1, np.nan_to_num(excess / own_noise, nan=np.inf, posinf=np.inf))
        grade[...] = np.where(are_same(one, other) | (excess <= 0), _INSIDE, np.digitize(multiples, _GRADES))
    return grades


def _by_noise(leaf: Compared, noise: _Noise) -> tuple[Compared, bool]:
    """Give the output with its excuses, and whether it is hopeless."""
    assert leaf.numeric
    grades = _grades(*leaf.numeric, noise)
    counts = [int(np.count_nonzero(grades == grade)) for grade in range(_IS_HOPELESS + 1)]
    is_hopeless = counts[_IS_HOPELESS] > sum(counts[_IS_USUAL:]) / 2
    is_mostly_usual = counts[_IS_UNUSUAL] <= _MOST_UNUSUAL * (counts[_IS_USUAL] + counts[_IS_UNUSUAL])
    most = _IS_UNUSUAL if is_mostly_usual else _IS_USUAL
    return _with_excuses(leaf, (grades > _INSIDE) & (grades <= most)), is_hopeless


def _against_truth(leaf: Compared, truth: Array | None, floor: float) -> tuple[Compared, Errors | None]:
    """Measure both sides' errors. Under max_error_ratio they decide, and otherwise a sample of them will do."""
    assert leaf.numeric
    if truth is None:
        return leaf, None
    arrays, limit = [*leaf.numeric[:2], truth], leaf.given.max_error_ratio
    if limit is None and truth.size > CHUNK:
        arrays = [np.append(sample(array, CHUNK), array[leaf.worst or (0,) * array.ndim]) for array in arrays]
    errors = measure_errors(arrays[0], arrays[1], arrays[2], floor)
    if limit is None:
        return leaf, errors
    # A bias can be too much though no single element is outside the default tolerance.
    allowed = leaf.output.outside if errors.ratio <= limit else -1
    output = replace(leaf.output, tolerance=f"max_error_ratio={limit:g}; it is {errors.ratio:.3g}", allowed=allowed)
    return leaf._replace(output=output, need=None), errors


@np.errstate(all="ignore")
def weigh(leaf: Compared, evidence: Evidence, is_varied: bool) -> tuple[Compared, Weighing]:
    assert leaf.numeric
    (reference, candidate, _), name = leaf.numeric, leaf.output.path
    found = NoTruth("not repeatable") if name in evidence.not_repeated else _believed_truth(leaf, evidence, is_varied)
    truth, no_truth = (None, found) if isinstance(found, NoTruth) else (found, None)
    if _goes_by_ratio(leaf) and no_truth and not is_varied:
        unchecked = replace(leaf.output, problem="there is no truth to measure it against", tolerance="")
        return Compared(unchecked, given=leaf.given, pair=leaf.pair), Weighing(None, no_truth, is_final=True)
    if name in evidence.not_repeated:
        return leaf, Weighing(None, no_truth, is_final=True)

    is_all_rounding = truth is not None and _is_all_rounding(reference, candidate, truth)
    noise = _noise(reference, truth, evidence.movement.get(name), is_all_rounding)
    floor, kept = (noise.least, None) if is_all_rounding else (0.0, truth)
    judged, errors = _against_truth(leaf, truth, floor)
    # Noise that could account for another answer altogether would leave nothing checked.
    is_far = not is_all_rounding and _distance(candidate, reference) > _FAR
    if judged.output.ok or not _can_be_excused(leaf, is_varied) or (is_far and not is_varied):
        return judged, Weighing(errors, no_truth, not is_all_rounding, kept)
    if not evidence.is_nudged:
        return judged, Weighing(errors, no_truth)
    judged, is_hopeless = _by_noise(leaf, noise)
    if _goes_by_ratio(leaf):
        judged, errors = _against_truth(judged, truth, floor)
    if is_far and judged.output.ok:
        judged = judged._replace(output=replace(judged.output, informative=False))
    return judged, Weighing(errors, no_truth, is_hopeless, kept)
