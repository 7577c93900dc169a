"""One verdict from many cases. The first that differs ends a check, and only shares are pooled over all."""

import heapq
import math
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from ..arrays.cases import Case, Several
from ..arrays.copies import copy_inputs
from ..arrays.parts import bytes_in
from ..arrays.runs import Run
from ..equivalence.judge import Rules, Score, judge
from ..equivalence.loose_rules import allowed_misses, share_text
from ..equivalence.tolerance import GivenTolerances
from ..findings import Finding, first_of, has_fault
from ..inputs.given import GivenCase, as_several
from .outputs import OutputComparison, findings_of

__tracebackhide__ = True

MOST_NAMED = 5
_MOST_POINTS = 150
_MOST_STORED, _MOST_STORED_BYTES = 1000, 2**28  # Of the cases that missed, a bundle gets no more.


class Distance(NamedTuple):
    """How far apart the sides are on one case. Larger is further."""

    size: float
    unit: Literal["snr", "cosine", "max_abs"]  # The first two are negated.
    name: Hashable

    @property
    def is_none(self) -> bool:
        return self.size <= {"snr": -math.inf, "cosine": -1, "max_abs": 0}[self.unit]


@dataclass(frozen=True)
class CasesCompared(Finding):
    compared: int
    name: Hashable  # This is the failing case, or else the worst.
    has_failed: bool
    by_share: bool  # True if no single case has failed, but a share of them all.
    missed: int
    first_missed: tuple[Hashable, ...]
    furthest: tuple[Distance, ...]
    max_abs: float | None
    excused: int
    was_bare: type | None = None
    curve: tuple[tuple[int, float], ...] = ()  # Each stretch of cases has the position and the size of its furthest.
    first_differing: int | None = None  # This is a position.
    is_loose: bool = False  # True if a rule lets cases differ.
    is_excerpt: bool = False  # True if the cases are a bundle's, which has only a count of the others.

    @property
    def result_fields(self) -> Mapping[str, object]:
        return {"case": self.name}


class _Curve:
    """Neighbours merge as the cases go on, so that any number of them takes the same room."""

    def __init__(self) -> None:
        self.points: list[tuple[int, float]] = []
        self._width = 1

    def add(self, position: int, size: float) -> None:
        if self.points and self.points[-1][0] // self._width == position // self._width:
            self.points[-1] = max(self.points[-1], (position, size), key=lambda point: point[1])
        else:
            self.points.append((position, size))
        if len(self.points) > _MOST_POINTS:
            earlier, self.points, self._width = self.points, [], 2 * self._width
            for point in earlier:
                self.add(*point)


class _Missed(NamedTuple):
    given: GivenCase
    shares: Mapping[str, tuple[int, int]]  # Each output has missed so many of so many.


class _Worst(NamedTuple):
    rank: tuple[float, float]
    missed: _Missed
    runs: tuple[Run, Run]
    rules: Rules


def _distance(name: Hashable, score: Score) -> Distance:
    for unit in ("snr", "cosine"):
        if found := [value for leaf in score.leaves if (value := getattr(leaf.output, unit)) is not None]:
            return Distance(-min(found), unit, name)
    return Distance(max((leaf.output.max_abs or 0 for leaf in score.leaves), default=0), "max_abs", name)


def _least_share(given: GivenTolerances) -> float:
    return given.min_top1 or given.min_close_share or 1


def holds_alone(score: Score) -> bool:
    """Tell whether a case that has passed so far also reaches its shares by itself."""
    shares = ((leaf.output.share, _least_share(leaf.given)) for leaf in score.leaves if leaf.output.share)
    return all(missed <= allowed_misses(total, least) for (missed, total), least in shares)


class OverCases:
    """``agreed`` counts, for each output, what is known to agree in cases that are not given."""

    def __init__(self, agreed: Mapping[str, int]) -> None:
        self._compared = self._missing_cases = self._excused = self._stored_bytes = 0
        self._max_abs: float | None = None
        self._missed, self._totals = Counter[str](), Counter(agreed)
        self._is_excerpt = any(agreed.values())
        self._rules: dict[str, GivenTolerances] = {}
        self._first_missed: list[Hashable] = []
        self._stored: list[_Missed] = []
        self._worst_by_output: dict[str, _Worst] = {}
        self._furthest: list[Distance] = []
        self._of_furthest: OutputComparison | None = None
        self._remarks: dict[Finding, None] = {}
        self._blind: Score | None = None
        self._is_loose, self._curve = False, _Curve()
        self._first_differing: int | None = None
        self.failing: GivenCase | None = None
        self._by_share: str | None = None

    def add(self, given: GivenCase, score: Score | None, findings: Iterable[Finding]) -> list[Finding]:
        """Give the failure, if this case ends the check. A case has no score if a side raised, say."""
        findings = list(findings)
        self._compared += 1
        if score and score.is_blind:
            self._blind = score
        elif score:
            self._count(given, score, findings)
        if self._first_differing is None and (has_fault(findings) or self._missing_cases):
            self._first_differing = self._compared - 1
        if has_fault(findings):
            self.failing = given
            return [*findings, self._summary(given.name)]
        self._remarks.update((each, None) for each in findings if not isinstance(each, OutputComparison))
        return []

    def _count(self, given: GivenCase, score: Score, findings: list[Finding]) -> None:
        distance, outputs = _distance(given.name, score), [leaf.output for leaf in score.leaves]
        self._curve.add(self._compared - 1, distance.size)
        self._excused += sum(output.excused for output in outputs)
        sizes = [self._max_abs, *(output.max_abs for output in outputs)]
        self._max_abs = max((size for size in sizes if size is not None), default=None)
        if not self._furthest or distance.size > self._furthest[0].size:
            comparison = first_of(OutputComparison, findings)
            self._of_furthest = comparison and replace(comparison, score=None, case=Case((), {}))
        self._furthest = heapq.nlargest(MOST_NAMED, [*self._furthest, distance], key=lambda each: each.size)
        shares = {output.path: output.share for output in outputs if output.share}
        self._is_loose |= bool(shares) or distance.unit != "max_abs"
        self._rules.update((leaf.output.path, leaf.given) for leaf in score.leaves if leaf.output.share)
        for name, (missed, total) in shares.items():
            self._missed[name] += missed
            self._totals[name] += total
        if any(missed for missed, _ in shares.values()):
            self._note_miss(_Missed(given, shares), score, distance)

    def _note_miss(self, missed: _Missed, score: Score, distance: Distance) -> None:
        self._missing_cases += 1
        self._first_missed += [missed.given.name] * (len(self._first_missed) < MOST_NAMED)
        ranks = {name: (number / total, distance.size) for name, (number, total) in missed.shares.items() if number}
        worst_so_far = {name: worst.rank for name, worst in self._worst_by_output.items()}
        worse = [name for name, rank in ranks.items() if rank > worst_so_far.get(name, (0, -math.inf))]
        self._stored_bytes += bytes_in(missed.given.case)
        has_room = len(self._stored) < _MOST_STORED and self._stored_bytes <= _MOST_STORED_BYTES
        if has_room or worse:  # A generator may go on to change what it has given.
            missed = missed._replace(given=missed.given._replace(case=copy_inputs(missed.given.case)))
        self._stored += [missed] * has_room
        self._worst_by_output.update((name, _Worst(ranks[name], missed, score.runs, score.rules)) for name in worse)

    def _summary(self, name: Hashable) -> CasesCompared:
        return CasesCompared(
            self._compared,
            name,
            has_failed=self.failing is not None,
            by_share=self._by_share is not None,
            missed=self._missing_cases,
            first_missed=tuple(self._first_missed),
            furthest=tuple(self._furthest),
            max_abs=self._max_abs,
            excused=self._excused,
            was_bare=self.failing and self.failing.was_bare,
            curve=tuple(self._curve.points),
            first_differing=self._first_differing,
            is_loose=self._is_loose,
            is_excerpt=self._is_excerpt,
        )

    def _failure_of_shares(self, names: list[str]) -> list[Finding]:
        """The worst case misses the share by itself too, and stands for all."""
        _, missed, runs, rules = self._worst_by_output[names[0]]
        self.failing, self._by_share = missed.given, names[0]
        score, leaves = judge(*runs, replace(rules, pools_shares=False)), []
        for leaf in score.leaves:
            if (name := leaf.output.path) in self._rules:
                text = f"over all cases, {share_text(self._missed[name], self._totals[name], self._rules[name])}"
                allowed = leaf.output.allowed if name in names else leaf.output.size
                leaf = leaf._replace(output=replace(leaf.output, tolerance=text, allowed=allowed), need=None)
            leaves.append(leaf)
        findings = findings_of(
            replace(score, leaves=tuple(leaves)), missed.given.case, sum(run.seconds for run in runs)
        )
        return [*findings, self._summary(missed.given.name)]

    def end(self) -> list[Finding]:
        """Give the findings about all cases, none of which has failed by itself."""
        if self._blind and not self._furthest:
            self._blind.refuse_if_blind()
        allowed = {name: allowed_misses(self._totals[name], _least_share(own)) for name, own in self._rules.items()}
        if names := [name for name in allowed if self._missed[name] > allowed[name]]:
            return self._failure_of_shares(names)
        if (worst := self._of_furthest) and worst.diff is not None:
            worst = replace(worst, diff=replace(worst.diff, max_abs=self._max_abs))
        return [
            *filter(None, [worst]),
            *self._remarks,
            self._summary(self._furthest[0].name if self._furthest else None),
        ]

    def to_replay(self) -> Several:
        """Give the failing case, and for a share the others that missed, with a count of what agreed beside them."""
        assert self.failing
        if self._by_share is None:
            return as_several([self.failing])
        worst = self._worst_by_output[self._by_share].missed
        kept = [worst, *(each for each in self._stored if each is not worst)]
        agreed = {}
        for name, total in self._totals.items():
            missed, seen = (sum(each.shares.get(name, (0, 0))[at] for each in kept) for at in (0, 1))
            # If some that missed had no room, the rest shrinks in step, and so the share stays.
            agreed[name] = max(0, (total * missed // self._missed[name] if self._missed[name] else total) - seen)
        return as_several((each.given for each in kept), agreed)
