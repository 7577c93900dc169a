"""Weigh one output's differences against the evidence about the reference.

An element is excused only for the noise that the reference has at that element. docs/accuracy.md has the rule.
"""

import math
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from ..arrays.libraries import Array
from .accuracy import Errors, measure_errors, root_mean_square
from .chunks import CHUNK, chunks
from .numeric import Compared
from .scan import are_same
from .tolerance import is_float, is_wide, magnitudes, precision_of, sample, typical_magnitude, widened

# What a difference exceeds its tolerance by is measured in multiples of the element's noise.
_USUAL = 3  # Two honest sides differ by up to this much in most elements.
_AT_MOST = 100  # In the others, the noise may have come out this much too small by luck.
_OF_THE_LARGEST = 6  # Yet not beyond this multiple of the largest noise among the differing elements.
_INSIDE, _IS_USUAL, _IS_UNUSUAL, _IS_BEYOND = range(4)
_FEWEST_NEIGHBOURS = 8  # A shorter row or column says nothing about what is usual in it.

# These are in multiples of the default rtol, with a cap for 16 bits. Beyond them, float64 has taken another path.
_MEAN_ERROR_RTOLS, _MEAN_ERROR_AT_MOST = 10, 0.1  # This is for the whole output, which then has no truth.
_ONE_ERROR_RTOLS, _ONE_ERROR_AT_MOST = 1000, 0.5  # This is for one element, whose error then is no noise.
_MEAN_ERROR_IF_ASKED = 0.02  # Under max_error_ratio, a float32 output may come from autocast or TF32.
FAR = 0.1  # A side that is off by this share of the values has given another answer, and has not rounded the same one.
_ALL_ROUNDING = 1e-3  # An output whose truth is below this share of the sides' values is nothing but rounding.

Obstacle = Literal["cannot widen", "raises", "draws", "other outputs", "stays narrow", "not repeatable", "too far"]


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
    """The user's own tolerance was chosen for the user's own inputs, so there no noise loosens it, nor an integer's."""
    assert leaf.numeric
    return is_varied or (leaf.given.are_defaults and is_float(leaf.numeric[0].dtype) and not leaf.output.misplaced)


def may_be_all_noise(leaf: Compared, is_varied: bool) -> bool:
    """True if the user has not chosen the values so that the reference is stable.

    That holds for an update too: Adam scales a gradient that is only rounding up to a full step.
    """
    changed = leaf.pair.changed
    return is_varied or bool(changed and (leaf.is_updated is not None or not changed.output))


def is_in_doubt(leaf: Compared, is_varied: bool) -> bool:
    if leaf.pair.changed and not leaf.pair.changed.by[0]:
        return False  # The reference has left it alone, and so has no noise there.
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


def _places_of(mask: Array, shape: tuple[int, ...]) -> Array | None:
    """Lay a mask of rows and places along the axes of those lengths. Scores of attention have two axes of places."""
    rows, length = mask.shape
    if rows not in shape:
        return None
    first, kept = shape.index(rows), None
    for axis in (axis for axis, size in enumerate(shape) if size == length and axis != first):
        laid = np.moveaxis(mask.reshape(rows, length, *[1] * (len(shape) - 2)), (0, 1), (first, axis))
        kept = laid if kept is None else kept & laid
    return kept


def without_padding(leaf: Compared, mask: Array) -> Compared:
    """Honest sides differ freely where ``mask`` is false. Only a new NaN or infinity counts there."""
    if not leaf.numeric or leaf.output.ok or (kept := _places_of(mask, leaf.numeric[0].shape)) is None:
        return leaf
    reference, candidate, _ = leaf.numeric
    is_harmless = np.isfinite(candidate) | ~np.isfinite(reference)
    return _with_excuses(leaf, ~kept & is_harmless & ~are_same(reference, candidate))


def _underflow(dtype: np.dtype[Any]) -> float:
    """Give the smallest value that the type can hold, below which a difference is no error."""
    return (precision_of(dtype).smallest or float(np.finfo(dtype).smallest_subnormal)) if is_float(dtype) else 0.0


def distance_between(one: Array, other: Array) -> float:
    """Give the mean difference as a share of the values, from a sample. No element counts for more than 1."""
    underflow = _underflow(one.dtype)
    one, other = widened(sample(one)), widened(sample(other))
    counts = np.isfinite(one) & ~((one == 0) & (np.abs(other) <= underflow))  # Zeros on both sides say nothing.
    differences = np.maximum(np.abs(one - other)[counts] - underflow, 0)
    shares = differences / np.maximum(np.abs(other[counts]), typical_magnitude(other))
    return float(np.fmin(shares, 1).mean()) if shares.size else 0.0


def _size(array: Array) -> float:
    return root_mean_square(widened(sample(array)))


def _is_all_rounding(reference: Array, candidate: Array, truth: Array) -> bool:
    """True for a residual, say, or for the gradient of attention's key bias."""
    return _size(truth) < _ALL_ROUNDING * (_size(reference) or _size(candidate))


def _believed_error(reference: Array) -> float:
    return min(_MEAN_ERROR_RTOLS * precision_of(reference.dtype).rtol, _MEAN_ERROR_AT_MOST)


def _believed_truth(leaf: Compared, evidence: Evidence, is_loose: bool) -> Array | NoTruth | None:
    """Give None if no truth was sought, as for a reference in float64."""
    assert leaf.numeric
    reference, candidate, tolerance = leaf.numeric
    if not is_float(reference.dtype) or (is_wide(reference) and not evidence.is_truth_given):
        return None
    truth, eps = evidence.truth.get(leaf.output.path), precision_of(reference.dtype).eps
    if truth is None or truth.shape != reference.shape:
        return evidence.no_truth or NoTruth("other outputs")
    if not is_wide(truth) and not (is_float(truth.dtype) and precision_of(truth.dtype).eps < eps):
        return NoTruth("stays narrow", truth.dtype.name)
    near, distance = _believed_error(reference), distance_between(reference, truth)
    if leaf.is_updated is not None:  # A small update has few digits, since it is rounded together with its value.
        is_inside = np.abs(widened(reference) - truth) <= tolerance.atol
        distance = distance_between(np.where(is_inside, truth, widened(reference)), truth)
    if _goes_by_ratio(leaf):  # There, a reference that is far off would let any candidate pass.
        is_believed = distance <= max(near, FAR if evidence.is_truth_given else _MEAN_ERROR_IF_ASKED)
    else:  # The reference may be the inaccurate side, which a candidate near the truth confirms.
        is_believed = distance <= near or (is_loose and distance_between(candidate, truth) <= near)
    return truth if is_believed or _is_all_rounding(reference, candidate, truth) else NoTruth("too far", distance)


def _noise(leaf: Compared, truth: Array | None, movement: Array | None, is_loose: bool) -> Array:
    assert leaf.numeric
    (reference, candidate, _), noise = leaf.numeric, np.zeros(leaf.numeric[0].shape)
    if movement is not None:
        noise[...] = movement
    if truth is None:
        return noise
    precision = precision_of(reference.dtype)
    if _is_all_rounding(reference, candidate, truth):
        # Code with no path for float64 may return zeros or tiny garbage, far less than its rounding would leave.
        if _size(truth) >= _ALL_ROUNDING * _size(reference) * sys.float_info.epsilon / precision.eps:
            noise = np.maximum(noise, magnitudes(widened(reference) - truth))
        return np.asarray(np.maximum(noise, _usual_around(noise)))  # Here an error is often zero by luck.
    share, typical = min(_ONE_ERROR_RTOLS * precision.rtol, _ONE_ERROR_AT_MOST), typical_magnitude(reference)
    for _, (largest, wanted, got, true) in chunks(noise, reference, candidate, truth):
        error = magnitudes(widened(wanted) - true)
        # A larger error comes from a threshold that float64 sees otherwise, or from a constant such as finfo.min.
        counts = error <= share * np.maximum(magnitudes(wanted), typical)
        if is_loose:
            counts |= np.abs(widened(got) - true) <= FAR * error
        np.maximum(largest, np.where(counts, error, 0), out=largest)
    return noise


def _upper_quartile(sizes: Array, axis: int) -> Array:
    """Zeros do not count, since whole rows may be zero, as in an embedding's gradient."""
    ordered, length = np.sort(sizes, axis), sizes.shape[axis]
    return np.take_along_axis(ordered, length - 1 - np.count_nonzero(sizes, axis, keepdims=True) // 4, axis)


def _usual_around(noise: Array) -> Array:
    """Estimate each element's noise from its row's and its column's, for one whose own came out small by luck."""
    rows = magnitudes(noise).reshape(-1, noise.shape[-1] if noise.ndim else 1)
    estimate = overall = _upper_quartile(rows.reshape(1, -1), 1)
    for axis in (0, 1):
        if overall and min(rows.shape) > 1 and rows.shape[axis] >= _FEWEST_NEIGHBOURS:
            estimate = estimate * (_upper_quartile(rows, axis) / overall)
    return np.broadcast_to(estimate, rows.shape).reshape(noise.shape)


def _grades(leaf: Compared, noise: Array, ceiling: float = math.inf) -> Array:
    """Grade what each difference exceeds its tolerance by. Only a usual one may exceed it by more than ``ceiling``."""
    assert leaf.numeric
    reference, candidate, tolerance = leaf.numeric
    grades, atols = np.zeros(reference.shape, np.int8), np.broadcast_to(tolerance.atol, reference.shape)
    for _, (grade, wanted, got, atol, own) in chunks(grades, reference, candidate, atols, noise):
        one, other = widened(wanted), widened(got)
        excess = np.abs(other - one) - atol - tolerance.rtol * np.abs(one)
        # Where a nudge makes the reference overflow, its noise is endless, and any answer will do.
        is_usual = (excess <= _USUAL * own) | np.isinf(own)
        levels = [are_same(one, other) | (excess <= 0), is_usual, excess <= np.minimum(_AT_MOST * own, ceiling)]
        grade[...] = np.select(levels, [_INSIDE, _IS_USUAL, _IS_UNUSUAL], _IS_BEYOND)
    return grades


def _by_noise(leaf: Compared, noise: Array) -> tuple[Compared, bool]:
    """Give the output with its excuses, and whether it is so far off that more runs of the reference cannot help."""
    grades = _grades(leaf, noise)
    _, usual, unusual, beyond = (int(np.count_nonzero(grades == grade)) for grade in range(_IS_BEYOND + 1))
    is_excused = grades == _IS_USUAL
    # A lone element of a larger output is unusual by luck now and then.
    if 0 < unusual + beyond <= usual + (noise.size >= _FEWEST_NEIGHBOURS):
        noise = np.maximum(noise, _usual_around(noise))
        largest = noise.max(where=(grades != _INSIDE) & np.isfinite(noise), initial=0)
        is_excused = np.isin(_grades(leaf, noise, _OF_THE_LARGEST * largest), (_IS_USUAL, _IS_UNUSUAL))
    return _with_excuses(leaf, is_excused), beyond > usual + unusual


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
    is_loose = may_be_all_noise(leaf, is_varied)
    found = NoTruth("not repeatable") if name in evidence.not_repeated else _believed_truth(leaf, evidence, is_loose)
    truth, no_truth = (None, found) if isinstance(found, NoTruth) else (found, None)
    if _goes_by_ratio(leaf) and no_truth and not is_varied:
        unchecked = replace(leaf.output, problem="there is no truth to measure it against", tolerance="")
        return Compared(unchecked, given=leaf.given, pair=leaf.pair), Weighing(None, no_truth, is_final=True)
    if name in evidence.not_repeated:
        return leaf, Weighing(None, no_truth, is_final=True)

    is_all_rounding = truth is not None and _is_all_rounding(reference, candidate, truth)
    kept, movement = None if is_all_rounding else truth, evidence.movement.get(name)
    floor = _size(_noise(leaf, truth, movement, is_loose)) if is_all_rounding else 0.0
    # On a varied case, an output that has cancelled has no size to measure errors against, and goes by its elements.
    ratio_truth = None if is_varied and is_all_rounding else truth
    judged, errors = _against_truth(leaf, ratio_truth, floor)
    far = max(FAR, _USUAL * _believed_error(reference)) if is_float(reference.dtype) else FAR
    is_far = not is_all_rounding and distance_between(candidate, reference) > far
    if judged.output.ok or not _can_be_excused(leaf, is_varied) or (is_far and not is_loose):
        return judged, Weighing(errors, no_truth, not is_all_rounding, kept)
    judged, is_hopeless = _by_noise(leaf, _noise(leaf, truth, movement, is_loose))
    if _goes_by_ratio(leaf):
        judged, errors = _against_truth(judged, ratio_truth, floor)
    if is_far and judged.output.ok:  # Noise that accounts for another answer altogether leaves nothing checked.
        judged = judged._replace(output=replace(judged.output, informative=False))
    return judged, Weighing(errors, no_truth, is_hopeless and evidence.is_nudged, kept)
