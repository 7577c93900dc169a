"""Experiments that put one side's values into the other's run."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from ...arrays.libraries import Array
from ...arrays.tracing import Step
from .matching import CANDIDATE, REFERENCE, Agreement, Pair
from .sketches import arranged_like, distance, sketch_of
from .watching import Enough

ShareLeft = Callable[[int, Any], float]  # It gives the share of the mismatch that is left with this output of a side.
_MENDED = 0.2  # The outputs count as mended if no more than this share of the mismatch is left.
_HARDLY_BETTER, _WORSE = 0.8, 1.5  # Above these shares, a change has hardly helped, or has done harm.
_PATIENCE = 200  # Within this many steps after a change, some value has to agree again.
_MANY_RECOVERED = 6  # A factor that the sides apply at different steps makes fewer values than this agree.
_PARALLEL = 1e-3  # Two values whose directions are this near are multiples of each other.
_KEPT_BYTES, _KEPT_VALUES = 2**25, 6  # One run fetches up to this much for the coming trials, which saves runs.


class Outcome(NamedTuple):
    """The outcome of a run in which one value was the other side's."""

    recovered: tuple[frozenset[int], frozenset[int]]  # These later steps of each side then agree.
    share_left: float

    @property
    def mends_outputs(self) -> bool:
        return self.share_left <= _MENDED


def _is_multiple(one: Array, other: Array) -> bool:
    if one.shape != other.shape:
        return False
    one, other = (each.astype(np.complex128 if each.dtype.kind == "c" else np.float64) for each in (one, other))
    return distance(*(each / (np.linalg.norm(each) or 1) for each in (one, other))) < _PARALLEL


class Trials:
    def __init__(self, agreement: Agreement, share_left: ShareLeft) -> None:
        self._agreement, self._traces, self._share_left = agreement, agreement.traces, share_left
        self._kept: tuple[int, dict[int, Array]] = REFERENCE, {}

    def _value(self, side: int, number: int, soon: Collection[int]) -> Array:
        """Fetch one value. The same run fetches those that are needed ``soon``, if they are small."""
        if self._kept[0] != side or number not in self._kept[1]:
            trace, wanted, self._kept = self._traces[side], [number], (side, {})
            room = _KEPT_BYTES - trace.size_of(number)
            for other in dict.fromkeys(soon):
                if other != number and len(wanted) < _KEPT_VALUES and trace.size_of(other) <= room:
                    wanted.append(other)
                    room -= trace.size_of(other)
            self._kept = side, trace.fetch(wanted)
        return self._kept[1][number]

    def exchange(self, pair: Pair, later: tuple[Pair, Outcome] | None, soon: Collection[Pair]) -> Outcome | None:
        """Make these two steps equal, and return the outcome if they are counterparts whose difference matters.

        That is certain if the change mends the outputs or a ``later`` pair that was confirmed. If there is a second
        fault, the change has to make some values agree, and the outputs no worse.
        """
        # A value that agrees may have other readers, which must keep it.
        side = REFERENCE if pair[CANDIDATE] in self._agreement.agreeing[CANDIDATE] else CANDIDATE
        trace, giver, threshold = self._traces[side], self._traces[1 - side], self._agreement.threshold
        given = self._value(1 - side, pair[1 - side], [each[1 - side] for each in soon])
        awaited = giver.descendants(pair[1 - side]) - self._agreement.agreeing[1 - side]
        catalogue = giver.catalogue([*awaited, *([later[0][1 - side]] if later else [])])
        changed = {pair[side]}
        recovered: tuple[set[int], set[int]] = set(), set()
        is_multiple = mends_later = False

        def look(number: int, step: Step) -> Array | None:
            nonlocal is_multiple, mends_later
            if number == pair[side]:
                replacement = arranged_like(given, step.read())
                is_multiple = _is_multiple(replacement, step.read())
                return replacement
            if changed.isdisjoint(step.sources):
                return None
            changed.add(number)
            sketch = sketch_of(step.read())
            found = catalogue.within(sketch, threshold)
            if later and number == later[0][side] and later[0][1 - side] in found:
                mends_later = True
                if later[1].mends_outputs:
                    raise Enough
            if found and sketch.kind != "constant":
                recovered[side].add(number)
                recovered[1 - side].update(found)
            elif not (recovered[side] or mends_later) and (
                len(changed) > _PATIENCE or (later and number >= later[0][side])
            ):
                raise Enough
            return None

        output = trace.watch_changed(look)
        if later and mends_later:
            both = (frozenset({*recovered[at], *later[1].recovered[at], later[0][at]} - {pair[at]}) for at in (0, 1))
            return Outcome(
                (next(both), next(both)), later[1].share_left if output is None else self._share_left(side, output)
            )
        if output is None:
            return None
        outcome = Outcome((frozenset(recovered[0]), frozenset(recovered[1])), self._share_left(side, output))
        if later and later[0][side] == pair[side] and outcome.share_left > max(later[1].share_left, _MENDED):
            return None  # This step does better with the value that it had before.
        computed = len({giver.origin_of(at) for at in recovered[1 - side]} - {giver.origin_of(pair[1 - side])})
        is_enough = computed >= (_MANY_RECOVERED if is_multiple and outcome.share_left > _HARDLY_BETTER else 1)
        return (
            outcome
            if outcome.mends_outputs or (is_enough and outcome.share_left < _WORSE and outcome.share_left != 1)
            else None
        )

    def own_error(self, pair: Pair, inputs: Mapping[int, int]) -> tuple[float, float]:
        """Return the pair's distance as it runs, and when the candidate's ``inputs`` are exactly their partners."""
        reference, candidate = self._traces
        self._kept = REFERENCE, {}
        given = reference.fetch({pair[REFERENCE], *inputs.values()})
        found = [candidate.fetch([pair[CANDIDATE]])[pair[CANDIDATE]]]

        def look(number: int, step: Step) -> Array | None:
            if number == pair[CANDIDATE]:
                found.append(np.array(step.read()))
                raise Enough
            return arranged_like(given[inputs[number]], step.read()) if number in inputs else None

        candidate.watch_changed(look)
        wanted = given[pair[REFERENCE]]
        apart = [distance(arranged_like(wanted, each), each) if each.size == wanted.size else 1.0 for each in found]
        return apart[0], apart[-1]
