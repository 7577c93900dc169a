"""Other values in the floats: draws, signs, scales and NaNs."""

import math
import zlib
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np

from ..arrays.cases import Case
from ..arrays.editing import map_floats
from ..arrays.libraries import Array
from ..equivalence.chunks import chunks
from ..equivalence.tolerance import sample, widened
from .example import Example, Variation

Rng = np.random.Generator
# From an array in float64, its example's finite values, and an amount.
Rule = Callable[[Array, Array, float, Rng], Array]
_TIES = 4  # So few distinct values give even a short row some equal ones.
_SCATTERED_SHARE, _ROUNDED_SHARE = 0.2, 0.5
_WIDER = 1.5  # Values just outside the example's come from a range this many times as wide.
_FLOAT16_SQUARE_OVERFLOWS = 300  # The square of this is above 65,504.
_SHORTEST_SORTED = 5  # A shorter vector is often sorted by chance.


def _sampled(array: Array) -> Array:
    values = widened(sample(array))
    finite = values[np.isfinite(values)]
    return finite if finite.size else np.zeros(1)


def _in_range(values: Array, like: Array, _: float, rng: Rng) -> Array:
    def draw(part: Array) -> Array:
        low, high = part.min(), part.max()
        if low == high:  # ones or zeros show no range
            low, high = sorted((low / 2, low * 1.5)) if low else (0, 1)
        return rng.uniform(low, high, values.shape)

    return draw(like.real) + 1j * draw(like.imag) if values.dtype.kind == "c" else draw(like)


def _just_outside(values: Array, like: Array, amount: float, rng: Rng) -> Array:
    middle = (like.real.min() + like.real.max()) / 2
    wider: Array = _in_range(values, middle + _WIDER * (like - middle), amount, rng)
    return wider


def _halves(values: Array, _: Array, __: float, rng: Rng) -> Array:
    """A small matrix is often singular once all its values are rounded."""
    halves = np.round(2 * values) / 2 + 0.0  # The sum turns -0.0 into 0.0.
    return np.where(rng.random(values.shape) < _ROUNDED_SHARE, halves, values)


def _negative(values: Array, like: Array, _: float, __: Rng) -> Array:
    negative: Array = values - values.real - np.abs(values.real) - (np.abs(like).mean() or 1) / 10
    return negative


def _mixed_signs(values: Array, like: Array, amount: float, rng: Rng) -> Array:
    mixed: Array = _in_range(values, like, amount, rng) * rng.choice([-1, 1], values.shape)
    return mixed


def _scattered(values: Array, _: Array, amount: float, rng: Rng) -> Array:
    return np.where(rng.random(values.shape) < _SCATTERED_SHARE, amount, values)


def _tied(values: Array, like: Array, amount: float, rng: Rng) -> Array:
    return rng.choice(like[:: max(1, len(like) // _TIES)][:_TIES], values.shape)


def _is_sorted(example: Array) -> bool:
    """Code may rely on an axis being sorted."""
    if example.ndim != 1 or len(example) < _SHORTEST_SORTED or example.dtype.kind == "c":
        return False
    start = widened(example[:1000])
    return bool((np.diff(start) >= 0).all() and start[0] < start[-1])


def rewritten(array: Array, rule: Rule, amount: float, rng: Rng) -> Array:
    """In its own dtype and order, a piece at a time."""
    like = _sampled(array)
    changed = np.array(array, order="C", subok=True)
    with np.errstate(all="ignore"):
        for _, (part,) in chunks(np.asarray(changed)):
            part[...] = rule(widened(part), like, amount, rng)
    changed = np.sort(changed) if _is_sorted(array) else changed
    return np.asfortranarray(changed) if type(array) is np.ndarray and array.ndim > 1 and array.flags.fnc else changed


def redrawn(array: Array, rng: Rng) -> Array:
    return rewritten(array, _in_range, 0, rng)


def rng_for(*keys: object) -> Rng:
    return np.random.default_rng(zlib.crc32(repr(keys).encode()))


def _zero_row(array: Array, *_: object) -> Array:
    changed = array.copy(order="K")
    if array.ndim > 1:
        changed[len(array) // 2] = 0
    elif array.ndim:
        changed[:] = 0
    return changed


def _with_halves(array: Array, amount: float, rng: Rng) -> Array:
    """Where a sorted vector gives the points of a curve, two equal ones would make it jump at a round value."""
    rounded = rewritten(array, _halves, amount, rng)
    return array if _is_sorted(array) and (rounded[1:] == rounded[:-1]).any() else rounded


def _with_specials(special: float) -> Callable[[Array, float, Rng], Array]:
    def change(array: Array, _: float, rng: Rng) -> Array:
        changed = rewritten(array, _scattered, special, rng)
        if array.ndim:  # one in every column, and not all in the same row
            rows, columns = changed.reshape(-1, array.shape[-1]), np.arange(array.shape[-1])
            if array.ndim == 1:
                changed[len(array) // 2] = special
            elif len(rows) > 1:
                rows[columns % len(rows), columns] = special
                return rows.reshape(array.shape)
        return changed

    return change


def _by_rule(rule: Rule) -> Callable[[Array, float, Rng], Array]:
    return lambda array, amount, rng: rewritten(array, rule, amount, rng)


def _variation(
    example: Example,
    seed: str,
    words: str,
    change: Callable[[Array, float, Rng], Array],
    amounts: tuple[float, ...] = (0,),
    parts: tuple[int, ...] | None = None,
) -> Iterator[Variation]:
    """Give nothing if there is no array to change. ``words`` may have a place for the amount."""

    def make(level: int, chosen: Collection[int]) -> tuple[Case, str]:
        amount = amounts[level - 1]

        def in_leaf(at: int, leaf: Any) -> Any:
            rng = rng_for(seed, amount, at)
            return map_floats(lambda array: change(array, amount, rng), leaf)

        return example.changed(chosen, in_leaf), example.words(words.format(amount), chosen)

    if parts := example.free_floats if parts is None else parts:
        yield Variation(make, parts, len(amounts))


def other_values(example: Example) -> Iterator[Variation]:
    yield Variation(lambda *_: (example.case, "the same input again"))
    for draw in (1, 2):
        yield from _variation(example, "drawn", "other values from the same range", _by_rule(_in_range), (draw,))


def other_signs(example: Example) -> Iterator[Variation]:
    yield from _variation(example, "negative", "all values negative", _by_rule(_negative))
    yield from _variation(example, "zeros", "exact zeros in a fifth of the places", _by_rule(_scattered))
    yield from _variation(example, "zero row", "a row of zeros", _zero_row)
    yield from _variation(example, "ties", "many equal values", _by_rule(_tied))
    if all((_sampled(array).real >= 0).all() for array in example.float_arrays(example.floats)):
        yield from _variation(example, "both signs", "values of both signs", _by_rule(_mixed_signs))
    for halves in _variation(example, "halves", "some values rounded to halves", _with_halves):
        yield halves._replace(lies_on_kinks=True)


def other_scales(example: Example) -> Iterator[Variation]:
    # 16 bits hold about three digits, and float16 nothing above 65,504.
    steps = (1, 2, 3) if all(array.itemsize > 2 for array in example.float_arrays(example.floats)) else (1,)
    scaled = _by_rule(lambda values, _, amount, __: values * amount)
    larger, smaller = tuple(10.0**step for step in steps), tuple(10.0 ** -(step + 1) for step in steps)
    # At the far ends both sides may be 0 or infinite, so the nearest scales are tried for themselves.
    others = [larger[:1], smaller[:1]] if len(steps) > 1 else [(_FLOAT16_SQUARE_OVERFLOWS,)]
    for factors in (larger, smaller, *others):
        yield from _variation(example, "scaled", "all values times {:g}", scaled, factors, example.floats)
    spread = max((float(_sampled(array).std()) for array in example.float_arrays(example.free_floats)), default=0)
    offsets = tuple(10.0 ** (step + round(math.log10(spread or 1))) for step in steps)
    shifted = _by_rule(lambda values, _, amount, __: values + amount)
    yield from _variation(example, "shifted", "all values plus {:g}", shifted, offsets)
    yield from _variation(example, "outside", "values just outside the example's range", _by_rule(_just_outside))


def special_values(example: Example) -> Iterator[Variation]:
    for special in (math.nan, math.inf, -math.inf):
        yield from _variation(example, "special", "{} in some places", _with_specials(special), (special,))


def extreme_floats(example: Example) -> Iterator[Variation]:
    def scattered(end: str) -> Callable[[Array, float, Rng], Array]:
        def change(array: Array, sign: float, rng: Rng) -> Array:
            import ml_dtypes

            return rewritten(array, _scattered, sign * float(getattr(ml_dtypes.finfo(array.dtype), end)), rng)

        return change

    for words, end, sign in (("largest", "max", 1), ("lowest", "max", -1), ("smallest positive", "tiny", 1)):
        yield from _variation(example, words, f"the {words} float of its type in some places", scattered(end), (sign,))
