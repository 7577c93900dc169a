"""Other masks, integers and Python floats. Code may rely on these, so the user has to ask for them."""

from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np

from ..arrays.cases import Case
from ..arrays.editing import map_arrays
from ..arrays.libraries import Array
from .example import Example, Variation
from .values import Rng, extreme_floats, rng_for

_MOST_ARGUMENTS = 4  # Each is varied alone, so that one which the reference refuses does not hide the others.
_SHARE = 5  # One place in so many gets a special value, and at least one.
_PADDED = 3  # One place in so many is padding.
Rule = Callable[[Array, Rng], Array]


def _variation(example: Example, at: int, words: str, rule: Rule, kinds: str) -> Variation:
    def change(array: Array) -> Array:
        is_meant = array.dtype.kind in kinds and array.size
        return (
            np.asarray(rule(np.array(array, order="C"), rng_for(words, at))).astype(array.dtype) if is_meant else array
        )

    def make(_: int, parts: Collection[int]) -> tuple[Case, str]:
        return example.changed(parts, lambda _, leaf: map_arrays(change, leaf)), example.words(words, parts)

    return Variation(make, (at,))


def _padding(is_left: bool, is_equal: bool) -> Rule:
    """Each row keeps at least one place, and among rows of unequal length the first keeps all."""

    def rule(mask: Array, _: Rng) -> Array:
        rows, length = mask.shape
        padded = np.full(rows, max(1, length // _PADDED)) if is_equal else np.linspace(0, length - 1, rows).round()
        kept: Array = np.arange(length) >= padded[:, None]
        return kept if is_left else kept[:, ::-1]

    return rule


def padded_masks(example: Example) -> Iterator[Variation]:
    for at in example.full_masks[:_MOST_ARGUMENTS]:
        for is_equal in (True, False)[: len(example.host(at))]:
            for side in ("right", "left"):
                words = f"padding on the {side}" + ", in rows of unequal length" * (not is_equal)
                yield _variation(example, at, words, _padding(side == "left", is_equal), "biu")._replace(mask_at=at)


def _in_some_places(make: Callable[[Array], Any]) -> Rule:
    def rule(array: Array, rng: Rng) -> Array:
        places = rng.permutation(array.size)[: max(1, array.size // _SHARE)]
        array.flat[places] = make(array.flat[places])
        return array

    return rule


def _repeated(array: Array, _: Rng) -> Array:
    """Give each value twice in a row, so that a sorted array stays sorted."""
    return np.repeat(array[..., ::2], 2, axis=-1)[..., : array.shape[-1]]


def _negated(values: Array) -> Array:
    """An index counts from the end, as -1 does. An unsigned type has no such values."""
    return values if values.dtype.kind == "u" else -np.maximum(np.abs(values), 1)


def other_integers(example: Example) -> Iterator[Variation]:
    rules: dict[str, Rule] = {
        "integers with zeros among them": _in_some_places(np.zeros_like),
        "integers that repeat": _repeated,
        "integers in another order": lambda array, rng: rng.permutation(array[..., ::-1], axis=-1),
    }
    for at in example.integers[:_MOST_ARGUMENTS]:
        yield from (_variation(example, at, words, rule, "iu") for words, rule in rules.items())
        negatives = _variation(example, at, "some integers negative", _in_some_places(_negated), "iu")
        yield negatives._replace(may_break_a_device=True)


def _past(bits: int) -> Rule:
    """Give odd numbers just past that many bits, in a type that holds them."""
    return lambda array, _: 2**bits + 1 + 2 * (array % 1000) if np.iinfo(array.dtype).max > 2 ** (bits + 1) else array


def extremes(example: Example) -> Iterator[Variation]:
    rules: dict[str, Rule] = {
        "integers past 24 bits": _past(24),
        "integers past 32 bits": _past(32),
        "the largest integer of its type in some places": _in_some_places(lambda each: np.iinfo(each.dtype).max),
        "the smallest integer of its type in some places": _in_some_places(lambda each: np.iinfo(each.dtype).min),
    }
    for at in example.integers[:_MOST_ARGUMENTS]:
        for words, rule in rules.items():
            yield _variation(example, at, words, rule, "iu")._replace(may_break_a_device=True)
    yield from extreme_floats(example)


def _with_scalar(example: Example, at: int, value: float) -> Variation:
    words = f"{value:g} in place of {example.leaves[at]:g}, for {example.names([at])}"
    return Variation(lambda *_: (example.changed([at], lambda *_: value), words), (at,))


def other_scalars(example: Example) -> Iterator[Variation]:
    """A cache may keep the first value that it met, or the last."""
    for at in example.scalars[:_MOST_ARGUMENTS]:
        yield from (_with_scalar(example, at, (example.leaves[at] or 0.25) * factor) for factor in (0.4, 1.5))
    if example.scalars:
        yield Variation(lambda *_: (example.case, "your own input again, after other Python floats"))
