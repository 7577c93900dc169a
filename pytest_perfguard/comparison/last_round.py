"""The last round: a candidate must follow its input, and not return an answer that was left from before."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..arrays.cases import Case
from ..equivalence.staleness import is_wholly_stale, stale_outputs
from ..equivalence.tolerance import GivenTolerances
from ..errors import PerfguardError
from ..findings import Finding, SideName, has_fault
from ..inputs.moved import Move, MovedInputs, moved
from ..log import logger
from ..running.pair import SidePair
from ..running.runtime import Runtime
from ..running.side import AnySide
from ..running.side_findings import SideRaisedError
from ..wording import error_line
from .every_call import FirstAnswers, confirmations
from .outputs import judge_given_outputs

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


class LastRound:
    """``timed_seconds`` is the time of one call of a candidate that passed a limit on speed."""

    def __init__(
        self,
        pair: SidePair[AnySide],
        case: Case,
        runtime: Runtime,
        shares_memory: bool,
        timed_seconds: float | None,
    ) -> None:
        self._pair, self._case, self._runtime = pair, case, replace(runtime, rerun=False)
        self._shares_memory, self._timed_seconds = shares_memory, timed_seconds

    def findings(self, first: FirstAnswers) -> list[Finding]:
        """The user never chose these inputs, so what the sides raise or warn about them fails nothing."""
        unproven: list[Finding] = [SameMemory()] if self._shares_memory else []
        try:
            with warnings.catch_warnings(), np.errstate(all="ignore"):
                warnings.simplefilter("ignore")
                if (changed := moved(self._case)) is None:
                    return unproven
                outputs = self._candidate_first(changed.case)
                seconds = self._pair.candidate.last_call_seconds
                stayed_put = [StayedPut(self._pair.candidate.name)] if first.only_reference_moved(outputs) else []
                if first.is_first_answer(outputs):
                    return [*unproven, *stayed_put]
                is_wrong = has_fault(self._judge(outputs, changed.case))
                del outputs  # They may be large.
                if is_wrong:
                    return self._stale_answer(changed)
                return [*stayed_put] or self._cache(changed, seconds)
        except Exception as error:
            logger.debug("the last round could not be made", exc_info=True)
            return [
                *unproven,
                MovedInputsRefused(error_line(error.error if isinstance(error, SideRaisedError) else error)),
            ]

    def _candidate_first(self, case: Case) -> tuple[Any, Any]:
        """In this order, a buffer that both sides use still holds the answer to the earlier input."""
        candidate = self._pair.candidate.output(case)
        return self._pair.reshape(self._pair.reference.output(case), candidate), candidate

    def _judge(self, outputs: tuple[Any, Any], case: Case) -> list[Finding]:
        return judge_given_outputs(self._pair, outputs, case, self._runtime)

    def _stale_answer(self, changed: MovedInputs) -> list[Finding]:
        """Go from the given inputs to the moved ones several times, since a random side may stay put by chance."""
        findings: list[Finding] = []
        for _ in confirmations(self._runtime.clock):
            self._pair.run(self._case)  # A candidate may be one call behind its input.
            before = self._pair.run(self._case)
            if has_fault(self._judge(before, self._case)):
                return []
            after = self._candidate_first(changed.case)
            if not has_fault(findings := self._judge(after, changed.case)):
                return []
            if not self._is_stale(before, after):
                return [DisagreesOnMovedInputs(changed.move)]
        return [*findings, StaleAnswer(self._pair.candidate.name, changed.move, self._shares_memory)]

    def _is_stale(self, before: tuple[Any, Any], after: tuple[Any, Any]) -> bool:
        """Look at the outputs as they were returned, since ``post`` may spread one stale element or hide a move."""
        pair, options = self._pair, self._pair.options
        if is_wholly_stale(
            *((pair.without_left_out(one), pair.without_left_out(other)) for one, other in (before, after))
        ):
            return True
        is_own_rule = options.post or callable(options.check)
        given = GivenTolerances(left_out=pair.left_out) if is_own_rule else pair.tolerances
        try:
            stale = list(stale_outputs(before, after, given))
        except PerfguardError:
            logger.debug("the outputs cannot be compared without post= or check=", exc_info=True)
            return False
        # The moved inputs may be outside the candidate's domain. Its answer is then wrong all over, and the same as
        # before only here and there.
        return any(output.rest_agrees for output in stale)

    def _cache(self, changed: MovedInputs, first_miss: float) -> list[Finding]:
        candidate, timed = self._pair.candidate, self._timed_seconds
        if timed is None or first_miss < _CACHE_MISS * timed or (further := moved(changed.case)) is None:
            return []
        seconds = []
        for _ in range(2):
            candidate.output(further.case, keep=False)
            seconds.append(candidate.last_call_seconds)
        miss = min(first_miss, seconds[0])
        return [TimedOnCache(candidate.name, miss)] if miss > _CACHE_MISS * max(seconds[1], timed) else []
