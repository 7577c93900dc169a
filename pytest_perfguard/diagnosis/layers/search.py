"""Narrow a mismatch down to the earliest pair of steps for which experiments show that it begins there."""

import itertools
import math
from collections.abc import Collection, Iterator
from typing import NamedTuple

from ...equivalence.tolerance import is_float
from .matching import CANDIDATE, NEAR, REFERENCE, Agreement, Matching, Pair
from .traces import Value
from .trials import Outcome, ShareLeft, Trials

_FIRST_STEPS = 60  # Pairs are made of only this many of each side's first suspects, as their number is quadratic.
_NEAR_PAIRS = 4  # This many pairs of counterparts are tried before any others.
_MOST_TRIALS = 60  # Each trial runs a side once.
_UNLIKELY = 2  # A pair ranks this many steps deeper if its values are not near, and again if they are incomparable.
_INCOMPARABLE = 9.0  # This stands in for the distance of such values, and is larger than any real one.
_SAME_DIGITS = 6  # Distances that agree to this many digits are of the same two values.
_LEAST_MISMATCH = 3  # A mismatch below this many times the rounding cannot be told from it.
_FIRST_SHARE, _LOOSEST = 0.1, 0.02  # At first, values agree within this share of the mismatch, up to this distance.
_TIGHTENING = 20  # Each further round divides that threshold by this.
_OWN_SHARE, _JUMP = 0.5, 4  # On exact inputs, a new error keeps this share, and is this many times the inherited one.


class Confirmed(NamedTuple):
    agreement: Agreement
    pair: Pair
    outcome: Outcome
    is_narrowest: bool = False  # Every earlier pair was tried, and the error is not inherited.

    def region(self, side: int) -> list[int]:
        """Return this side's steps at the place. There are none if only the other side takes a step here."""
        agreement, last = self.agreement, self.pair[side]
        vouched = agreement.vouched_for(side, self.outcome.recovered[side], never=last)
        agreeing = agreement.agreeing[side]
        return sorted(agreement.traces[side].ancestors([last], lambda at: at not in vouched and at not in agreeing))

    def inputs(self, side: int) -> list[int]:
        region = self.region(side)
        return self.agreement.frontier(side, region) if region else [self.pair[side]]


def _depths(agreement: Agreement, side: int, region: Collection[int]) -> dict[int, int]:
    """Give the region's first steps, and what they read, the length of the longest chain in the region up to each."""
    values, depths = agreement.traces[side].values, dict[int, int]()
    for number in sorted(region):
        depths[number] = 1 + max((depths.get(source, 0) for source in values[number].sources), default=0)

    def kind_of(number: int) -> tuple[bool, bool]:
        """Masks and indices have long chains of their own, and a function may move many weights about."""
        return is_float(values[number].dtype), values[number].is_computed

    by_kind = itertools.groupby(sorted(depths, key=lambda at: (kind_of(at), depths[at])), kind_of)
    first = {number: depths[number] for _, numbers in by_kind for number in itertools.islice(numbers, _FIRST_STEPS)}
    return {**{number: 0 for number in agreement.frontier(side, first) if number not in depths}, **first}


def _could_stand_in(one: Value, other: Value, depths: tuple[int, int]) -> bool:
    if is_float(one.dtype) != is_float(other.dtype) or not any(depths) or (other.is_given and depths[CANDIDATE]):
        return False
    if math.prod(one.shape) == math.prod(other.shape):
        return True
    # A wrong padding or stride changes the shape at once.
    are_first = all(depth in (1, 2) for depth in depths) and one.is_computed and other.is_computed
    return are_first and len(one.shape) == len(other.shape) > 1


def _pairs(agreement: Agreement, regions: tuple[set[int], set[int]], lone: Pair) -> Iterator[Pair]:
    """Yield the likeliest first: values that are near each other, then any that could stand in for each other.

    A side whose region is empty offers its ``lone`` step.
    """
    reference, candidate = agreement.traces
    near = (pair for pair in agreement.matching.counterparts if pair[0] in regions[0] and pair[1] in regions[1])
    yield from itertools.islice(near, _NEAR_PAIRS)
    depths = [_depths(agreement, side, regions[side]) or {lone[side]: 0} for side in (REFERENCE, CANDIDATE)]
    catalogue = candidate.catalogue(depths[CANDIDATE])
    ranked: dict[object, tuple[int, float, Pair]] = {}
    for one in sorted(depths[REFERENCE]):
        distances = dict(zip(*catalogue.distances(reference.values[one].sketch), strict=True))
        for other in sorted(depths[CANDIDATE]):
            depth, apart = (
                (depths[REFERENCE][one], depths[CANDIDATE][other]),
                float(distances.get(other, _INCOMPARABLE)),
            )
            if apart > agreement.threshold and _could_stand_in(reference.values[one], candidate.values[other], depth):
                # Views of the same two values need one trial, unless they order them differently.
                key = reference.origin_of(one), candidate.origin_of(other), round(apart, _SAME_DIGITS)
                rank = sum(depth) + _UNLIKELY * ((apart > NEAR) + (other not in distances))
                ranked.setdefault(key, (rank, apart, (one, other)))
    yield from (pair for _, _, pair in sorted(ranked.values()))


class Search:
    def __init__(self, matching: Matching, share_left: ShareLeft) -> None:
        self.matching, self._share_left = matching, share_left
        self.agreement: Agreement | None = None  # This and ``confirmed`` say how far the search got.
        self.confirmed: Confirmed | None = None
        self.mismatch = math.inf

    def _narrow(self, agreement: Agreement, trials: Trials) -> bool:
        """Confirm ever earlier pairs. Return whether every pair was tried."""
        tried, regions = set[Pair](), (agreement.suspects[REFERENCE], agreement.suspects[CANDIDATE])
        while True:
            best = self.confirmed
            lone = best.pair if best else (self.matching.outputs[0][0], self.matching.outputs[1][0])
            pending = list(dict.fromkeys(pair for pair in _pairs(agreement, regions, lone) if pair not in tried))
            for position, pair in enumerate(pending):
                if len(tried) >= _MOST_TRIALS:
                    return False
                tried.add(pair)
                later = (best.pair, best.outcome) if best else None
                if outcome := trials.exchange(pair, later, pending[position:]):
                    self.confirmed = Confirmed(agreement, pair, outcome)
                    regions = set(self.confirmed.region(REFERENCE)), set(self.confirmed.region(CANDIDATE))
                    break
            else:
                return True

    def _is_new_error(self, found: Confirmed, trials: Trials) -> bool:
        """Tell a new error from a smaller one from before, which this step only magnifies."""
        agreement, inputs, inherited = found.agreement, {}, 0.0
        for number in found.inputs(CANDIDATE):
            partner, value = self.matching.partners[CANDIDATE][number], agreement.traces[CANDIDATE].values[number]
            if number in agreement.agreeing[CANDIDATE] and value.varies and partner.number is not None:
                inputs[number], inherited = partner.number, max(inherited, partner.distance)
        as_run, on_equal_inputs = trials.own_error(found.pair, inputs)
        return on_equal_inputs >= max(_OWN_SHARE * as_run, _JUMP * inherited)

    def run(self, mismatch: float) -> None:
        """``mismatch`` is the distance of the outputs. Values count as agreeing at ever smaller shares of it."""
        self.mismatch = mismatch
        threshold, rounding = min(_FIRST_SHARE * mismatch, _LOOSEST), self.matching.rounding
        if mismatch < _LEAST_MISMATCH * rounding:
            return
        while True:
            threshold = max(threshold, rounding)
            self.agreement, self.confirmed = Agreement(self.matching, threshold), None
            trials = Trials(self.agreement, self._share_left)
            is_complete = self._narrow(self.agreement, trials)
            if found := self.confirmed:
                if self._is_new_error(found, trials):
                    self.confirmed = found._replace(is_narrowest=is_complete)
                    return
                self.confirmed = None
            elif all(self.agreement.suspects) and not self._inherits_much(self.agreement):
                return
            if threshold == rounding:
                return
            threshold /= _TIGHTENING

    def _inherits_much(self, agreement: Agreement) -> bool:
        frontier = agreement.frontier(REFERENCE, agreement.suspects[REFERENCE])
        tighter = agreement.threshold / _TIGHTENING
        return any(self.matching.partners[REFERENCE][at].distance > tighter for at in frontier)
