"""Turn the experiments into one place, a range, or error that builds up, claiming no more than they have shown."""

import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from ...arrays.libraries import Array
from ...findings import Finding, SideName
from .buildup import Added, contributions
from .findings import Between, BuildsUp, Contribution, ErrorByLayer, Excerpt, LayerError, Located, Spot, Where
from .matching import CANDIDATE, REFERENCE, Agreement
from .search import Confirmed, Search
from .sketches import arranged_like, comparable, rounding_of, sketch_distance
from .traces import Trace

Sides = tuple[SideName, SideName]
_LEAST_PER_CHANNEL = 4  # Fewer elements would fit almost any scale and shift.
_FIT_ROUNDINGS = 10  # A fit by channel may be off by this many times the rounding.
_FLOAT32_BYTES = 4  # A narrower type than this suggests quantisation.
_MOST_NAMED = 3
_MANY_PLACES = 8  # Beside a confirmed place, error builds up only if this many places add some.
_GRADUAL = 0.3  # A step that adds a larger relative error is a fault of its own.
_LEAST_REACHED = 0.01  # A last step, such as an argmax, may magnify the error that has built up by this much.
_UNCONFIRMED_ULPS = 0.25  # Without a confirmed place, rounding may be the cause, so even this little error is listed.


def _unit(trace: Trace, number: int) -> object:
    """Return what counts as one place: a module, and outside any module a node or a line."""
    place = trace.values[number].place
    return (place.module, place.kind) if place.module else place.node or place.source or place.operation


def _common_module(trace: Trace, steps: Sequence[int]) -> str | None:
    paths = [(trace.values[number].place.module or "").split(".") for number in steps]
    shared = itertools.takewhile(lambda names: len(set(names)) == 1, zip(*paths, strict=False))
    return ".".join(names[0] for names in shared) or None


def _follows_by_channel(before: Array, after: Array, with_factor: bool, tolerance: float) -> bool:
    """Tell whether ``after`` is ``before`` plus one number for each channel, and perhaps times another."""
    if before.size != after.size:
        return False
    before = comparable(before)
    after = comparable(arranged_like(after, before))
    for axis in (axis for axis, length in enumerate(before.shape) if 1 < length <= before.size / _LEAST_PER_CHANNEL):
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
    return reference.spot_of(max(origins)) if origins else None


class _Naming:
    def __init__(self, sides: Sides, found: Confirmed) -> None:
        self._sides, self._found, self._agreement = sides, found, found.agreement
        self._reference, self._candidate = found.agreement.traces
        self._own, self._other = found.region(REFERENCE), found.region(CANDIDATE)
        self._in_candidate = self._candidate.spot_of(*self._other) if self._other else None
        self._tolerance = max(found.agreement.threshold, _FIT_ROUNDINGS * found.agreement.matching.rounding)

    def _located(self, steps: Sequence[int]) -> Located:
        before = (number for number in self._agreement.agreeing[REFERENCE] if number < steps[-1])
        agreeing = sum(self._reference.values[number].is_computed for number in before)
        spot = self._reference.spot_of(*steps)
        return Located(self._sides, spot, self._in_candidate, agreeing, self._found.outcome.mends_outputs)

    def _whole_values(self, number: int) -> tuple[Array, Array]:
        """Fetch this value of the reference, and the last one that the candidate computes."""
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
        others = self._candidate.telling(self._other)
        if self._found.is_narrowest:
            modules = {_unit(self._candidate, number) for number in others}
            for number in neighbours:
                if reference.values[number].place.module and {_unit(reference, number)} == modules:
                    return self._located([number])
            may_be_bias = len(others) == 1 and origin in neighbours and reference.values[origin].place.takes_bias
            if may_be_bias and _follows_by_channel(*self._whole_values(origin), False, self._tolerance):
                return self._located([origin])
        after, until = (
            reference.spot_of(each) if each in neighbours and each is not None else None for each in (origin, reader)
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
        """Tell whether one side lost sight of an input, as when it passes through numpy."""
        for side, region in enumerate((self._own, self._other)):
            trace, other = self._agreement.traces[side], self._agreement.traces[1 - side]
            has_input = any(trace.values[at].varies for at in self._found.inputs(side))
            other_has = any(other.values[at].varies for at in self._found.inputs(1 - side))
            if any(trace.values[at].is_given for at in region) and not has_input and (other_has or side == REFERENCE):
                return True
        return False

    def where(self) -> Where:
        if not self._own:
            return self._extra_steps()
        reference, steps = self._reference, self._reference.telling(self._own)
        until, after = reference.spot_of(*steps[-1:]), _last_agreeing(self._agreement, self._own)
        if not self._found.is_narrowest or self._reads_from_elsewhere():
            return Between(self._sides, after, until, self._in_candidate)
        is_left_out = not self._other and not any(reference.values[number].place.module for number in steps)
        if is_left_out or len({_unit(reference, number) for number in steps}) == 1:
            return self._located(steps)
        within = _common_module(reference, steps)
        if self._other and self._is_before_the_scaling(steps):
            return self._located(steps[:-1])
        if len(self._candidate.telling(self._other)) != 1:
            return Between(self._sides, after, until, self._in_candidate, within=within)
        within = within if until.place.module else until.name
        return Between(self._sides, after, until, self._in_candidate, reference.spot_of(*steps[:1]), within=within)


def confirmed_place(sides: Sides, found: Confirmed) -> Where:
    return _Naming(sides, found).where()


def _reaches_the_mismatch(search: Search) -> bool:
    """Each step's rounding is always there to be listed, but explains nothing if the values stay close to the end."""
    return max(search.matching.counterparts.values(), default=0) >= _LEAST_REACHED * search.mismatch


def _narrows(found: Confirmed) -> bool:
    """Tell whether one side computes in a narrower type here, as after quantisation."""
    widths = []
    for side, trace in enumerate(found.agreement.traces):
        values = (trace.values[number] for number in (*found.region(side), *found.inputs(side)))
        widths.append(min((each.dtype.itemsize for each in values if each.varies), default=8))
    return min(widths) < min(max(widths), _FLOAT32_BYTES)


def _builds_up(adding: list[Contribution], found: Confirmed | None) -> bool:
    if len(adding) < 2:
        return False
    if found and _narrows(found):
        return True
    kinds = {(each.spot.place.kind, each.spot.place.operation) for each in adding}
    is_everywhere = found is None or (len(kinds) > 1 and len(adding) >= _MANY_PLACES)
    return is_everywhere and adding[0].error <= _GRADUAL


def _error_by_layer(search: Search, place: Confirmed | None) -> list[Finding]:
    reference, distances = search.matching.traces[REFERENCE], {}
    if place:  # Its two values may be too far apart to have found each other.
        one, other = (trace.values[at].sketch for trace, at in zip(search.matching.traces, place.pair, strict=True))
        distances[reference.origin_of(place.pair[REFERENCE])] = min(sketch_distance(one, other), 1.0)
    start = min(distances, default=len(reference.values))
    distances = {number: apart for (number, _), apart in search.matching.counterparts.items()} | distances
    errors = (LayerError(reference.spot_of(at).name, distances[at], at >= start) for at in sorted(distances))
    return [ErrorByLayer(tuple(errors))] if len(distances) > 1 else []


def outcome_of(
    sides: Sides, search: Search, place: Where | None, errors: Mapping[int, Added], excerpt: Excerpt | None
) -> list[Finding]:
    """``errors`` holds what each of the reference's steps adds by itself, as far as that was measured."""
    found, reference = search.confirmed, search.matching.traces[REFERENCE]
    ulp = max(map(rounding_of, {value.dtype for value in reference.values}))
    adding = contributions(reference, errors, search.matching.rounding if found else _UNCONFIRMED_ULPS * ulp)
    if _builds_up(adding, found) and _reaches_the_mismatch(search):
        builds_up = BuildsUp(sides, tuple(adding[:_MOST_NAMED]), len(adding), follows_a_place=False)
        return [builds_up, *_error_by_layer(search, None)]
    if not (found and place):
        return _error_by_layer(search, None)
    findings: list[Finding] = [place]
    if isinstance(place, Located) and (others := [each for each in adding if each.spot.name != place.spot.name]):
        findings.append(BuildsUp(sides, tuple(others[:_MOST_NAMED]), len(others), follows_a_place=True))
    return [*findings, *filter(None, [excerpt]), *_error_by_layer(search, found)]
