"""Measure the distance between two arrays, or estimate it from sketches: a few numbers that stand for each."""

import itertools
import math
from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np

from ...arrays.libraries import Array
from ...caches import cached
from ...equivalence.tolerance import is_float, precision_of
from .watching import Budget

_COLUMNS = 31  # A prime, so that the columns fall in line with no axis.
_DRAWS, _AXIS_DRAWS = 4, 16  # The numbers of random projections: for each column, and for the whole array by its axes.
_MASK_FROM = -5e3  # Attention masks add -1e4 or less.
_LARGEST_BESIDE_MASK = 500  # Among larger values, a very negative one may be data.
_NAN, _HIGHEST, _LOWEST = 3.0, 5.0, -3.0  # Special values count as these multiples of the array's RMS.
_NORM_SLACK, _TOTAL_SLACK = 1e-9, 1e-6  # Summing in another order changes a sum by less than this share of the norm.
_MOST_AXES = 6  # Every order of the axes is tried, and six have 720.
_CLEARLY_NEARER = 0.7  # A layout replaces an earlier one only below this share of its distance.
_CANCELS_BELOW = 0.01  # Above this relative distance, the fast formula for it is right to about 12 digits.
_TIE = 1e-6  # Distances that differ by less than this share are equal but for rounding.
Kind = Literal["values", "constant", "booleans", "mask"]


class Sketch(NamedTuple):
    kind: Kind
    lengths: tuple[int, ...]  # This leaves out axes of length 1, and those along which a mask only repeats.
    norm: float
    total: float
    in_order: Array  # These are random projections of the elements in C order.
    by_axes: Array  # These projections stay the same when axes change places.

    @property
    def group(self) -> tuple[Kind, int]:
        """Only sketches of one group can be compared."""
        return self.kind, math.prod(self.lengths)


def rounding_of(dtype: np.dtype[np.generic]) -> float:
    return precision_of(dtype).eps if is_float(dtype) else 0.0


@cached(maxsize=16)
def _row_weights(power: int) -> Array:
    return np.random.default_rng(0).standard_normal((2**power, _DRAWS), np.float32)


@cached(maxsize=64)
def _axis_weights(length: int) -> Array:
    return np.random.default_rng(length).choice(np.array([-1, 1], np.int8), (length, _AXIS_DRAWS))


def _in_order(flat: Array) -> Array:
    """Project each column at random. Every element counts, so an error in a single column shows."""
    if flat.size <= _COLUMNS * _DRAWS:
        return flat.copy()
    rows = flat.size // _COLUMNS
    weights = _row_weights(rows.bit_length())[: rows + 1].astype(np.float64) / math.sqrt(_DRAWS)
    projections: Array = weights[:rows].T @ flat[: rows * _COLUMNS].reshape(rows, _COLUMNS)
    rest = flat[rows * _COLUMNS :]
    projections[:, : rest.size] += weights[rows][:, None] * rest
    return projections.reshape(-1)


def _by_axes(values: Array) -> Array:
    """Project along every axis, with weights that depend on that axis's length alone."""
    if values.ndim < 2:
        return np.zeros(_AXIS_DRAWS)
    left = values.reshape(-1, values.shape[-1]) @ _axis_weights(values.shape[-1]).astype(np.float64)
    for length in values.shape[-2::-1]:
        left = np.einsum("ijk,jk->ik", left.reshape(-1, length, _AXIS_DRAWS), _axis_weights(length))
    projections: Array = left[0] / math.sqrt(_AXIS_DRAWS)
    return projections


def _masked(values: Array) -> Array | None:
    """Return where a mask has been added, since it would drown the other values."""
    lowest = values.min()
    if lowest > _MASK_FROM:
        return None
    masked: Array = values <= (_MASK_FROM if np.isfinite(lowest) else lowest)
    return masked if np.abs(values[~masked]).max(initial=0) < _LARGEST_BESIDE_MASK or np.isneginf(lowest) else None


def comparable(array: Array) -> Array:
    """Return the array in float64, with numbers of its own scale for masked values, NaNs and infinities."""
    if array.dtype.kind == "c":
        array = array.real + math.sqrt(2) * array.imag
    values = array.astype(np.float64, order="C")
    if math.isfinite(values.max()) and values.min() > _MASK_FROM:
        return values
    special = [(np.isnan(values), _NAN), (np.isposinf(values), _HIGHEST), (np.isneginf(values), _LOWEST)]
    for where, _ in special:
        values[where] = 0
    if (masked := _masked(values)) is not None:
        values[masked] = 0
        special.append((masked, _LOWEST))
    scale = math.sqrt(np.mean(np.square(values))) or 1.0
    for where, stand_in in special:
        values[where] = stand_in * scale
    return values


def _without_repeats(pattern: Array) -> Array:
    for axis in range(pattern.ndim):
        first = pattern.take([0], axis)
        pattern = first if (pattern == first).all() else pattern
    return pattern


def _is_mask(array: Array) -> bool:
    """Masks are a kind of their own, since libraries differ in what they add and how far they broadcast it."""
    return (
        is_float(array.dtype)
        and array.dtype.kind != "c"
        and array.max() == 0
        and bool(((array == 0) | (array <= _MASK_FROM)).all())
    )


def sketch_of(array: Array) -> Sketch:
    kind: Kind = "values"
    with np.errstate(all="ignore"):
        if array.dtype.kind == "b" or (_is_mask(array) and array.min() < 0):
            kind = "booleans" if array.dtype.kind == "b" else "mask"
            array = np.where(_without_repeats(array != 0), 1.0, -1.0)
        values = np.squeeze(comparable(np.atleast_1d(array)))
        flat = values.reshape(-1)
        if kind == "values" and flat.size > 1 and flat[0] == flat[-1] and (flat == flat[0]).all():
            kind, values, flat = "constant", flat[0], flat[:1]
        return Sketch(kind, values.shape, math.sqrt(flat @ flat), float(flat.sum()), _in_order(flat), _by_axes(values))


def distance(one: Array, other: Array) -> float:
    """Return |one - other| / max(|one|, |other|) for two arrays of one shape."""
    with np.errstate(all="ignore"):
        one, other = comparable(np.atleast_1d(one)), comparable(np.atleast_1d(other))
        return float(np.linalg.norm(one - other) / (max(np.linalg.norm(one), np.linalg.norm(other)) or 1))


def _is_transposed(one: tuple[int, ...], other: tuple[int, ...]) -> bool:
    return one != other and sorted(one) == sorted(other)


def axis_order(value: Array, like: Array) -> tuple[int, ...] | None:
    """Return the order of ``value``'s long axes that comes nearest to ``like``, or None if a reshape does better."""
    value, like = np.squeeze(value), np.squeeze(like)
    if not _is_transposed(value.shape, like.shape) or value.ndim > _MOST_AXES:
        return None
    orders = [
        order for order in itertools.permutations(range(value.ndim)) if value.transpose(order).shape == like.shape
    ]
    best, least = None, np.inf
    for order in [*orders, None]:
        if (
            apart := distance(value.transpose(order) if order else value.reshape(like.shape), like)
        ) < _CLEARLY_NEARER * least:
            best, least = order, apart
    return best


def arranged_like(value: Array, like: Array) -> Array:
    """Give ``value`` the layout of ``like``. A value of another size stays as it is."""
    if value.size != like.size:
        return value
    order = axis_order(value, like)
    return (np.squeeze(value).transpose(order) if order else value).reshape(like.shape)


def has_same_elements(one: Sketch, other: Sketch) -> bool:
    """Tell whether two arrays hold the same elements in any order, as after a transposition or a reshape."""
    has_same_norm = one.group == other.group and abs(one.norm - other.norm) <= _NORM_SLACK * one.norm
    return has_same_norm and abs(one.total - other.total) <= _TOTAL_SLACK * one.norm


def sketch_distance(one: Sketch, other: Sketch) -> float:
    """Estimate the ``distance`` of the two arrays. It is infinite if they cannot be compared."""
    if one.group != other.group:
        return math.inf
    return float(_SketchMatrix({0: one}).distances(other)[0])


class _SketchMatrix:
    """Sketches of one shape, as matrices with a row for each."""

    def __init__(self, sketches: Mapping[int, Sketch]) -> None:
        self.numbers, self._lengths = np.array(list(sketches)), next(iter(sketches.values())).lengths
        rows = [(each.norm, each.in_order, each.by_axes) for each in sketches.values()]
        self._norms, self._in_order, self._by_axes = map(np.array, zip(*rows, strict=True))
        self._squares = np.einsum("ij,ij->i", self._in_order, self._in_order)

    def distances(self, sketch: Sketch) -> Array:
        # |a - b|^2 = |a|^2 + |b|^2 - 2ab is ten times as fast as subtracting, but is inexact for near rows.
        with np.errstate(all="ignore"):
            squares = self._squares + sketch.in_order @ sketch.in_order
            apart = np.sqrt(squares - 2 * (self._in_order @ sketch.in_order))
            near = np.flatnonzero(~(apart > _CANCELS_BELOW * np.sqrt(squares)))
        apart[near] = np.linalg.norm(self._in_order[near] - sketch.in_order, axis=1)
        if _is_transposed(self._lengths, sketch.lengths):
            apart = np.minimum(apart, np.linalg.norm(self._by_axes - sketch.by_axes, axis=1))
        shares: Array = apart / np.maximum(self._norms, max(sketch.norm, 1e-300))
        return shares


class Catalogue:
    """Many sketches, each with a number, among which to find the nearest."""

    def __init__(self, sketches: Mapping[int, Sketch], budget: Budget) -> None:
        by_shape: dict[tuple[object, tuple[int, ...]], dict[int, Sketch]] = {}
        for number, sketch in sketches.items():
            by_shape.setdefault((sketch.group, sketch.lengths), {})[number] = sketch
        self._budget, self._matrices = budget, dict[object, list[_SketchMatrix]]()
        for (group, _), alike in by_shape.items():
            self._matrices.setdefault(group, []).append(_SketchMatrix(alike))

    def distances(self, sketch: Sketch) -> tuple[Array, Array]:
        """Return the numbers of the sketches in the same group, and the estimated ``distance`` to each."""
        self._budget.check()
        matrices = self._matrices.get(sketch.group, ())
        numbers = np.concatenate([np.zeros(0, int), *(matrix.numbers for matrix in matrices)])
        return numbers, np.concatenate([np.zeros(0), *(matrix.distances(sketch) for matrix in matrices)])

    def nearest(self, sketch: Sketch) -> tuple[int | None, float]:
        """Return the number of the nearest sketch, and its distance. A tie goes to the lowest number."""
        numbers, found = self.distances(sketch)
        if not numbers.size:
            return None, math.inf
        least = float(found.min())
        return int(numbers[found <= least * (1 + _TIE)].min()), least

    def within(self, sketch: Sketch, limit: float) -> list[int]:
        numbers, found = self.distances(sketch)
        return [int(number) for number in numbers[found <= limit]]
