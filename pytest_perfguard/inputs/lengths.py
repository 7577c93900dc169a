"""Other lengths. Axes of equal length change together, and then apart."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..arrays.cases import Case
from ..arrays.editing import map_floats, take_rows
from ..arrays.to_numpy import has_floats, size_of
from .example import Example, Variation, integers_in, shape_of
from .values import redrawn, rng_for

_MOST_GROUPS, _MOST_APART = 4, 4  # These keep the number of varied inputs near 50, however many axes there are.
_PAST_A_BLOCK = 131  # This prime lies beyond the sizes at which kernels and tracers tend to change their ways.
_BLOCK, _PAST_A_THOUSAND = 64, 1031  # Every usual block size divides the first, and the second is a prime.
_SMALL_BYTES, _LARGE_BYTES = 2**20, 2**26  # A case grows far only below the first, and doubles only below the second.


class Axis(NamedTuple):
    leaf: int
    number: int


def _picked(example: Example, axes: Sequence[Axis], was: int, length: int) -> list[int]:
    """Spread evenly, so that a padding mask and sorted positions keep their form."""
    if length != 1:
        return [int(index) for index in np.linspace(0, was - 1, length).round()]
    filled = np.zeros(was)
    for leaf, number in axes:  # a single token must not be padding
        if leaf not in example.floats and isinstance(host := example.host(leaf), np.ndarray):
            filled += np.count_nonzero(np.moveaxis(np.asarray(host), number, 0).reshape(was, -1), axis=1)
    return [int(filled.argmax())]


def _may_point_past(example: Example, changed: Collection[int], length: int, was: int) -> bool:
    """Integers that fit the old length and not the new one may be indices into it, as labels are into classes."""
    others = (each for at in example.integers if at not in changed for each in integers_in(example.leaves[at]))
    return any(length <= each.max() <= was for each in others)


def _variation(example: Example, axes: Sequence[Axis], was: int, target: int) -> Variation:
    parts, direction = tuple(dict.fromkeys(axis.leaf for axis in axes)), 1 if target > was else -1

    def make(level: int, _: Collection[int]) -> tuple[Case, str]:
        length = was + direction * level
        picked = _picked(example, axes, was, length)

        def in_leaf(at: int, leaf: Any) -> Any:
            for axis in (axis.number for axis in axes if axis.leaf == at):
                leaf = [leaf[index] for index in picked] if isinstance(leaf, list) else take_rows(leaf, picked, axis)
            if isinstance(leaf, np.ndarray):
                leaf = leaf.copy(order="C")  # picking along a later axis leaves another order
            rng = rng_for(length, at)
            return (
                map_floats(lambda array: redrawn(array, rng), leaf)
                if at in example.free_floats and length > was
                else leaf
            )

        numbers = sorted({axis.number for axis in axes})
        which = f"{'axis' if len(numbers) == 1 else 'axes'} {' and '.join(map(str, numbers))}"
        return example.changed(parts, in_leaf), example.words(f"{which} of length {length:,}, not {was:,}", parts)

    draws_values = target > was and any(at in example.free_floats for at in parts)
    return Variation(
        make,
        parts,
        abs(target - was),
        is_divisible=False,
        reuses_values=not draws_values,
        growth=(tuple(axes), target / was),
        may_break_a_device=target < was and _may_point_past(example, parts, target, was),
    )


def _bytes_at(example: Example, axes: Sequence[Axis], was: int, length: int) -> float:
    def size(at: int) -> float:
        whole = max(size_of(example.leaves[at]), 8 * math.prod(shape_of(example.leaves[at])))
        return float(whole * (length / was) ** sum(axis.leaf == at for axis in axes))

    return sum(map(size, {axis.leaf for axis in axes}))


def _targets(example: Example, axes: Sequence[Axis], was: int) -> list[int]:
    """The first is odd if the example's length is even, and the other way round. A large example grows by one only."""
    twice = 2 * was + 1 - was % 2
    longer = twice if _bytes_at(example, axes, was, twice) <= _LARGE_BYTES else was + 1
    far = max(_PAST_A_BLOCK, 4 * was + 3)
    targets = [longer, 1, far if _bytes_at(example, axes, was, far) <= _SMALL_BYTES else was - 1 - was % 2]
    whole = _BLOCK * (was // _BLOCK + 1)
    further = whole, whole + 1, *[_PAST_A_THOUSAND] * (far < _PAST_A_THOUSAND)
    targets += [length for length in further if _bytes_at(example, axes, was, length) <= _SMALL_BYTES]
    if any(axis.leaf in example.symmetric for axis in axes):  # repeated rows would make it singular
        targets = [was - 1, 1]
    return [target for target in dict.fromkeys(targets) if target >= 1 and target != was]


def _apart(example: Example, axes: Sequence[Axis]) -> Iterator[list[Axis]]:
    """Equal lengths may be a coincidence, which hides a transposition. Integer arrays stay in step."""
    if any(axis.leaf in example.symmetric for axis in axes):
        return
    parts = [[axis for axis in axes if axis.number == number] for number in sorted({axis.number for axis in axes})]
    leaves = dict.fromkeys(axis.leaf for axis in axes if has_floats(example.leaves[axis.leaf]))
    parts += [[axis for axis in axes if axis.leaf == leaf] for leaf in leaves if leaf in example.floats]
    parts += [[axis] for axis in axes if axis.leaf in leaves and axis.leaf in example.floats]
    yield from (part for at, part in enumerate(parts) if len(part) < len(axes) and part not in parts[:at])


def _groups(example: Example) -> list[tuple[int, list[Axis]]]:
    """Give each length, with the axes that have it and may change."""
    groups = defaultdict[int, list[Axis]](list)
    for at in example.arrays:
        for number, length in enumerate(shape_of(example.leaves[at])):
            if (id(example.leaves[at]), number) not in example.fixed_axes:
                groups[length].append(Axis(at, number))
    return list(groups.items())[:_MOST_GROUPS]


def empty_axes(example: Example) -> Iterator[Variation]:
    return (_variation(example, axes, was, 0) for was, axes in _groups(example))


def length_variations(example: Example) -> Iterator[Variation]:
    chosen = _groups(example)
    targets = [_targets(example, axes, was) for was, axes in chosen]
    for turn in range(max(map(len, targets), default=0)):
        for (was, axes), lengths in zip(chosen, targets, strict=True):
            if turn < len(lengths):
                yield _variation(example, axes, was, lengths[turn])
    apart = [(was, part) for was, axes in chosen for part in _apart(example, axes)]
    for was, part in apart[:_MOST_APART]:
        yield _variation(example, part, was, was + 3)
        if was > 1:  # The reference may broadcast such an axis, which the example never asked of the candidate.
            yield _variation(example, part, was, 1)._replace(may_refuse=lambda _: True)
