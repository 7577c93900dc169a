"""Run both sides in float64. Rounding goes away there, and a bug stays."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..arrays.cases import Case
from ..arrays.libraries import Array
from ..arrays.randomness import are_same_state
from ..arrays.runs import Run
from ..arrays.weights import Weights
from ..equivalence.accuracy import root_mean_square
from ..equivalence.advice import advice_for
from ..equivalence.api import diff_of
from ..equivalence.excuses import FAR, distance_between
from ..equivalence.judge import Score
from ..equivalence.leaves import compare_leaves
from ..equivalence.numeric import Compared
from ..equivalence.tolerance import GivenTolerances, is_float, is_wide, precision_of, tolerance_for
from ..findings import Breach, Finding, Note
from ..inputs.nudged import nudged, widened_case
from ..log import logger
from ..results import diff_lines, labelled
from ..running.recorded import RecordedSide
from ..running.runtime import Deadline
from ..running.side import Side
from ..wording import round_up
from .evidence import run_in_float64
from .pair import SidePair

__tracebackhide__ = True

_TINY_NUDGE = 2**32  # So many ulp of float64 are about a millionth, which float32 takes in and 16 bits do not.
_MOST_UNFOLLOWED = 0.3  # A candidate follows a nudge if it misses the truth's change by at most this share.
# A bug's difference moves about as much as the inputs do. One that comes from rounding moves hundreds of times as much.
_MOST_MOVEMENT = 64 * _TINY_NUDGE * 2.0**-52
_AS_FLOAT32 = GivenTolerances(as_float32=True)
# Weights that are rounded otherwise can move an output far, but hardly all of it by one factor.
_LEAST_FACTOR_EPS, _MOST_BESIDE_FACTOR = 2, 0.5
_FEWEST_FOR_A_FACTOR = 32  # Fewer elements may agree on one by chance.


class _Outputs(NamedTuple):
    """Each side has its arrays by name."""

    sides: tuple[dict[str, Array], dict[str, Array]] = ({}, {})
    have_same_weights: bool = True  # False if one side has folded them, say.


class InFloat64(NamedTuple):
    """An output that is in neither of these has shown nothing."""

    agreeing: Sequence[str] = ()
    differing: Sequence[Compared] = ()
    have_same_weights: bool = True  # If not, ``differing`` holds only outputs that are off by one factor.


# This runs a side in float64, on the case or on a slightly moved one. It gives the run and the total of the weights.
WideRuns = Callable[[Case, bool], tuple[Run | None, int]]


def moved_in_float64(case: Case) -> Case:
    return nudged(widened_case(case), _TINY_NUDGE, seed=0)


def _wide_runs(side: Side, truth: object, stack: contextlib.ExitStack, deadline: Deadline | None) -> WideRuns | None:
    if isinstance(side, RecordedSide):
        answer, as_given = side.answer, side.as_given
        runs = [as_given(each) if isinstance(each, Run) else None for each in (answer.truth, answer.moved_truth)]
        return (lambda _, is_moved: (runs[is_moved], answer.weights)) if runs[0] else None
    if (wide := side.widened(truth)) is None:
        return None
    stack.callback(wide.close)

    def run(case: Case, is_moved: bool) -> tuple[Run, int]:
        if deadline and deadline.has_passed():  # Many small operations take far longer in float64.
            raise TimeoutError
        weights = Weights()
        found = run_in_float64(wide, moved_in_float64(case) if is_moved else case, weights.add)
        weights.add_all((wide if truth else side).runner.weights())
        return found, weights.total

    return run


def _arrays(pair: SidePair[Side], wide: Sequence[WideRuns], case: Case, score: Score, is_moved: bool) -> _Outputs:
    """Give none if the sides have drawn other random numbers, or if a recording lacks the run."""
    (one, weights), (other, other_weights) = (run(case, is_moved) for run in wide)
    if not (one and other and are_same_state(one.random_end, other.random_end)):
        return _Outputs()
    is_joined = pair.options.truth is not None or not pair.reference.is_loop
    posted = score.rules.post(score.rules.outputs(one, other, is_joined))
    return _Outputs((score.arrays_of(posted, 0), score.arrays_of(posted, 1)), weights == other_weights)


def _compared(judged: Compared, truth: Array, found: Array) -> Compared:
    """An output that is only rounding is tiny in float64, so the narrow one has a say in the scale."""
    assert judged.numeric
    least_atol = float(np.min(tolerance_for(judged.numeric[0], judged.numeric[0], _AS_FLOAT32).atol))
    given = _AS_FLOAT32._replace(least_atol=least_atol)
    return compare_leaves(judged.output.path, truth, found, given)._replace(need=None)


def _is_a_bug(now: Sequence[Array], after_nudge: Sequence[Array]) -> bool:
    """Tell that from a side that rounds inside, reads raw memory, or reads an input that was rounded beforehand."""
    (truth, found), (wanted, got) = now, (moved - each for each, moved in zip(now, after_nudge, strict=True))
    missed, difference = root_mean_square(got - wanted), root_mean_square(found - truth)
    follows = missed <= _MOST_UNFOLLOWED * root_mean_square(wanted) or distance_between(found, truth) > FAR
    return follows and missed <= _MOST_MOVEMENT * difference


@np.errstate(all="ignore")
def _differs_by_a_factor(narrow: Array, truth: Array, found: Array) -> bool:
    if narrow.itemsize != 2 or narrow.size < _FEWEST_FOR_A_FACTOR:
        return False
    difference = found - truth
    gain = np.nansum(difference * truth) / np.nansum(truth * truth)
    is_most = root_mean_square(difference - gain * truth) <= _MOST_BESIDE_FACTOR * root_mean_square(difference)
    return is_most and bool(abs(gain) > _LEAST_FACTOR_EPS * precision_of(narrow.dtype).eps)


def _outcome(
    pair: SidePair[Side], wide: Sequence[WideRuns], case: Case, score: Score, leaves: Sequence[Compared]
) -> InFloat64:
    arrays, agreeing, suspects = _arrays(pair, wide, case, score, is_moved=False), [], []
    for leaf in leaves:
        assert leaf.numeric
        name, narrow = leaf.output.path, leaf.numeric[:2]
        both = [each[name] for each in arrays.sides if name in each and is_wide(each[name])]
        if [each.shape for each in both] != [each.shape for each in narrow]:
            continue
        if not (arrays.have_same_weights or _differs_by_a_factor(narrow[0], *both)):
            continue
        if (compared := _compared(leaf, *both)).output.ok:
            agreeing.append(name)
        # A side that is far from its own narrow output has taken another path.
        elif all(distance_between(*each) <= FAR for each in zip(narrow, both, strict=True)):
            suspects.append((name, both, compared))
    moved = _arrays(pair, wide, case, score, is_moved=True) if suspects else arrays
    suspects = [each for each in suspects if each[0] in moved.sides[0]]
    with np.errstate(all="ignore"):
        differing = [found for name, both, found in suspects if _is_a_bug(both, [each[name] for each in moved.sides])]
    return InFloat64(agreeing, differing, arrays.have_same_weights)


def in_float64(
    pair: SidePair[Side], case: Case, score: Score, leaves: Sequence[Compared], deadline: Deadline | None = None
) -> InFloat64:
    """Call each side once, and once more if they differ. This raises ``MemoryError`` if their weights do not fit."""
    if not leaves or pair.candidate.runner.runs_graph:
        return InFloat64()
    try:
        with contextlib.ExitStack() as stack:
            one = _wide_runs(pair.reference, pair.options.truth, stack, deadline)
            other = _wide_runs(pair.candidate, None, stack, deadline)
            return _outcome(pair, (one, other), case, score, leaves) if one and other else InFloat64()
    except MemoryError:
        raise
    except Exception:
        logger.debug("the sides do not run in float64", exc_info=True)
        return InFloat64()


def _rests_on_rounding(leaf: Compared, score: Score) -> bool:
    """On a varied case, only an excuse or the error ratio is a reason to look again."""
    if not (leaf.numeric and leaf.numeric[0].size and is_float(leaf.numeric[0].dtype)):
        return False
    if leaf.given.max_error_ratio is not None:
        return leaf.output.path in score.weighings and score.weighings[leaf.output.path].truth is not None
    is_due = score.rules.leeway is None or leaf.output.excused > 0
    return is_due and leaf.numeric[0].itemsize == 2 and leaf.given.are_defaults


def _tolerance_that_passes(leaves: Sequence[Compared], dtype: np.dtype[np.generic]) -> str:
    """No noise excuses an element under a tolerance that the user gave, so an atol may have to stand in for it."""
    rtol = f"rtol={round_up(precision_of(dtype).rtol):.2g}"
    if not any(leaf.output.excused for leaf in leaves):
        return rtol
    advice = advice_for([leaf.need for leaf in leaves if leaf.need], by_cosine=False)
    return advice and f"{rtol}, {advice.removesuffix(' would pass')}"


def confirm_in_float64(pair: SidePair[Side], case: Case, score: Score) -> Iterator[Finding]:
    """Rounding to 16 bits is larger than many bugs, so a pass there is not enough."""
    leaves = [leaf for leaf in score.leaves if _rests_on_rounding(leaf, score)] if pair.weighs_noise else []
    try:
        found = in_float64(pair, case, score, leaves) if leaves and score.ok else InFloat64()
    except MemoryError as error:
        yield Note(f"the sides were not compared in float64 too: {error}")
        return
    if not found.differing:
        return
    first = next(leaf for leaf in leaves if leaf.output.path == found.differing[0].output.path)
    assert first.numeric
    dtype = first.numeric[0].dtype
    cause = f"not rounding: the two compute something else, which {dtype.name} hid"
    if not found.have_same_weights:
        cause = "the sides have other weights, and the output is off by one factor, which their rounding hardly leaves"
    lines = [
        f"{pair.candidate.name.label} differs from {pair.reference.name.label} when both run in float64",
        *diff_lines(diff_of(found.differing, explain=True)),
        labelled("cause", cause),
    ]
    if tolerance := _tolerance_that_passes(score.leaves, dtype):
        instead = " in place of max_error_ratio" * (first.given.max_error_ratio is not None)
        lines.append(labelled("hint", f"if that is meant, as for a cheaper approximation, give {tolerance}{instead}"))
    yield Breach("\n".join(lines))
