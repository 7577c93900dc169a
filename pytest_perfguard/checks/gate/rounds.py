"""A process is fast or slow by the luck of its memory layout, so pairs of processes vote."""

import math

from ...findings import Finding, Line, Note
from ...results import labelled
from .findings import SeveralProcesses, TimedTogether
from .timing import Round

_LEAD = 2  # One pair can be lucky, so one side of the limit must win by two.
_MOST_ROUNDS, _OVERTIME = 7, 3  # After so many rounds, or so many times the budget, a lead of one decides.
_LUCK = 1.1  # Under a tighter limit, one lucky process could hide a regression.


def _misses_limit(each: Round) -> bool:
    return each.timing.limit is not None and each.timing.ratio < each.timing.limit


class Rounds:
    """Each is one timing, in a pair of processes of its own."""

    def __init__(self, budget: float) -> None:
        self._budget = budget
        self._rounds: list[Round] = []
        self._starved: list[Round] = []  # These were not measurable, and have no vote.

    def __len__(self) -> int:
        return len(self._rounds) + len(self._starved)

    def add(self, latest: Round) -> None:
        (self._rounds if latest.speedup.paired.is_measurable else self._starved).append(latest)

    @property
    def _is_starved(self) -> bool:
        return len(self._starved) >= len(self._rounds) + _LEAD

    @property
    def _lead_of_misses(self) -> int:
        return sum(1 if _misses_limit(each) else -1 for each in self._rounds)

    def _shows_no_change(self) -> bool:
        """To hide a regression, luck would have to be as large as it, and cancel it almost exactly."""
        (first,) = self._rounds
        if (limit := first.timing.limit) is None:
            return True
        is_near = abs(math.log(first.timing.ratio)) <= abs(math.log(limit)) / 2
        return is_near and limit <= 1 / _LUCK and first.shared_a_core and not first.speedup.fault

    @property
    def are_settled(self) -> bool:
        if self._is_starved or not self._rounds:
            return self._is_starved
        if len(self._rounds) == 1:
            return self._shows_no_change()
        spent = sum(each.timing.elapsed for each in self._rounds)
        is_over = len(self._rounds) >= _MOST_ROUNDS or spent > _OVERTIME * self._budget
        return abs(self._lead_of_misses) >= (1 if is_over else _LEAD)

    @property
    def verdict(self) -> Round:
        """The middle one of the majority, and of its decided ones if there are any."""
        if self._is_starved:
            return self._starved[-1]
        majority = [each for each in self._rounds if _misses_limit(each) == (self._lead_of_misses > 0)]
        chosen = [each for each in majority if each.speedup.is_decided] or majority
        return sorted(chosen, key=lambda each: each.timing.ratio)[len(chosen) // 2]

    def findings(self) -> list[Finding]:
        verdict, speedups = self.verdict, tuple(each.timing.ratio for each in self._rounds)
        if self._is_starved:
            return [verdict.speedup]
        findings = [verdict.speedup, SeveralProcesses(speedups, all(each.shared_a_core for each in self._rounds))]
        if verdict.was_together:
            findings.append(TimedTogether())
        elif verdict.could_be_together and not verdict.speedup.is_decided:
            advice = "--perfguard-together decides slow calls sooner, if the two revisions can run at the same time"
            findings += [Line(labelled("hint", advice)), Note(advice)]
        return findings
