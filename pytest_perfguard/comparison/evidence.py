"""Run the reference again, to learn its truth and its noise for each element.

These are all the calls that a difference can cost the reference, in order. They stop once the verdict is settled.

    1 in float64, and 1 more if that gives nothing but zeros
    1 on the same case again
    2 on nudged cases in each of up to 4 rounds, and 2 more in each for a varied case or a change
    up to 8 on the same case again, before a case that the user did not give may fail
"""

import contextlib
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..arrays.cases import Case
from ..arrays.libraries import Array, imported_libraries
from ..arrays.parts import float_bits
from ..arrays.randomness import are_same_state
from ..arrays.runs import Run
from ..arrays.weights import Weights
from ..equivalence.chunks import chunks
from ..equivalence.excuses import Evidence, NoTruth, Obstacle, distance_between, may_be_all_noise
from ..equivalence.judge import Score, judge
from ..equivalence.numeric import Compared
from ..equivalence.tolerance import is_float, is_wide, precision_of, sample, widened
from ..inputs.nudged import nudged, widened_case
from ..log import logger
from ..running.any_side import AnySide
from ..running.blame import SideRaisedError
from ..running.recorded import Movement, RecordedSide
from ..running.side import Side
from ..timing.blocks import Clock
from ..wording import error_line
from .pair import SidePair

__tracebackhide__ = True

_ROUNDS = 4  # A single nudge may leave an element where it was by luck.
# A wide nudge, scaled back, shows only how sensitive the answer is, since rounding and steps do not grow with it.
_FAR_ULPS = 256
_ULPS_OF_A_STABLE_METHOD = 4  # A stable method gives the exact answer for inputs that are off by a few ulp.
_FINE_BITS = 32  # In a narrower float, more than one ulp is a real change.
# A nudge by a few ulp also shows rounding, and steps that lie that near. The user may have put a value on a step on
# purpose, so this is only for varied cases and changes. In 16 bits, one ulp is several roundings in itself.
_NEAR_WEIGHT, _NEAR_WEIGHT_IN_16_BITS = 0.7, 0.35
_FEWEST_REPEATS, _MOST_REPEATS, _REPEATING_SECONDS = 2, 8, 1.0
SAMPLED_VALUES = 8  # A recording knows an output by this many of its values.
_STEADY_EPS = 16  # Sums in another order, as on a GPU, move an output by fewer eps on average.
_SAME_OUTPUT = 0.01  # On another machine, ``post`` may round them otherwise.


def confirmations(clock: Clock) -> Iterator[int]:
    """Say how often to repeat an observation. State that cycles, or a draw from few values, may repeat by chance."""
    deadline = clock.now() + _REPEATING_SECONDS
    for number in range(_MOST_REPEATS):
        if number >= _FEWEST_REPEATS and clock.now() > deadline:
            return
        yield number


@contextlib.contextmanager
def unasked() -> Iterator[None]:
    """The user never asked for these calls, so what the sides warn about is held against nobody."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        yield


def run_in_float64(side: Side, case: Case, on_weight: Callable[[object], None] = lambda _: None) -> Run:
    """``side`` has been widened."""
    with unasked(), contextlib.ExitStack() as stack:
        wide = widened_case(case)
        for library in imported_libraries():
            stack.enter_context(library.in_float64(on_weight))
        return side.run(wide)


def run_of_truth(reference: Side, case: Case, score: Score, weights: Weights | None = None) -> Run | NoTruth:
    """``weights`` gets those that take part."""
    given = score.rules.options.truth
    obstacle: Obstacle = "cannot widen"
    try:
        if (side := reference.widened(given)) is None:
            return NoTruth(obstacle)
        obstacle = "raises"
        with contextlib.closing(side):
            run = run_in_float64(side, case, weights.add) if weights else run_in_float64(side, case)
        if weights:
            weights.add_all((side if given else reference).runner.weights())
    except Exception as error:
        if given is not None and isinstance(error, SideRaisedError) and score.rules.leeway is None:
            raise
        logger.debug("there is no run in float64", exc_info=True)
        return NoTruth(obstacle, error_line(getattr(error, "error", error)))
    return run if given is not None or are_same_state(run.random_end, score.runs[0].random_end) else NoTruth("draws")


def evidence_from(truth: Run | NoTruth | None, score: Score, is_loop: bool = False) -> Evidence:
    is_given = score.rules.options.truth is not None
    if not isinstance(truth, Run):
        return Evidence(no_truth=truth, is_truth_given=is_given and truth is not None)
    try:
        posted = score.as_reference(truth, is_joined=is_given or not is_loop), score.posted[1]
        return Evidence(score.arrays_of(posted), is_truth_given=is_given)
    except Exception as error:
        logger.debug("the run in float64 cannot be compared", exc_info=True)
        return Evidence(no_truth=NoTruth("raises", error_line(error)), is_truth_given=is_given)


def sought_truth(
    reference: Side, case: Case, score: Score, leaves: Sequence[Compared], weights: Weights | None = None
) -> tuple[Run | NoTruth | None, Evidence]:
    """Give None if these outputs have no wider form."""
    arrays, is_given = [leaf.numeric[0] for leaf in leaves if leaf.numeric], score.rules.options.truth is not None
    if not any(is_float(each.dtype) and (is_given or not is_wide(each)) for each in arrays):
        return None, Evidence()
    evidence = evidence_from(run := run_of_truth(reference, case, score, weights), score, reference.is_loop)
    truths = (evidence.truth.get(leaf.output.path) for leaf in leaves)
    if any(truth is not None and not truth.any() for truth in truths):
        # Inputs with few digits may cancel exactly. With all digits in use, only code that skips float64 gives zeros.
        run = run_of_truth(reference, nudged(widened_case(case), 1, seed=0), score)
        evidence = evidence_from(run, score, reference.is_loop)
    return run, evidence


class _Nudge(NamedTuple):
    ulps: int
    weight: float  # The movement counts this many times as noise.
    is_near: bool


_NO_NUDGE = _Nudge(0, 1, is_near=False)


def with_movement(
    evidence: Evidence, score: Score, leaves: Sequence[Compared], posted: object, nudge: _Nudge = _NO_NUDGE
) -> Evidence:
    """Raise the movement of each element of ``leaves`` to its distance from the first run, times the nudge's weight."""
    arrays, movement = score.arrays_of((posted, score.posted[1])), dict(evidence.movement)
    is_varied = score.rules.leeway is not None
    weight, may_overflow = nudge.weight, nudge.is_near and is_varied
    for leaf in leaves:
        assert leaf.numeric
        name, first = leaf.output.path, leaf.numeric[0]
        if name not in arrays or arrays[name].shape != first.shape:
            continue
        if nudge.is_near and not may_be_all_noise(leaf, is_varied):
            continue
        most = movement.setdefault(name, np.zeros(first.shape))
        for _, (largest, before, now) in chunks(most, first, arrays[name]):
            distance = np.abs(widened(now) - widened(before))
            overflow = np.where(np.isfinite(widened(before)) & may_overflow, np.inf, 0)
            np.maximum(largest, np.where(np.isfinite(distance), distance * weight, overflow), out=largest)
    return replace(evidence, movement=movement)


def _nudges(bits: int, has_near: bool, number: int) -> Iterator[_Nudge]:
    """Give those of one round. Each round reaches one ulp further, up to what a stable method may be off by."""
    for sign in (1, -1):
        if bits >= _FINE_BITS:
            yield _Nudge(sign * _FAR_ULPS, _ULPS_OF_A_STABLE_METHOD / _FAR_ULPS, is_near=False)
        if has_near and bits >= _FINE_BITS:
            yield _Nudge(sign * (1 + number), _NEAR_WEIGHT, is_near=True)
        elif has_near:
            yield _Nudge(sign, _NEAR_WEIGHT_IN_16_BITS, is_near=True)


def _again(pair: SidePair[AnySide], case: Case, score: Score) -> tuple[object, set[str]]:
    """Give another run's output, and the names of the outputs that it does not repeat."""
    posted = score.as_reference(pair.reference.run(case))
    return posted, score.not_repeated_in(posted)


def nudged_rounds(
    reference: AnySide, case: Case, score: Score, leaves: Sequence[Compared], evidence: Evidence
) -> Iterator[Evidence]:
    """Give the evidence after each round of nudges."""
    bits = min(float_bits(case), default=None)
    has_near = any(may_be_all_noise(leaf, score.rules.leeway is not None) for leaf in leaves)
    for number in range(_ROUNDS):
        if not (nudges := list(_nudges(bits, has_near, number)) if bits else []):
            return
        for nudge in nudges:
            try:
                with unasked():
                    run = reference.run(nudged(case, nudge.ulps, seed=number, ties_arrays=nudge.is_near))
                    evidence = with_movement(evidence, score, leaves, score.as_reference(run), nudge)
            except Exception:
                logger.debug("the reference refuses a nudged case", exc_info=True)
        yield replace(evidence, is_nudged=True)


def _evidence(pair: SidePair[AnySide], case: Case, score: Score) -> Iterator[Evidence]:
    """Give ever more of it, for as long as the caller asks."""
    assert isinstance(pair.reference, Side)
    leaves = score.in_doubt
    evidence = sought_truth(pair.reference, case, score, leaves)[1]
    yield evidence
    with unasked():
        again, not_repeated = _again(pair, case, score)
        evidence = replace(evidence, has_run_again=True, not_repeated=frozenset(not_repeated))
        evidence = with_movement(evidence, score, leaves, again)
    del again
    yield evidence
    yield from nudged_rounds(pair.reference, case, score, leaves, evidence)


def _recorded_movement(leaf: Compared, movements: Mapping[str, Movement]) -> Array | None:
    """It is found by the output's values, which another ``post`` would change. Among several, the least counts."""
    assert leaf.numeric
    shape, values = leaf.numeric[0].shape, sample(leaf.numeric[0], SAMPLED_VALUES)
    named = [movements[leaf.output.path]] if leaf.output.path in movements else []
    for among in (named, movements.values()):
        alike = [each for each in among if each.distances.shape == shape]
        if alike := [each for each in alike if distance_between(values, each.sample) <= _SAME_OUTPUT]:
            return np.asarray(np.minimum.reduce([each.distances for each in alike]))
    return None


def _not_steady(again: Run, score: Score) -> set[str]:
    """An original with state was further on when it gave the evidence, so there only the last bits may move."""
    posted = score.as_reference(again)
    names, arrays = score.not_repeated_in(posted), score.arrays_of((posted, score.posted[1]))
    for leaf in score.in_doubt:
        assert leaf.numeric
        first, later = leaf.numeric[0], arrays.get(leaf.output.path)
        is_alike = later is not None and later.shape == first.shape and is_float(first.dtype)
        if is_alike and distance_between(first, np.asarray(later)) > _STEADY_EPS * precision_of(first.dtype).eps:
            names.add(leaf.output.path)
    return names


def _recorded_evidence(reference: RecordedSide, score: Score) -> Evidence:
    answer = reference.answer
    truth = reference.as_given(answer.truth) if isinstance(answer.truth, Run) else answer.truth
    with unasked():
        moving = _not_steady(reference.as_given(answer.again), score) if answer.again else ()
        by_name = {each.name: each for each in answer.movements}
        found = {leaf.output.path: _recorded_movement(leaf, by_name) for leaf in score.in_doubt}
    movement = {name: each for name, each in found.items() if each is not None}
    return replace(evidence_from(truth, score), movement=movement, not_repeated=frozenset(moving))


def with_evidence(pair: SidePair[AnySide], case: Case, score: Score) -> Score:
    """Judge again, with as much evidence as it takes."""
    if not (pair.weighs_noise and score.in_doubt):
        return score
    if isinstance(pair.reference, RecordedSide):
        return score.given(_recorded_evidence(pair.reference, score))
    weighed = score
    for evidence in _evidence(pair, case, score):
        weighed = score.given(evidence)
        if weighed.is_settled and (evidence.has_run_again or not weighed.ok):
            break
    return weighed


def judge_unasked(pair: SidePair[AnySide], case: Case, runs: tuple[Run, Run], clock: Clock) -> Score:
    """Judge a call that the user did not ask for. An output that the reference does not repeat is left out.

    The sides have had unequal numbers of calls by now, so those with state, such as a generator, are out of step.
    """
    score = with_evidence(pair, case, judge(*runs, pair.rules))
    for _ in confirmations(clock):
        if score.ok:
            break
        if not_repeated := _again(pair, case, score)[1] - score.rules.left_out:
            score = with_evidence(pair, case, judge(*runs, score.rules.leaving_out(not_repeated)))
    return score
