"""Changes are outputs: name them, pair them, and subtract what was there before. docs/changes.md has the rules."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..arrays.cases import name_of
from ..arrays.changes import PREFIX, Change, WithChanges, changes_in, without_changes
from ..arrays.fingerprints import checksum
from ..arrays.libraries import Array
from ..arrays.overlaps import has_plain_memory
from ..arrays.runs import Run
from .align import Changed, Pair, align
from .tolerance import is_float, precision_of, typical_magnitude, widened

_MOSTLY = 0.9  # An array in which fewer elements stay near what they were has been overwritten, and not updated.
_ULPS = 2  # Each side rounds the sum of the old value and its update.


def with_changes(reference: Run, candidate: Run, names: Sequence[str]) -> tuple[Any, Any]:
    """Give what is judged of each run. ``names`` are those of the positional arguments."""
    runs = reference, candidate
    if not (reference.changes or candidate.changes):
        return reference.output, candidate.output
    unwatched, buffers = {*reference.unwatched, *candidate.unwatched}, reference.buffers & candidate.buffers
    # If neither side returns anything, only the same arguments can stand for both outputs.
    are_apart = all(run.stand_ins or run.output is None for run in runs) and reference.stand_ins != candidate.stand_ins

    def judged(run: Run, may_return: bool) -> WithChanges:
        changes = {
            path if argument is None else name_of(argument, names) + path: change._replace(
                is_returned=change.is_returned and may_return and not are_apart
            )
            for (argument, path), change in run.changes.items()
            if (path in buffers if argument is None else argument not in unwatched)
        }
        return WithChanges(None if are_apart else run.output, changes)

    # A candidate that returns its argument has still changed it, which the reference's callers may not expect.
    both = judged(reference, True), judged(candidate, bool(candidate.stand_ins))
    return both if both[0].changes or both[1].changes else (both[0].output, both[1].output)


def _pairs_of_change(name: str, one: Change | None, other: Change | None) -> Iterator[Pair]:
    either = one or other
    assert either
    sides = [change or Change(either.before, either.before) for change in (one, other)]
    if sides[0].after is None and sides[1].after is None:
        return
    befores = [
        {pair.name: pair.candidate for pair in align(side.after, side.before, name) if not pair.problem}
        for side in sides
    ]
    for pair in align(sides[0].after, sides[1].after, name):
        before = befores[0].get(pair.name), befores[1].get(pair.name)
        yield pair._replace(position=None, changed=Changed(before, (one is not None, other is not None)))


def _contents(value: Any) -> object:
    return (
        (value.shape, value.dtype, checksum(value)) if type(value) is np.ndarray and has_plain_memory(value) else None
    )


def _outputs_and_changes(reference: Any, candidate: Any) -> Iterator[Pair]:
    ones, others, apart = changes_in(reference), changes_in(candidate), list[Pair]()
    # A change that was returned is judged once, as that output. It is found by its contents, as post= makes copies.
    returned: dict[tuple[int, object], list[Pair]] = defaultdict(list)
    for name in {**ones, **others}:
        both = ones.get(name), others.get(name)
        side = next((at for at, change in enumerate(both) if change and change.is_returned), None)
        if side is None:
            apart += _pairs_of_change(PREFIX + name, *both)
            continue
        for pair in _pairs_of_change(PREFIX + name, both[side], both[side]):
            if contents := _contents(pair.reference):
                returned[side, contents].append(pair)
    sides, outputs = sorted({side for side, _ in returned}), (without_changes(reference), without_changes(candidate))
    for pair in () if outputs[0] is None and outputs[1] is None else align(*outputs):
        same = (returned.get((side, _contents(pair.candidate if side else pair.reference))) for side in sides)
        if found := next(filter(None, same), None):
            change = found.pop(0)
            assert change.changed
            pair = pair._replace(path=change.path, changed=change.changed._replace(output=pair.name))
        yield pair
    yield from apart


def pairs_of(reference: Any, candidate: Any) -> Iterator[Pair]:
    """Pair the outputs, then the gradients, then the changes."""
    has_changes = isinstance(reference, WithChanges) or isinstance(candidate, WithChanges)
    return (_outputs_and_changes if has_changes else align)(reference, candidate)


def _are_alike(*arrays: Any) -> bool:
    if not all(type(array) is np.ndarray and array.shape == arrays[0].shape and array.size for array in arrays):
        return False
    return all(is_float(array.dtype) for array in arrays) or all(array.dtype.kind == "i" for array in arrays)


@np.errstate(all="ignore")
def updated_elements(pair: Pair) -> Array | None:
    """Find the elements that go by their change. A change that exceeds the new value would hide that value."""
    if not (pair.changed and _are_alike(pair.reference, pair.candidate, *pair.changed.before)):
        return None
    after, before = pair.reference, pair.changed.before[0]
    is_updated = np.asarray(np.abs(after - before) <= np.maximum(np.abs(after), typical_magnitude(after)))
    is_updated &= np.isfinite(before)
    return is_updated if np.count_nonzero(is_updated) >= _MOSTLY * after.size else None


@np.errstate(all="ignore")
def change_in(after: Array, before: Any, is_updated: Array) -> Array:
    """Keep the dtype, which the default tolerances go by."""
    if not _are_alike(after, before):
        return after
    change = after - before if after.dtype == before.dtype else widened(after) - widened(before)
    if after.dtype.kind != "c":
        change = np.real(change)
    return np.where(is_updated, change, after).astype(after.dtype, copy=False)


def rounding_of_update(pair: Pair, is_updated: Array, dtype: np.dtype[Any]) -> Array:
    assert pair.changed
    sizes = np.fmax(np.abs(widened(pair.reference)), np.abs(widened(pair.changed.before[0])))
    return np.where(is_updated & (sizes > 0), np.ldexp(_ULPS * precision_of(dtype).eps, np.frexp(sizes)[1] - 1), 0)
