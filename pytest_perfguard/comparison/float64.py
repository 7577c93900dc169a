"""Rounding to 16 bits hides small bugs, so a pass that rests on the reference's rounding is confirmed in float64."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ..arrays.cases import Case
from ..arrays.libraries import Array
from ..equivalence.accuracy import root_mean_square
from ..equivalence.api import diff_of
from ..equivalence.judge import Score
from ..equivalence.leaves import Compared, compare_leaves, compare_values
from ..equivalence.tolerance import EXACT, GivenTolerances, is_wide, precision_of, tolerance_at
from ..findings import Breach, Finding, SideName
from ..inputs.nudged import nudged, widened_case
from ..log import logger
from ..results import Diff, diff_lines, labelled
from ..running.side import Side
from .evidence import run_in_float64, truth_of
from .pair import SidePair

__tracebackhide__ = True

_TINY_NUDGE = 2**32  # So many ulp of float64 are about a millionth, which float32 takes in and 16 bits do not.
_MOST_UNFOLLOWED = 0.3  # A candidate follows a nudge if it misses the truth's change by at most this share.
# Rounding goes away in float64, and a bug stays. Weights that were rounded beforehand leave a little of it.
_MOST_LEFT_OF_EXCUSED = 0.25


def _in_float64(judged: Compared, truth: Array, found: Array) -> Compared | None:
    """Give the comparison of the candidate's float64 output with the truth, if it fails."""
    assert judged.numeric
    is_by_ratio = judged.given.max_error_ratio is not None
    single = precision_of(np.dtype(np.float32))
    tolerance = tolerance_at(single, truth, GivenTolerances()) if is_by_ratio else judged.numeric[2]
    leaf = compare_leaves(
        judged.output.path, truth, found, GivenTolerances(tolerance.rtol, float(np.max(tolerance.atol)))
    )
    if not leaf.numeric or leaf.output.outside <= (0 if is_by_ratio else _MOST_LEFT_OF_EXCUSED * judged.output.excused):
        return None
    return leaf._replace(output=replace(leaf.output, tolerance=str(tolerance)), need=None)


def _differences(
    pair: SidePair[Side], wide: Side, case: Case, score: Score, truths: Sequence[tuple[Compared, Array]]
) -> Iterator[Compared]:
    def candidate_on(given: Case) -> dict[str, Array]:
        posted = score.rules.posted(1, run_in_float64(wide, given).output, score.outputs[0])
        leaves = compare_values(score.posted[0], posted, EXACT)
        return {leaf.output.path: leaf.numeric[1] for leaf in leaves if leaf.numeric and is_wide(leaf.numeric[1])}

    found, differing = candidate_on(case), []
    for judged, truth in truths:
        if (name := judged.output.path) in found and (leaf := _in_float64(judged, truth, found[name])):
            differing.append((name, truth, leaf))
    if not differing:
        return
    # A candidate that does not take in a tiny change rounds inside, or reads raw memory.
    moved = nudged(widened_case(case), _TINY_NUDGE, seed=0)
    found_moved, truth_moved = candidate_on(moved), truth_of(pair, moved, score).truth
    for name, truth, leaf in differing:
        wanted = truth_moved[name] - truth
        if root_mean_square(found_moved[name] - found[name] - wanted) <= _MOST_UNFOLLOWED * root_mean_square(wanted):
            yield leaf


def _rests_on_rounding(leaf: Compared, candidate: Side) -> bool:
    """A model may have weights of its own that were rounded on purpose, so only max_error_ratio asks it."""
    assert leaf.numeric
    is_excused = leaf.output.excused and leaf.given.are_defaults and leaf.numeric[0].itemsize <= 2
    return leaf.given.max_error_ratio is not None or bool(is_excused and not candidate.runner.is_a_model)


def compare_in_float64(pair: SidePair[Side], case: Case, score: Score) -> list[Finding]:
    """Call the candidate once. Only if it differs is each side called once more."""
    if not (score.weighings and score.ok) or pair.candidate.runner.runs_graph:
        return []
    weighed = (
        (leaf, score.weighings[leaf.output.path].truth) for leaf in score.leaves if leaf.output.path in score.weighings
    )
    truths = [
        (leaf, truth)
        for leaf, truth in weighed
        if truth is not None and is_wide(truth) and _rests_on_rounding(leaf, pair.candidate)
    ]
    try:
        if not truths or (wide := pair.candidate.widened()) is None:
            return []
        with contextlib.closing(wide):
            differing = list(_differences(pair, wide, case, score, truths))
    except Exception:
        logger.debug("the candidate does not take float64", exc_info=True)
        return []
    return [_breach(pair.candidate.name, diff_of(differing, explain=True))] if differing else []


def _breach(candidate: SideName, diff: Diff) -> Breach:
    hint = "if it rounds weights on purpose, as when it folds them, have it return its own dtype for float64 inputs"
    lines = [
        f"{candidate.label} differs from the truth when it runs in float64 too",
        *diff_lines(diff),
        labelled("cause", "not rounding, which only hid it: the two compute something else"),
        labelled("hint", hint),
    ]
    return Breach("\n".join(lines))
