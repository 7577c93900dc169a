"""Compare one pair of leaves: dense, masked or sparse arrays, and scalars of any kind."""

import itertools
import math
import numbers
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from typing import Any

import numpy as np

from ..arrays.gradients import PREFIX
from ..arrays.libraries import Array, SparseLibrary, sparse_library_of
from ..arrays.tables import library_of_table, table_library_of
from ..arrays.to_numpy import densified, dtype_name
from ..caches import cached
from ..errors import NestingError, PerfguardError
from ..results import OutputDiff
from ..wording import count
from .align import WHOLE, Pair, Unreadable, has_own_equality, has_parts
from .changes import change_in, pairs_of, rounding_of_update, updated_elements
from .chunks import chunks
from .columns import as_arrays, same_columns
from .elements import as_array, family_of, is_missing
from .hints import shape_hints
from .loose_rules import with_close_share
from .numeric import Compared, compare_numbers, position_text, with_values_at
from .per_output import tolerances_by_output
from .tolerance import (
    GivenTolerances,
    Tolerance,
    is_float,
    is_narrowed,
    tolerance_for,
)

_FOR_BOOLEANS = Tolerance(0.0, 0.0, "always for booleans")


# From a pair of leaves and the user's tolerances for it, this gives those to apply, or None to leave it out.
Adjust = Callable[[Pair, GivenTolerances], GivenTolerances | None]


@cached()
def _dtype_name(dtype: np.dtype[Any]) -> str:
    """numpy builds this text in Python, which would take a tenth of a small check's time."""
    return dtype.name


def _is_exact_number(item: Any) -> bool:
    return isinstance(item, numbers.Rational) or (isinstance(item, Decimal) and item.is_finite())


def _compare_objects(one: Any, other: Any, given: GivenTolerances) -> tuple[bool, Any]:
    """Whether two items of object arrays agree, and their distance if they have one."""
    both = (one, other)
    if any(map(is_missing, both)):
        return all(is_missing(item) or (isinstance(item, float) and math.isnan(item)) for item in both), None
    is_real = [_is_exact_number(item) or (isinstance(item, float) and math.isfinite(item)) for item in both]
    if _is_exact_number(one) and all(is_real) and (isinstance(one, numbers.Integral) or _is_exact_number(other)):
        gap = abs(Fraction(one) - Fraction(other))
        allowed = Fraction(given.atol or 0) + Fraction(given.rtol or 0) * abs(Fraction(one))
        return gap <= allowed, int(gap) if gap.denominator == 1 and _is_exact_number(other) else float(gap)
    if all(is_real):
        one, other = float(one), float(other)
    are_floats = all(isinstance(item, float | complex) for item in (one, other))
    if are_floats or any(isinstance(item, np.ndarray | np.generic) or has_parts(item) for item in both):
        outputs = [compared.output for compared in compare_values(one, other, given._replace(per_output=()))]
        gaps = [output.max_abs for output in outputs if output.max_abs is not None]
        return all(output.ok for output in outputs), max(gaps, default=None)
    if type(one) is type(other) and not has_own_equality(one) and not isinstance(one, Enum):
        raise PerfguardError(
            f"a {type(one).__name__} has neither fields nor its own ==, so it cannot be compared. "
            "Turn it into arrays with post=, or compare it yourself with check=."
        )
    return bool(np.all(one == other)) or (one != one and other != other), None


def _exactly(output: OutputDiff, reference: Array, candidate: Array, given: GivenTolerances, masked: int) -> Compared:
    """Text, dates, and whatever an object array holds."""
    outside, first, missing, gaps = 0, None, masked, []
    for place, (one, other) in chunks(reference, candidate):
        if "O" in (one.dtype.kind, other.dtype.kind):
            pairs = list(zip(one.tolist(), other.tolist(), strict=True))
            found = [(a == b, None) if type(a) is type(b) is str else _compare_objects(a, b, given) for a, b in pairs]
            differs = np.array([not agree for agree, _ in found])
            missing += sum(is_missing(a) and is_missing(b) for a, b in pairs)
            gaps += [gap for _, gap in found if gap is not None]
        else:
            both_missing = (one != one) & (other != other)
            differs = (one != other) & ~both_missing
            missing += int(np.count_nonzero(both_missing))
        outside += int(np.count_nonzero(differs))
        if first is None and differs.any():
            first = place.index_of(differs.argmax())
    output = replace(output, outside=outside, max_abs=max(gaps, default=None), informative=missing < reference.size)
    return Compared(
        with_values_at(with_close_share(output, reference.size - missing, given), first, reference, candidate)
    )


def _dense(output: OutputDiff, reference: Array, candidate: Array, given: GivenTolerances, masked: int = 0) -> Compared:
    """``masked`` elements hold the same filling on both sides, and count towards nothing."""
    families = family_of(reference.dtype), family_of(candidate.dtype)
    if not reference.size:
        return Compared(replace(output, max_abs=0.0))
    if families == ("numbers", "numbers"):
        tolerance = _FOR_BOOLEANS if reference.dtype.kind == "b" else tolerance_for(reference, candidate, given)
        return compare_numbers(output, reference, candidate, tolerance, given, masked)
    if families[0] != families[1] and "objects" not in families:
        return Compared(replace(output, problem=f"the reference holds {families[0]}, the candidate {families[1]}"))
    return _exactly(output, reference, candidate, given, masked)


def _sparse(
    output: OutputDiff, library: SparseLibrary, reference: Any, candidate: Any, given: GivenTolerances
) -> Compared:
    """Compare the values at every position where either side stores one."""
    if given.min_cosine is not None or given.min_top1 is not None:
        name = "min_top1" if given.min_cosine is None else "min_cosine"
        raise PerfguardError(f"{name} does not apply to two sparse arrays. Use rtol and atol, or densify with post=.")
    (places, values), (other_places, other_values) = library.entries(reference), library.entries(candidate)
    coordinates = np.concatenate([places, other_places], axis=1)
    order = np.lexsort(coordinates[::-1])
    is_new = np.ones(len(order), bool)
    is_new[1:] = np.diff(coordinates[:, order], axis=1).any(axis=0)
    slots = np.empty(len(order), np.intp)
    slots[order] = np.cumsum(is_new) - 1
    one, other = (np.zeros(int(is_new.sum()), each.dtype) for each in (values, other_values))
    one[slots[: len(values)]] = values
    other[slots[len(values) :]] = other_values

    def in_coordinates(compared: Compared) -> Compared:
        found = replace(compared.output, informative=compared.output.informative or len(one) < output.size)
        if found.worst_row is not None:
            index = tuple(map(int, coordinates[:, order[is_new][found.worst_row]]))
            found = replace(found, at=position_text(index), worst_row=index[0])
        again = compared.with_candidate
        # Hints about stored values would not hold for the zeros.
        return compared._replace(
            output=found, hints=list, with_candidate=again and (lambda values: in_coordinates(again(values)))
        )

    return in_coordinates(_dense(output, one, other, given))


def _masked(output: OutputDiff, reference: Any, candidate: Any, given: GivenTolerances) -> Compared:
    mask, other_mask = np.ma.getmaskarray(reference), np.ma.getmaskarray(candidate)
    if number := int(np.count_nonzero(mask != other_mask)):
        first = tuple(map(int, np.argwhere(mask != other_mask)[0]))
        problem = f"only one side is null or masked in {count(number, 'place')}, first at {position_text(first)}"
        return Compared(with_values_at(replace(output, problem=problem), first, reference, candidate))
    one, other = (np.array(np.ma.getdata(value)) for value in (reference, candidate))
    are_floats = is_float(one.dtype) and is_float(other.dtype)
    for array in (one, other):
        array[mask] = np.nan if are_floats else np.zeros((), array.dtype)
    return _dense(output, one, other, given, 0 if are_floats else int(np.count_nonzero(mask)))


def _blank(path: str, reference: Any, candidate: Any) -> OutputDiff:
    dtypes = dict.fromkeys(
        _dtype_name(value.dtype) if value.ndim or value.dtype.kind != "O" else type(value[()]).__name__
        for value in (reference, candidate)
    )
    return OutputDiff(path, str(reference.shape), " vs ".join(dtypes), math.prod(reference.shape), dtypes=tuple(dtypes))


def _exact_columns(path: str, reference: Any, candidate: Any, given: GivenTolerances) -> Compared:
    dtypes = tuple(dict.fromkeys(map(dtype_name, (reference, candidate))))
    same = same_columns(path, reference, candidate)
    found = (
        Compared(with_close_share(same, same.size, given))
        if same
        else compare_leaves(path, *as_arrays(reference, candidate), given)
    )
    output = replace(found.output, dtype=" vs ".join(dtypes), dtypes=dtypes)
    if output.at and library_of_table(reference).has_time_zone(reference):
        one, other = (text if text == "null" else f"{text} UTC" for text in (output.reference, output.candidate))
        output = replace(output, reference=one, candidate=other)
    return found._replace(output=output)


def compare_leaves(path: str, reference: Any, candidate: Any, given: GivenTolerances) -> Compared:
    if reference is None and candidate is None:
        return Compared(OutputDiff(path, dtype="None", informative=False))
    if table_library_of(reference):
        return _exact_columns(path, reference, candidate, given)
    one, other = (
        value if sparse_library_of(value) or np.ma.is_masked(value) else as_array(value)
        for value in (reference, candidate)
    )
    output = _blank(path, one, other)
    if one.shape != other.shape:
        output = replace(output, problem=f"the reference has shape {one.shape}, the candidate {other.shape}")
        are_numbers = all(type(value) is np.ndarray and family_of(value.dtype) == "numbers" for value in (one, other))
        return Compared(output, lambda: list(shape_hints(one, other, given, path == WHOLE)) if are_numbers else [])
    if (library := sparse_library_of(one)) and library is sparse_library_of(other):
        return _sparse(output, library, one, other, given)
    # Beside a dense array of the same shape, a dense copy is affordable.
    one, other = densified(one), densified(other)
    return (_masked if np.ma.is_masked(one) or np.ma.is_masked(other) else _dense)(output, one, other, given)


def _compare_change(pair: Pair, given: GivenTolerances) -> Compared:
    assert pair.changed
    goes_by_values = given.min_top1 is not None or (given.rtol == 0 and given.atol is not None)
    if goes_by_values or (is_updated := updated_elements(pair)) is None:
        return compare_leaves(pair.name, pair.reference, pair.candidate, given)
    one, other = (change_in(*each, is_updated) for each in zip(pair[1:3], pair.changed.before, strict=True))
    found = compare_leaves(pair.name, one, other, given)
    if found.numeric and not found.output.ok and is_float(one.dtype):  # Most changes agree without this large array.
        dtype = other.dtype if is_narrowed(one, other) and not given.keeps_float64 else one.dtype
        tolerance = found.numeric[2].at_least(rounding_of_update(pair, is_updated, dtype), "2 ulp of the value")
        found = compare_numbers(_blank(pair.name, one, other), one, other, tolerance, given, 0)
    return found._replace(is_updated=is_updated)


def _is_float_vector(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.ndim == 1 and is_float(value.dtype)


def _compare_pair(pair: Pair, given: GivenTolerances | None, adjust: Adjust | None) -> Compared:
    if given and (pair.name.startswith(PREFIX) or (pair.changed and not pair.changed.output)):
        given = given._replace(min_top1=None)  # A gradient or a change picks no class.
    if given and adjust:
        given = adjust(pair, given)
    if given is None or isinstance(pair.reference, Unreadable):
        return Compared(OutputDiff(pair.name, informative=False, is_checked=False), pair=pair)
    if pair.problem:
        return Compared(OutputDiff(pair.name, problem=pair.problem), pair=pair)
    if given.min_top1 is not None and pair.table and pair.table.is_frame and _is_float_vector(pair.reference):
        raise PerfguardError(
            f"min_top1 needs a row of scores, and {pair.name} is a column of a table. Make a matrix of the scores "
            "with post=, or give that column its own rule in per_output."
        )
    found = _compare_change(pair, given) if pair.changed else compare_leaves(pair.name, *pair[1:3], given)
    return found._replace(given=given, pair=pair)


def compare_values(
    reference: Any, candidate: Any, given: GivenTolerances, adjust: Adjust | None = None
) -> Iterator[Compared]:
    """Compare each pair of leaves of two nested values."""
    try:
        pairs: Iterable[Pair] = pairs_of(reference, candidate)
        by_output: Iterable[GivenTolerances | None] = itertools.repeat(given)
        if given.per_output:
            by_output = tolerances_by_output(given, pairs := list(pairs))
        for pair, own in zip(pairs, by_output, strict=False):
            yield _compare_pair(pair, own, adjust)
    except RecursionError:  # The count of the depth does not follow object arrays.
        raise NestingError("the value contains itself. Return only the arrays that matter.") from None
