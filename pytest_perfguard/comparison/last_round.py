"""The last round: a candidate must follow its input, and not return an answer that was left from before."""

from dataclasses import dataclass

from ..arrays.cases import Case
from ..arrays.runs import Run
from ..equivalence.judge import judge
from ..equivalence.staleness import has_stale_output
from ..errors import PerfguardError
from ..findings import Finding, SideName
from ..inputs.moved import Move, MovedCase, moved
from ..log import logger
from ..running.side import AnySide
from ..running.side_findings import SideRaisedError
from ..timing.blocks import Clock
from ..wording import error_line
from .evidence import confirmations, unasked, with_evidence
from .later_calls import FirstAnswers
from .outputs import findings_of
from .pair import SidePair

__tracebackhide__ = True

_CACHE_MISS = 10  # A call on a new input counts as a miss if it takes this many times as long as a repeated one.


@dataclass(frozen=True)
class StaleAnswer(Finding):
    side: SideName
    move: Move
    shares_memory: bool


@dataclass(frozen=True)
class SameMemory(Finding):
    """Both sides returned the same memory, and no other input showed which of them wrote it."""


@dataclass(frozen=True)
class MovedInputsRefused(Finding):
    error: str


@dataclass(frozen=True)
class DisagreesOnMovedInputs(Finding):
    """The last round broke the rule, but not through stale elements alone."""

    move: Move


@dataclass(frozen=True)
class StayedPut(Finding):
    """The candidate's whole answer stayed the same to the bit, which the check's rule allows."""

    side: SideName


@dataclass(frozen=True)
class TimedOnCache(Finding):
    side: SideName
    uncached_seconds: float


def _candidate_first(pair: SidePair[AnySide], case: Case) -> tuple[Run, Run]:
    """In this order, a buffer that both sides use still holds the answer to the earlier input."""
    candidate = pair.candidate.run(case)
    return pair.reference.run(case), candidate


def _is_stale(pair: SidePair[AnySide], before: tuple[Run, Run], after: tuple[Run, Run]) -> bool:
    """Look at the outputs as they were returned, since ``post`` may spread one stale element or hide a move."""
    try:
        return has_stale_output(judge(*before, pair.rules.plain()), judge(*after, pair.rules.plain()))
    except PerfguardError:
        logger.debug("the outputs cannot be compared without post= or check=", exc_info=True)
        return False


def _confirm(pair: SidePair[AnySide], case: Case, changed: MovedCase, shares: bool, clock: Clock) -> list[Finding]:
    """Go from the given case to the moved one several times, since a random side may stay put by chance."""
    for _ in confirmations(clock):
        pair.run(case)  # A candidate may be one call behind its input.
        before, after = pair.run(case), _candidate_first(pair, changed.case)
        first = with_evidence(pair, case, judge(*before, pair.rules))
        score = with_evidence(pair, changed.case, judge(*after, pair.rules))
        if score.ok or not first.ok:
            return []
        if not (FirstAnswers(first).only_reference_moved(score) or _is_stale(pair, before, after)):
            return [DisagreesOnMovedInputs(changed.move)]
    return [*findings_of(score, changed.case), StaleAnswer(pair.candidate.name, changed.move, shares)]


def _cache(candidate: AnySide, changed: MovedCase, first_miss: float, timed: float | None) -> list[Finding]:
    if timed is None or first_miss < _CACHE_MISS * timed or (further := moved(changed.case)) is None:
        return []
    second_miss, hit = (candidate.run(further.case, keep=False).seconds for _ in range(2))
    miss = min(first_miss, second_miss)
    return [TimedOnCache(candidate.name, miss)] if miss > _CACHE_MISS * max(hit, timed) else []


def last_round(
    pair: SidePair[AnySide], case: Case, first: FirstAnswers, shares_memory: bool, timed: float | None, clock: Clock
) -> list[Finding]:
    """``timed`` is the time of one call of a candidate that passed a limit on speed.

    The user never chose the moved case, so what the sides raise on it fails nothing.
    """
    unproven: list[Finding] = [SameMemory()] if shares_memory else []
    try:
        with unasked():
            if (changed := moved(case)) is None:
                return unproven
            runs = _candidate_first(pair, changed.case)
            score, seconds = judge(*runs, pair.rules), runs[1].seconds
            stayed_put: list[Finding] = [StayedPut(pair.candidate.name)] if first.only_reference_moved(score) else []
            if first.has_same_reference(score):
                return [*unproven, *stayed_put]
            agree = with_evidence(pair, changed.case, score).ok
            del runs, score  # They may be large.
            if not agree:
                return _confirm(pair, case, changed, shares_memory, clock)
            return stayed_put or _cache(pair.candidate, changed, seconds, timed)
    except Exception as error:
        logger.debug("the last round could not be made", exc_info=True)
        return [*unproven, MovedInputsRefused(error_line(error.error if isinstance(error, SideRaisedError) else error))]
