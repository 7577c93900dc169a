"""Pair the values of two sides by how near they are, and tell which of them lie on the way to the mismatch."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from ...arrays.nested import leaves
from ...equivalence.tolerance import is_float
from .sketches import Catalogue, Sketch, rounding_of, sketch_of
from .traces import Trace

NEAR = 0.5  # Unrelated values are about 1.4 apart.
_IDENTICAL = 1e-12  # Two sketches of one array differ by less than this.
_ROUNDING_ULPS, _LEAST_ROUNDING = 4, 1e-15  # Rounding alone may put two values this far apart.
REFERENCE, CANDIDATE = 0, 1
Pair = tuple[int, int]  # These are a step of the reference and a step of the candidate.


class Partner(NamedTuple):
    number: int | None
    distance: float


def output_steps(trace: Trace) -> list[int]:
    """Find the steps that gave the outputs. This goes by value, since an output may have gone through numpy."""
    arrays = (leaf for leaf in leaves(trace.output) if isinstance(leaf, np.ndarray | np.generic))
    catalogue = trace.catalogue()
    sketches = (sketch_of(np.asarray(each)) for each in arrays if each.size and each.dtype.kind not in "OSUTMm")
    return [max(found) for each in sketches if (found := catalogue.within(each, _IDENTICAL))] or [len(trace.values) - 1]


class Matching:
    def __init__(self, reference: Trace, candidate: Trace) -> None:
        self.traces = reference, candidate
        self._catalogues = [trace.catalogue() for trace in self.traces]
        self.partners = [
            [Partner(*catalogue.nearest(value.sketch)) for value in trace.values]
            for trace, catalogue in zip(self.traces, self._catalogues[::-1], strict=True)
        ]
        self.outputs = [output_steps(trace) for trace in self.traces]
        self.counterparts = self._mutual(
            self.partners[REFERENCE].__getitem__, self.partners[CANDIDATE].__getitem__, after=-1
        )
        dtypes = {value.dtype for trace in self.traces for value in trace.values if value.is_computed}
        self.rounding = _ROUNDING_ULPS * max(map(rounding_of, dtypes), default=0.0) or _LEAST_ROUNDING

    def counterparts_among(self, sketches: Mapping[int, Sketch], after: int) -> dict[Pair, float]:
        """Pair the reference's steps after ``after`` with these sketches of the candidate's."""
        reference = self.traces[REFERENCE]
        catalogue = Catalogue(sketches, reference.budget)
        return self._mutual(
            lambda number: Partner(*catalogue.nearest(reference.values[number].sketch)),
            lambda other: Partner(*self._catalogues[REFERENCE].nearest(sketches[other])),
            after,
        )

    def _mutual(
        self, in_candidate: Callable[[int], Partner], in_reference: Callable[[int], Partner], after: int
    ) -> dict[Pair, float]:
        """Pair the computed floats on the way to an output, where two are each other's nearest."""
        reference, pairs = self.traces[REFERENCE], {}
        for number in sorted(reference.ancestors(self.outputs[REFERENCE], lambda number: number > after)):
            value = reference.values[number]
            if not (value.is_computed and value.varies and is_float(value.dtype)):
                continue
            other, distance = in_candidate(number)
            if other is not None and distance <= NEAR:
                back = in_reference(other).number
                if back is not None and reference.origin_of(back) == number:
                    pairs[number, other] = distance
        return pairs


class Agreement:
    """Which values agree, at one threshold.

    A value without a partner, such as a fused one, matters only if what comes of it does not agree either.
    """

    def __init__(self, matching: Matching, threshold: float) -> None:
        self.matching, self.traces, self.threshold = matching, matching.traces, threshold
        self.agreeing = [self._agreeing(side) for side in (REFERENCE, CANDIDATE)]
        self.suspects = [self.region(side, matching.outputs[side]) for side in (REFERENCE, CANDIDATE)]

    def _agreeing(self, side: int) -> set[int]:
        """Zeros equal any other zeros, so a constant counts only if no varying float went into it."""
        agreeing, varying = set[int](), set[int]()
        for number, (value, partner) in enumerate(
            zip(self.traces[side].values, self.matching.partners[side], strict=True)
        ):
            if (value.varies and is_float(value.dtype)) or not varying.isdisjoint(value.sources):
                varying.add(number)
            if partner.distance <= self.threshold and not (value.sketch.kind == "constant" and number in varying):
                agreeing.add(number)
        return agreeing

    def region(self, side: int, numbers: Iterable[int]) -> set[int]:
        """Return the steps from the last values that agree up to these."""
        return self.traces[side].ancestors(numbers, lambda number: number not in self.agreeing[side])

    def frontier(self, side: int, region: Collection[int]) -> list[int]:
        """Return the steps outside the region that it reads."""
        return sorted(
            {source for number in region for source in self.traces[side].values[number].sources} - set(region)
        )

    def vouched_for(self, side: int, also_agreeing: Collection[int], never: int) -> set[int]:
        """Return the values without a partner that went whole into one that agrees, as a mask does."""
        trace, found = self.traces[side], set()
        pending = [at for at in (*self.agreeing[side], *also_agreeing) if trace.values[at].varies]
        while pending:
            value = trace.values[pending.pop()]
            for source in value.sources:
                is_whole = len(value.sources) > 1 or math.prod(value.shape) >= math.prod(trace.values[source].shape)
                if is_whole and source != never and source not in found and source not in self.agreeing[side]:
                    found.add(source)
                    pending.append(source)
        return found
