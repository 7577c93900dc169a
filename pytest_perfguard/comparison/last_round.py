"""The last round: a candidate must follow its input, and not return an answer that was left from before."""

from ..arrays.cases import Case
from ..arrays.fingerprints import fingerprint
from ..arrays.runs import Run
from ..equivalence.judge import Score, judge
from ..equivalence.numeric import Compared
from ..equivalence.scan import are_same
from ..errors import PerfguardError
from ..findings import Cause, Finding, Hint, Note
from ..inputs.moved import MovedCase, moved
from ..log import logger
from ..running.any_side import AnySide
from ..running.blame import SideRaisedError
from ..timing.blocks import Clock
from ..wording import duration, error_line
from .evidence import confirmations, unasked, with_evidence
from .later_calls import FirstAnswers
from .outputs import findings_of
from .pair import SidePair

__tracebackhide__ = True

_CACHE_MISS = 10  # A call on a new input counts as a miss if it takes this many times as long as a repeated one.


_SAME_MEMORY = Note("both sides returned the same memory, and no other input could show which one wrote it")
_FOR_A_DOMAIN = Hint(
    "if an argument may only hold certain values, such as a grid, give it to both sides through a closure"
)


def _only_reference_moved(before: tuple[object, object], after: tuple[object, object]) -> bool:
    """Each pair holds the reference's value and the candidate's."""
    return fingerprint(before[1]) == fingerprint(after[1]) and fingerprint(before[0]) != fingerprint(after[0])


def _leaf_is_stale(before: Compared, after: Compared) -> bool:
    if before.numeric is None or after.numeric is None or before.numeric[0].shape != after.numeric[0].shape:
        return _only_reference_moved(before.pair[1:3], after.pair[1:3])
    stale = are_same(before.values_of(1), after.values_of(1)) & ~are_same(before.values_of(0), after.values_of(0))
    # The moved inputs may be outside the candidate's domain. Its answer is then wrong all over, and the same as
    # before only here and there.
    return after.agreeing_in(stale).output.ok and not after.agreeing_in(~stale).output.ok


def _has_stale_output(before: Score, after: Score) -> bool:
    """True if an output misses its tolerance through the elements at which only the reference moved, and no others."""
    earlier = {leaf.output.path: leaf for leaf in before.leaves}
    failing = (leaf for leaf in after.leaves if not leaf.output.ok and leaf.output.path in earlier)
    return any(_leaf_is_stale(earlier[leaf.output.path], leaf) for leaf in failing)


def _not_ruled_out(why: str) -> Note:
    return Note(f"a stale answer is not ruled out, since {why}")


def _candidate_first(pair: SidePair[AnySide], case: Case) -> tuple[Run, Run]:
    """In this order, a buffer that both sides use still holds the answer to the earlier input."""
    candidate = pair.candidate.run(case)
    return pair.reference.run(case), candidate


def _is_stale(pair: SidePair[AnySide], before: tuple[Run, Run], after: tuple[Run, Run]) -> bool:
    """Look at the outputs as they were returned, since ``post`` may spread one stale element or hide a move."""
    try:
        return _has_stale_output(judge(*before, pair.rules.plain()), judge(*after, pair.rules.plain()))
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
            return [_not_ruled_out(f"the sides disagree on {changed.words}")]
    advice = "look for a result that is kept by shape, or for a buffer that was bound or filled beforehand"
    if shares:
        advice = "both sides return the same buffer, so look for elements that it never writes"
    cause = Cause(
        f"the given inputs agree, and these are the outputs for {changed.words}: the {pair.candidate.name.role} kept "
        f"its earlier answer to the bit where the other side's moved; {advice}"
    )
    return [*findings_of(score, changed.case), cause, _FOR_A_DOMAIN]


def _cache(candidate: AnySide, changed: MovedCase, first_miss: float, timed: float | None) -> list[Finding]:
    if timed is None or first_miss < _CACHE_MISS * timed or (further := moved(changed.case)) is None:
        return []
    second_miss, hit = (candidate.run(further.case, keep=False).seconds for _ in range(2))
    miss = min(first_miss, second_miss)
    note = Note(f"the {candidate.name.role} was timed on its cache: on a new input it took {duration(miss)}")
    return [note] if miss > _CACHE_MISS * max(hit, timed) else []


def last_round(
    pair: SidePair[AnySide], case: Case, first: FirstAnswers, shares_memory: bool, timed: float | None, clock: Clock
) -> list[Finding]:
    """``timed`` is the time of one call of a candidate that passed a limit on speed.

    The user never chose the moved case, so what the sides raise on it fails nothing.
    """
    unproven: list[Finding] = [_SAME_MEMORY] if shares_memory else []
    try:
        with unasked():
            if (changed := moved(case)) is None:
                return unproven
            runs = _candidate_first(pair, changed.case)
            score, seconds = judge(*runs, pair.rules), runs[1].seconds
            same = "gave the same answer to the bit on slightly other inputs, and the check's rule allows that"
            stayed_put: list[Finding] = (
                [_not_ruled_out(f"the {pair.candidate.name.role} {same}")] if first.only_reference_moved(score) else []
            )
            if first.has_same_reference(score):
                return [*unproven, *stayed_put]
            agree = with_evidence(pair, changed.case, score).ok
            del runs, score  # They may be large.
            if not agree:
                return _confirm(pair, case, changed, shares_memory, clock)
            return stayed_put or _cache(pair.candidate, changed, seconds, timed)
    except Exception as error:
        logger.debug("the last round could not be made", exc_info=True)
        raised = error.error if isinstance(error, SideRaisedError) else error
        return [*unproven, _not_ruled_out(f"slightly other inputs gave {error_line(raised)}")]
