"""Experiments that put one side's values into the other's run."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from ...arrays.libraries import Array
from ...arrays.tracing import Step
from ...log import logger
from .arranging import arranged_like
from .budget import LimitError
from .matching import CANDIDATE, REFERENCE, Agreement, Pair
from .sketches import distance, sketch_of
from .traces import Enough, Trace

Gap = Callable[[int, Any], float]  # how far this output of one side is from the other's, as a share of the mismatch
_CLOSED = 0.2
_PATIENCE = 200  # steps after a change, within which some value has to agree again
_MANY = 6
_KEPT_BYTES, _KEPT_VALUES = 2**25, 6


class Outcome(NamedTuple):
    """Of a run in which one value was the other side's."""

    recovered: tuple[frozenset[int], frozenset[int]]  # on each side, the later steps that then agree
    gap: float

    @property
    def mends_outputs(self) -> bool:
        return self.gap <= _CLOSED


def _is_multiple(one: Array, other: Array) -> bool:
    if one.shape != other.shape:
        return False
    one, other = (each.astype(np.complex128 if each.dtype.kind == "c" else np.float64) for each in (one, other))
    return distance(*(each / (np.linalg.norm(each) or 1) for each in (one, other))) < 1e-3


def watch_changed(trace: Trace, look: Callable[[int, Step], Array | None]) -> Any:
    """None if the side cannot go on with a changed value."""
    try:
        return trace.watch(look)
    except (LimitError, MemoryError):
        raise
    except Exception:
        logger.debug("a side does not take the other's value", exc_info=True)
        return None


class Trials:
    def __init__(self, agreement: Agreement, gap: Gap) -> None:
        self._agreement, self._traces, self._gap = agreement, agreement.traces, gap
        self._kept: tuple[int, dict[int, Array]] = REFERENCE, {}

    def _value(self, side: int, number: int, soon: Collection[int]) -> Array:
        """One run fetches those that are needed ``soon`` too, if they are small."""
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
        """If these two steps are counterparts whose difference matters, what follows from making them equal.

        That is certain if it mends the outputs or a ``later`` pair that was confirmed. If there is a second fault,
        it has to make some values agree, and the outputs no worse.
        """
        # A value that agrees may have other readers, which must keep it.
        side = REFERENCE if pair[CANDIDATE] in self._agreement.agreeing[CANDIDATE] else CANDIDATE
        trace, giver, threshold = self._traces[side], self._traces[1 - side], self._agreement.threshold
        given = self._value(1 - side, pair[1 - side], [each[1 - side] for each in soon])
        awaited = giver.descendants(pair[1 - side]) - self._agreement.agreeing[1 - side]
        catalogue, changed = (
            giver.catalogue([*awaited, *([later[0][1 - side]] if later else [])]),
            {pair[side]},
        )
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

        output = watch_changed(trace, look)
        if later and mends_later:
            both = (frozenset({*recovered[at], *later[1].recovered[at], later[0][at]} - {pair[at]}) for at in (0, 1))
            return Outcome((next(both), next(both)), later[1].gap if output is None else self._gap(side, output))
        if output is None:
            return None
        outcome = Outcome((frozenset(recovered[0]), frozenset(recovered[1])), self._gap(side, output))
        if later and later[0][side] == pair[side] and outcome.gap > max(later[1].gap, _CLOSED):
            return None  # this step does better with the value that it had before
        computed = len({giver.origin_of(at) for at in recovered[1 - side]} - {giver.origin_of(pair[1 - side])})
        # A factor that the sides apply at different steps makes the values between them agree too.
        is_enough = computed >= (_MANY if is_multiple and outcome.gap > 0.8 else 1)
        return outcome if outcome.mends_outputs or (is_enough and outcome.gap < 1.5 and outcome.gap != 1) else None

    def own_error(self, pair: Pair, inputs: Mapping[int, int]) -> tuple[float, float]:
        """How far apart the pair is: as it runs, and when the candidate's ``inputs`` are exactly their partners."""
        reference, candidate = self._traces
        self._kept = REFERENCE, {}
        given = reference.fetch({pair[REFERENCE], *inputs.values()})
        found = [candidate.fetch([pair[CANDIDATE]])[pair[CANDIDATE]]]

        def look(number: int, step: Step) -> Array | None:
            if number == pair[CANDIDATE]:
                found.append(np.array(step.read()))
                raise Enough
            return arranged_like(given[inputs[number]], step.read()) if number in inputs else None

        watch_changed(candidate, look)
        wanted = given[pair[REFERENCE]]
        apart = [distance(arranged_like(wanted, each), each) if each.size == wanted.size else 1.0 for each in found]
        return apart[0], apart[-1]
