"""From steps to the place that a user knows, claiming no more than the experiments have shown."""

import bisect
import itertools
import math
from collections.abc import Sequence

import numpy as np

from ...arrays.libraries import Array
from ...findings import SideName
from .arranging import arranged_like
from .findings import Between, Located, Spot, Where
from .matching import CANDIDATE, REFERENCE, Agreement
from .search import Confirmed
from .sketches import comparable
from .traces import Trace

Sides = tuple[SideName, SideName]


def _telling(trace: Trace, steps: Sequence[int]) -> list[int]:
    """Views and constants say little about a place, where there are other steps."""
    return [number for number in steps if trace.values[number].is_computed] or list(steps)


def spot_of(trace: Trace, steps: Sequence[int]) -> Spot:
    steps = _telling(trace, steps)
    first, last = trace.values[steps[0]].place, trace.values[steps[-1]].place
    if last.module or last.node or not last.source:
        return Spot(last, first)
    visits = trace.visits.get(last, [])
    is_repeated = len(visits) > 1 and not trace.values[steps[-1]].is_given
    return Spot(last, first, bisect.bisect(visits, steps[-1]) if is_repeated else None)


def _unit(trace: Trace, number: int) -> object:
    """What counts as one place: a module, and outside any a node or a line."""
    place = trace.values[number].place
    return (place.module, place.kind) if place.module else place.node or place.source or place.operation


def _common_module(trace: Trace, steps: Sequence[int]) -> str | None:
    paths = [(trace.values[number].place.module or "").split(".") for number in steps]
    shared = itertools.takewhile(lambda names: len(set(names)) == 1, zip(*paths, strict=False))
    return ".".join(names[0] for names in shared) or None


def _follows_by_channel(before: Array, after: Array, with_factor: bool, tolerance: float) -> bool:
    """Whether ``after`` is ``before`` plus one number for each channel, and perhaps times another."""
    if before.size != after.size:
        return False
    before = comparable(before)
    after = comparable(arranged_like(after, before))
    for axis in (axis for axis, length in enumerate(before.shape) if 1 < length <= before.size / 4):
        x, y = (np.moveaxis(each, axis, 0).reshape(before.shape[axis], -1) for each in (before, after))
        x, y = (each - each.mean(axis=1, keepdims=True) for each in (x, y))
        factor = (x * y).sum(axis=1) / np.maximum((x * x).sum(axis=1), 1e-300) if with_factor else np.ones(len(x))
        if np.linalg.norm(y - factor[:, None] * x) <= tolerance * np.linalg.norm(after):
            return True
    return False


def _last_agreeing(agreement: Agreement, region: Sequence[int]) -> Spot | None:
    reference = agreement.traces[REFERENCE]
    read = (at for at in agreement.frontier(REFERENCE, region) if at in agreement.agreeing[REFERENCE])
    origins = [origin for at in read if not reference.values[origin := reference.origin_of(at)].is_given]
    return spot_of(reference, [max(origins)]) if origins else None


class _Naming:
    def __init__(self, sides: Sides, found: Confirmed) -> None:
        self._sides, self._found, self._agreement = sides, found, found.agreement
        self._reference, self._candidate = found.agreement.traces
        self._own, self._other = found.region(REFERENCE), found.region(CANDIDATE)
        self._in_candidate = spot_of(self._candidate, self._other) if self._other else None
        self._tolerance = max(found.agreement.threshold, 10 * found.agreement.matching.rounding)

    def _located(self, steps: Sequence[int]) -> Located:
        before = (number for number in self._agreement.agreeing[REFERENCE] if number < steps[-1])
        agreeing = sum(self._reference.values[number].is_computed for number in before)
        spot = spot_of(self._reference, steps)
        return Located(self._sides, spot, self._in_candidate, agreeing, self._found.outcome.mends_outputs)

    def _whole_values(self, number: int) -> tuple[Array, Array]:
        """This one of the reference's, and the last that the candidate computes."""
        last = self._candidate.origin_of(self._found.pair[CANDIDATE])
        return self._reference.fetch([number])[number], self._candidate.fetch([last])[last]

    def _extra_steps(self) -> Where:
        """The candidate takes steps that the reference does not. They may end one module or begin the next."""
        reference, at = self._reference, self._found.pair[REFERENCE]
        origin = reference.origin_of(at)
        readers = [number for number in sorted(reference.descendants(at)) if reference.values[number].is_computed]
        reader = next((number for number in readers if number in self._agreement.suspects[REFERENCE]), None)
        neighbours = [
            number for number in (origin, reader) if number is not None and not reference.values[number].is_given
        ]
        others = _telling(self._candidate, self._other)
        if self._found.is_narrowest:
            modules = {self._candidate.values[number].place[1:3] for number in others}
            for number in neighbours:
                if reference.values[number].place.module and {reference.values[number].place[1:3]} == modules:
                    return self._located([number])
            may_be_bias = len(others) == 1 and origin in neighbours and reference.values[origin].place.takes_bias
            if may_be_bias and _follows_by_channel(*self._whole_values(origin), False, self._tolerance):
                return self._located([origin])
        after, until = (
            spot_of(reference, [each]) if each in neighbours and each is not None else None for each in (origin, reader)
        )
        within = _common_module(reference, neighbours) if len(neighbours) == 2 else None
        return Between(self._sides, after, until, self._in_candidate, is_extra=True, within=within)

    def _is_before_the_scaling(self, steps: Sequence[int]) -> bool:
        """Of a layer and a batch norm that are fused, only the layer can do more than scale and shift channels."""
        first, last = steps[-2:]
        if len({_unit(self._reference, number) for number in steps[:-1]}) > 1:
            return False
        if math.prod(self._reference.values[first].shape) != math.prod(self._reference.values[last].shape):
            return False
        before, in_candidate = self._whole_values(first)
        scales = _follows_by_channel(before, self._reference.fetch([last])[last], True, self._tolerance)
        return scales and not _follows_by_channel(before, in_candidate, True, self._tolerance)

    def _reads_from_elsewhere(self) -> bool:
        """Whether one side lost sight of an input, as when it passes through numpy."""
        for side, region in enumerate((self._own, self._other)):
            trace, other = self._agreement.traces[side], self._agreement.traces[1 - side]
            has_input = any(trace.values[at].sketch.kind == "values" for at in self._found.inputs(side))
            other_has = any(other.values[at].sketch.kind == "values" for at in self._found.inputs(1 - side))
            if any(trace.values[at].is_given for at in region) and not has_input and (other_has or side == REFERENCE):
                return True
        return False

    def where(self) -> Where:
        if not self._own:
            return self._extra_steps()
        reference, steps = self._reference, _telling(self._reference, self._own)
        until, after = spot_of(reference, steps[-1:]), _last_agreeing(self._agreement, self._own)
        if not self._found.is_narrowest or self._reads_from_elsewhere():
            return Between(self._sides, after, until, self._in_candidate)
        is_left_out = not self._other and not any(reference.values[number].place.module for number in steps)
        if is_left_out or len({_unit(reference, number) for number in steps}) == 1:
            return self._located(steps)
        within = _common_module(reference, steps)
        if self._other and self._is_before_the_scaling(steps):
            return self._located(steps[:-1])
        if len(_telling(self._candidate, self._other)) != 1:
            return Between(self._sides, after, until, self._in_candidate, within=within)
        within = within if until.place.module else until.name
        return Between(self._sides, after, until, self._in_candidate, spot_of(reference, steps[:1]), within=within)


def confirmed_place(sides: Sides, found: Confirmed) -> Where:
    return _Naming(sides, found).where()


def unconfirmed_place(sides: Sides, agreement: Agreement) -> Between | None:
    """The last value that agrees and the first that does not, if that says more than the mismatch did."""
    reference, suspects = agreement.traces[REFERENCE], agreement.suspects[REFERENCE]
    first = next((number for number, _ in agreement.matching.counterparts if number in suspects), None)
    after = _last_agreeing(agreement, sorted(suspects if first is None else agreement.region(REFERENCE, [first])))
    until = None if first is None else spot_of(reference, [first])
    return Between(sides, after, until) if after or until else None
