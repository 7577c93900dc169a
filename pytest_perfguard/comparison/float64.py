"""Run both sides in float64. Rounding goes away there, and a bug stays."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..arrays.cases import Case
from ..arrays.libraries import Array
from ..arrays.randomness import are_same_state
from ..arrays.weights import Weights
from ..equivalence.accuracy import root_mean_square
from ..equivalence.api import diff_of
from ..equivalence.excuses import FAR, distance_between
from ..equivalence.judge import Score
from ..equivalence.leaves import Compared, compare_leaves
from ..equivalence.tolerance import GivenTolerances, is_float, is_wide, precision_of, tolerance_for
from ..findings import Breach, Finding, Note
from ..inputs.nudged import nudged, widened_case
from ..log import logger
from ..results import diff_lines, labelled
from ..running.side import Side
from .evidence import run_in_float64
from .pair import SidePair

__tracebackhide__ = True

_TINY_NUDGE = 2**32  # So many ulp of float64 are about a millionth, which float32 takes in and 16 bits do not.
_MOST_UNFOLLOWED = 0.3  # A candidate follows a nudge if it misses the truth's change by at most this share.
# A bug's difference moves about as much as the inputs do. One that comes from rounding moves hundreds of times as much.
_MOST_MOVEMENT = 64 * _TINY_NUDGE * 2.0**-52
_AS_FLOAT32 = GivenTolerances(as_float32=True)
Arrays = tuple[dict[str, Array], dict[str, Array]]  # Each side has its outputs by name.


class InFloat64(NamedTuple):
    """An output that is in neither of these has shown nothing."""

    agreeing: Sequence[str] = ()
    differing: Sequence[Compared] = ()


def _arrays(pair: SidePair[Side], wide: Sequence[Side], case: Case, score: Score) -> Arrays:
    """Give none if the sides have rounded their weights otherwise, as when one folds them, or drawn other numbers."""
    weights, runs = (Weights(), Weights()), []
    for side, own in zip(wide, weights, strict=True):
        runs.append(run_in_float64(side, case, own.add))
    for side, own in zip((wide[0] if pair.options.truth else pair.reference, pair.candidate), weights, strict=True):
        for weight in side.runner.weights():
            own.add(weight)
    if not (weights[0].are_same_as(weights[1]) and are_same_state(*(run.random_end for run in runs))):
        return {}, {}
    posted = score.rules.post(score.rules.outputs(runs[0], runs[1], is_joined=not wide[0].is_loop))
    return score.arrays_of(posted, 0), score.arrays_of(posted, 1)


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


def _outcome(
    pair: SidePair[Side], wide: Sequence[Side], case: Case, score: Score, leaves: Sequence[Compared]
) -> InFloat64:
    arrays, agreeing, suspects = _arrays(pair, wide, case, score), [], []
    for leaf in leaves:
        assert leaf.numeric
        name, narrow = leaf.output.path, leaf.numeric[:2]
        both = [each[name] for each in arrays if name in each and is_wide(each[name])]
        if [each.shape for each in both] != [each.shape for each in narrow]:
            continue
        if (compared := _compared(leaf, *both)).output.ok:
            agreeing.append(name)
        # A side that is far from its own narrow output has taken another path.
        elif all(distance_between(*each) <= FAR for each in zip(narrow, both, strict=True)):
            suspects.append((name, both, compared))
    moved = _arrays(pair, wide, nudged(widened_case(case), _TINY_NUDGE, seed=0), score) if suspects else arrays
    with np.errstate(all="ignore"):
        differing = [found for name, both, found in suspects if _is_a_bug(both, [each[name] for each in moved])]
    return InFloat64(agreeing, differing)


def in_float64(pair: SidePair[Side], case: Case, score: Score, leaves: Sequence[Compared]) -> InFloat64:
    """Call each side once, and once more if they differ. This raises ``MemoryError`` if their weights do not fit."""
    if not leaves or pair.candidate.runner.runs_graph:
        return InFloat64()
    try:
        with contextlib.ExitStack() as stack:
            widened = pair.reference.widened(pair.options.truth), pair.candidate.widened()
            wide = [stack.enter_context(contextlib.closing(side)) for side in widened if side]
            return _outcome(pair, wide, case, score, leaves) if all(widened) else InFloat64()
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


def confirm_in_float64(pair: SidePair[Side], case: Case, score: Score) -> Iterator[Finding]:
    """Rounding to 16 bits is larger than many bugs, so a pass there is not enough."""
    leaves = [leaf for leaf in score.leaves if _rests_on_rounding(leaf, score)] if pair.weighs_noise else []
    try:
        differing = in_float64(pair, case, score, leaves).differing if leaves and score.ok else ()
    except MemoryError as error:
        yield Note(f"the sides were not compared in float64 too: {error}")
        return
    if not differing:
        return
    first = next(leaf for leaf in leaves if leaf.output.path == differing[0].output.path)
    assert first.numeric
    rtol = precision_of(first.numeric[0].dtype).rtol
    instead = " in place of max_error_ratio" * (first.given.max_error_ratio is not None)
    lines = [
        f"{pair.candidate.name.label} differs from {pair.reference.name.label} when both run in float64",
        *diff_lines(diff_of(differing, explain=True)),
        labelled("cause", f"not rounding: the two compute something else, which {first.numeric[0].dtype.name} hid"),
        labelled("hint", f"if that is meant, as for a cheaper approximation, give rtol={rtol:.2g}{instead}"),
    ]
    yield Breach("\n".join(lines))
