"""Verdicts and maxima for numpy and Python values. The expected verdicts are model-labelled."""

import collections
import datetime
import enum
import math
import tracemalloc
from decimal import Decimal
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
import scipy.fft
import scipy.sparse
from helpers import normal
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from samples import Box, Moments

from pytest_perfguard import PerfguardError, diff
from pytest_perfguard.arrays.nested import Outputs
from pytest_perfguard.results import outputs_of

NAN, INF = math.nan, math.inf
INTEGERS = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]
NARROW = [np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]
Reversed = collections.namedtuple("Reversed", "spread mean")
Colour = enum.Enum("Colour", "RED BLUE")


class Plain:
    def __init__(self, content):
        self.content = content


class HasSlot:
    __slots__ = ("hidden",)


class Slotted(HasSlot):
    def __init__(self, hidden):
        self.hidden, self.shown = hidden, 1.0


def f32(*values):
    return np.array(values, np.float32)


def objects(*items):
    array = np.empty(len(items), object)
    for index, item in enumerate(items):
        array[index] = item
    return array


def lone(value):
    return scipy.sparse.csr_array(([value], ([3], [999_999])), shape=(10**6, 10**6))


GRID = np.arange(12, dtype=np.float32).reshape(3, 4)
TONE = np.sin(2 * np.pi * 5 * np.arange(4096) / 4096).astype(np.float32)
EQUAL = {
    "one ulp": (f32(1), np.nextafter(f32(1), f32(2)), 2**-23),
    "cancellation among large values": (f32(0, *range(20_000, 20_030)), f32(2**-9, *range(20_000, 20_030)), 2**-9),
    "empty": (np.zeros((0, 2)), np.zeros((0, 2)), 0),
    "0-d and scalar": (np.array(2.5), 2.5, 0),
    "specials in place": (f32(1, NAN, INF, -INF, 0.0), f32(1, NAN, INF, -INF, -0.0), 0),
    "narrower candidate": (np.array([0.3]), f32(0.3), float(np.float32(0.3)) - 0.3),
    "integer widths": (np.int64([7, -7]), np.int8([7, -7]), 0),
    "byte order": (GRID.astype(">f4"), GRID, 0),
    "byte order of halves": (GRID.astype(">f2"), GRID.astype("f2"), 0),
    "memory order": (GRID, np.asfortranarray(GRID), 0),
    "under a mask": (np.ma.array([1.0, 2], mask=[0, 1]), np.ma.array([1.0, 7], mask=[0, 1]), 0),
    "sparse formats": (scipy.sparse.csr_array(GRID), scipy.sparse.lil_matrix(GRID), 0),
    "sparse and dense": (GRID, scipy.sparse.csc_array(GRID), 0),
    "sparse duplicates": (scipy.sparse.coo_array(([2.0, 3], ([0, 0], [0, 0]))), scipy.sparse.coo_array([[5.0]]), 0),
    "sparse zeros": (scipy.sparse.csr_array((3, 3)), scipy.sparse.csr_array((3, 3)), 0),
    "labels": (np.array(["a", "bc"]), objects("a", "bc"), None),
    "date units": (np.array(["2030-05-01"], "M8[D]"), np.array(["2030-05-01"], "M8[ns]"), None),
    "Python dates": (np.array(["2030-05-01"], "M8[ns]"), [datetime.date(2030, 5, 1)], None),
    "zipmap": (
        np.array([[0.1, 0.9]]),
        [{"a": float(np.float32(0.1)), "b": float(np.float32(0.9))}],
        pytest.approx(0, abs=1e-7),
    ),
    "a fraction and a float": (Fraction(1, 4), 0.25, 0),
    "a dtype beside values": ({"dtype": np.dtype("f4"), "x": 1}, {"dtype": np.dtype("f4"), "x": 1}, 0),
    "a range": (range(3), np.arange(3), 0),
    "the spectrum of a pure tone": (np.fft.fft(TONE), scipy.fft.fft(TONE), pytest.approx(0, abs=1e-3)),
    "list of one array": (GRID, [GRID], 0),
    "list of rows": (GRID, list(GRID), 0),
    "nested lists": (GRID.tolist(), GRID, 0),
    "key order": ({"a": f32(1), "b": (f32(2), 3)}, {"b": [f32(2), 3], "a": f32(1)}, 0),
    "field order": (Moments(1.0, 2.0), Reversed(2.0, 1.0), 0),
    "dataclass and dict": (Box(GRID), {"content": GRID}, 0),
    "plain objects": (Plain(GRID), Plain(GRID), 0),
    "records": (np.array([(1, 2.0)], "i4,f8"), np.array([(1, 2.0)], "i8,f4"), 0),
    "ragged": (objects(f32(1), f32(1, 2)), objects(f32(1), f32(1, 2)), 0),
    "sets and enums": (({1, 2}, Colour.RED), ({2, 1}, Colour.RED), None),
    "None beside a value": ((None, 1), (None, 1), 0),
    "ONNX by position": ({"a": f32(1), "b": None, "c": f32(2)}, Outputs([f32(1), f32(2)], ["x", "y"]), 0),
    "ONNX by name": ({"a": f32(1), "b": f32(2)}, Outputs([f32(2), f32(1)], ["b", "a"]), 0),
}
DIFFERENT = {
    "beside a mask": (f32(0, 0, -1e9), f32(0.25, 0, -1e9), 0.25),
    "tiny against zero": (f32(2**-30, 2**-31), f32(0, 0), 2**-30),
    "column against flat": (f32(1, 2), f32(1, 2)[:, None], None),
    "scalar against array": (f32(0, 0), np.float32(0), None),
    "empty shapes": (np.zeros((0, 2)), np.zeros((0, 3)), None),
    "moved NaN": (f32(NAN, 1), f32(1, NAN), INF),
    "sign of infinity": (f32(INF), f32(-INF), INF),
    "infinity against the largest": (f32(INF), f32(3e38), INF),
    "overflowing difference": (f32(2.0**127), f32(-(2.0**127)), 2.0**128),
    "half overflow": (np.float16([60_000]), np.float16([-60_000]), 120_000),
    "accidental float16": (f32(0.1, 0.7), np.float16([0.1, 0.7]), pytest.approx(2e-4, rel=0.1)),
    "past 2**53": (np.int64([2**60]), np.int64([2**60 + 1]), 1),
    "signed and unsigned": (np.int64([-1]), np.uint64([2**64 - 1]), 2**64),
    "integer against float": (np.int64([2**60 + 1]), np.float64([2**60]), 1),
    "token id against float": (np.int64([100_000]), f32(100_001), 1),
    "Python integers": (10**30, 10**30 + 1, 1),
    "a list with a huge integer": (np.int64([0, 2**60]), [0.0, 2**60 + 1], 1),
    "a count beside a float": ((0.5, 10**12), (0.5, 10**12 + 1), 1),
    "each number has its own scale": ((1e6, 1e-12), (1e6, 2e-12), 1e-12),
    "decimals": (Decimal("1.5"), Decimal("1.25"), 0.25),
    "booleans": (np.array([True, False]), np.array([True, True]), 1),
    "conjugate": (np.complex64([3 + 1j]), np.complex64([3 - 1j]), 2),
    "dropped imaginary part": (np.complex64([3 + 1j]), f32(3), 1),
    "masks": (np.ma.array([1.0, 2], mask=[0, 0]), np.ma.array([1.0, 2], mask=[0, 1]), None),
    "huge sparse": (lone(1.0), lone(4.0), 3),
    "sparse pattern": (scipy.sparse.csr_array([[1.0, 0]]), scipy.sparse.csr_array([[0, 1.0]]), 1),
    "text": (np.array(["cat"]), np.array(["cut"]), None),
    "text against number": (["1"], [1], None),
    "bytes with a trailing NUL": (b"a", b"a\0", None),
    "dates": (np.array([0], "M8[ns]"), np.array([1], "M8[ns]"), None),
    "date against number": (np.array([5], "M8[ns]"), np.array([5]), None),
    "missing key": ({"a": f32(1), "b": f32(2)}, {"a": f32(1)}, None),
    "missing item": ((f32(1), f32(2)), (f32(1),), None),
    "swapped fields": (Moments(1.0, 2.0), Reversed(1.0, 2.0), 1),
    "dict against tuple": ({"a": f32(1)}, (f32(1),), None),
    "None against array": (f32(1), None, None),
    "ragged": (objects(f32(1), f32(1, 2)), objects(f32(1), f32(1, 3)), 1),
    "records of round numbers": ([{"n": 20_000.0}], [{"n": 20_001.0}], 1),
    "a count against a row": ((10**6, 0.5), f32(10**6 + 1, 0.5), 1),
    "floats among objects": (objects(1.5, None, 1), objects(9.5, None, 1), 8),
    "no broadcast among objects": (objects(1, "a"), objects(np.array([1, 1]), "a"), None),
    "a slot": (Slotted(1.0), Slotted(2.0), 1),
    "enums": (Colour.RED, Colour.BLUE, None),
    "zipmap labels": ([{0: 0.5, 1: 0.5}], [{0: 0.5, 2: 0.5}], None),
}


@pytest.mark.parametrize("name", EQUAL)
def test_equal(name):
    reference, candidate, max_abs = EQUAL[name]
    result = diff(reference, candidate)
    assert result, str(result)
    assert result.max_abs == max_abs


@pytest.mark.parametrize("name", DIFFERENT)
def test_different(name):
    reference, candidate, max_abs = DIFFERENT[name]
    result = diff(reference, candidate)
    assert not result
    assert result.max_abs == max_abs
    assert str(result).startswith("candidate differs from reference")


def cyclic():
    value = [f32(1)]
    value += [value, value]
    return value


def deep():
    value = 1.0
    for _ in range(5000):
        value = [value]
    return value


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: None, "nothing to compare"),
        (dict, "nothing to compare"),
        (lambda: (None, f32(NAN)), "nothing to compare"),
        (lambda: np.ma.masked_all(2), "nothing to compare"),
        (lambda: np.array(["NaT"], "M8[s]"), "nothing to compare"),
        (lambda: iter([1.0]), "lazy"),
        (lambda: len, "is a function"),
        (object, "cannot be compared"),
        (cyclic, "contains itself"),
        (deep, "nested more than"),
    ],
)
def test_refused(make, message):
    with pytest.raises(PerfguardError, match=message):
        diff(make(), make())


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_do_not_wrap(dtype):
    info = np.iinfo(dtype)
    low, high = np.array([info.min], dtype), np.array([info.max], dtype)
    assert diff(low, high).max_abs == diff(high, low).max_abs == int(info.max) - int(info.min)
    assert not diff(high, high - dtype(1))
    assert diff(high, high - dtype(1), atol=1)


@pytest.mark.parametrize("dtype", NARROW)
def test_narrow_floats_allow_one_step_and_no_sign_change(dtype):
    one, step = np.array([1], dtype), np.array([1 + float(ml_dtypes.finfo(dtype).eps)], dtype)
    assert diff(one, step)
    assert diff(one, np.array([-1], dtype)).max_abs == 2
    assert not diff(one, np.array([1.5], dtype))


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.data(), st.sampled_from(INTEGERS), st.sampled_from(INTEGERS))
def test_integers_against_exact_arithmetic(data, one, other):
    reference, candidate = data.draw(arrays(one, 5)), data.draw(arrays(other, 5))
    gaps = [abs(int(a) - int(b)) for a, b in zip(reference, candidate, strict=True)]
    result = diff(reference, candidate)
    assert (result.ok, result.max_abs) == (not any(gaps), max(gaps))


@settings(derandomize=True, deadline=None, database=None, max_examples=500)
@given(st.data(), st.sampled_from([16, 32, 64]), st.sampled_from([0, 2**-12, 0.5]), st.sampled_from([0, 2**-20, 1]))
def test_floats_against_exact_arithmetic(data, width, rtol, atol):
    largest = 2.0**1000 if width == 64 else float(np.finfo(f"float{width}").max)
    values = arrays(f"float{width}", 6, elements=st.floats(-largest, largest, width=width))
    reference, candidate = data.draw(values), data.draw(values)
    if data.draw(st.booleans()):  # right at the edge of the tolerance
        edge = reference.astype(float) - np.sign(reference) * (atol + rtol * np.abs(reference.astype(float)))
        candidate = edge.astype(reference.dtype)
    gaps = [abs(Fraction(float(a)) - Fraction(float(b))) for a, b in zip(reference, candidate, strict=True)]
    allowed = [Fraction(atol) + Fraction(rtol) * abs(Fraction(float(a))) for a in reference]
    result = diff(reference, candidate, rtol=rtol, atol=atol)
    assert result.max_abs == float(max(gaps))
    # The rule is evaluated in float64, whose own rounding may tip an exact tie.
    fewest, most = (
        sum(gap > limit * (1 + Fraction(sign, 2**51)) for gap, limit in zip(gaps, allowed, strict=True))
        for sign in (1, -1)
    )
    assert fewest <= outputs_of(result)[0].outside <= most


@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray, lambda x: x[::-1].copy()[::-1]])
@pytest.mark.parametrize("shape", [(200_000,), (700, 300), (3, 70_000), (40, 50, 60)])
def test_large_arrays_are_located_rightly(shape, layout):
    reference = normal(*shape)
    candidate, index = reference.copy(), tuple(length * 2 // 3 for length in shape)
    candidate[index] += 3
    (output,) = outputs_of(diff(layout(reference), candidate))
    assert (output.outside, output.at) == (1, str(list(index)))


@pytest.mark.parametrize("error", [0, 1e-7, 1e-2])
def test_large_arrays_are_not_copied(error):
    reference = normal(4000, 2000)
    candidate = reference + np.float32(error) * normal(4000, 2000, seed=1)
    tracemalloc.start()
    try:
        assert diff(reference, candidate).ok == (error < 1e-3)
        assert tracemalloc.get_traced_memory()[1] < reference.nbytes / 3
    finally:
        tracemalloc.stop()


def test_the_maximum_includes_elements_within_tolerance():
    result = diff(f32(2**20, 0), f32(2**20 + 8, 0.5))
    assert result.max_abs == 8
    assert outputs_of(result)[0].at == "[1]"


def test_giving_one_tolerance_leaves_the_other():
    reference, candidate = f32(1), f32(1.00005)
    assert diff(reference, candidate, atol=0)
    assert diff(reference, candidate, rtol=0)
    assert not diff(reference, candidate, rtol=0, atol=0)


def test_the_report_covers_every_output_and_its_advice_works():
    reference = {"logits": normal(8, 4), "pooled": normal(8, 2), "odd": f32(1, 2)}
    candidate = {**reference, "logits": reference["logits"].copy(), "odd": f32(1, NAN)}
    candidate["logits"][5, 3] += 0.25
    report = str(diff(reference, candidate))
    for part in ("logits", "pooled", "[5, 3]", "1 of 32", "2.5e-01", "misplaced NaN/inf", "defaults for float32"):
        assert part in report
    advice = float(report.split(" would pass")[0].rpartition("atol=")[2])
    assert diff(reference["logits"], candidate["logits"], atol=advice)
    assert not diff(reference["logits"], candidate["logits"], atol=advice * 0.9)


def test_cosine_is_by_row_and_leaves_other_outputs_strict():
    rows = normal(5, 64)
    noisy, zeroed = rows + 0.05 * normal(5, 64, seed=1), rows.copy()
    zeroed[2] = 0
    assert diff(rows, noisy, min_cosine=0.99)
    assert diff(rows, 1e30 * rows, min_cosine=0.999999)
    assert diff(rows, rows, min_cosine=1)
    assert outputs_of(diff(rows, zeroed, min_cosine=0.5))[0].at == "[2]"
    assert not diff(rows, np.where(rows > 2, NAN, rows), min_cosine=0.1)
    assert not diff((rows, np.int64([100, 100])), (noisy, np.int64([100, 101])), min_cosine=0.9)
    assert not diff(rows[:, :1], 2 * rows[:, :1], min_cosine=0.9)


SQUARE = normal(20, 20)
WIDE = normal(20, 30, dtype=np.float64)


@pytest.mark.parametrize(
    ("reference", "candidate", "hint"),
    [
        (SQUARE[0], SQUARE[0][:, None], "axis of length 1"),
        (SQUARE, SQUARE.T, "transposed"),
        (WIDE, WIDE.T, "transposed"),
        (WIDE, WIDE.ravel(), "reshaped"),
        (SQUARE, SQUARE[::-1], "another order"),
        (SQUARE, SQUARE * 3, "times 3,"),
        (SQUARE, SQUARE - 0.5, "plus -0.5,"),
        (1e6 + np.arange(5.0), 1e6 + np.arange(1.0, 6), "plus 1,"),
        (SQUARE, 0 * SQUARE, "all zeros"),
        (SQUARE, np.where(np.arange(20)[:, None] == 7, 0, SQUARE), "only 1 row of 20 differs: 7"),
        (SQUARE, SQUARE.astype(np.float16), "narrower"),
        (SQUARE, SQUARE.astype(ml_dtypes.bfloat16).astype(np.float32), "exact in bfloat16"),
        (WIDE, WIDE.astype(np.float32).astype(np.float64), "exact in float32"),
    ],
)
def test_hints(reference, candidate, hint):
    hints = [line for line in str(diff(reference, candidate)).splitlines() if line.startswith("  hint")]
    assert [hint in line for line in hints] == [True]


@pytest.mark.parametrize("candidate", [normal(20, 20, seed=1), SQUARE.T[:, :, None] + 1, SQUARE + 0.01 * SQUARE.T])
def test_no_hint_is_a_guess(candidate):
    assert "hint" not in str(diff(SQUARE, candidate))


@pytest.mark.parametrize("tolerances", [{"rtl": 1}, {"atol": -1}, {"atol": NAN}, {"rtol": "1e-3"}, {"min_cosine": 2}])
def test_bad_tolerances(tolerances):
    with pytest.raises(PerfguardError, match=r"Did you mean 'rtol'|must be"):
        diff(1.0, 1.0, **tolerances)


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.data(), st.sampled_from([32, 64]))
def test_nans_on_both_sides_change_nothing_about_the_rest(data, width):
    values = arrays(f"float{width}", 4, elements=st.floats(width=width, allow_nan=False))
    both = data.draw(values), data.draw(values)
    plain, padded = (
        outputs_of(diff(*pair, rtol=0.5, atol=1))[0] for pair in (both, [np.insert(each, 4, np.nan) for each in both])
    )
    assert (padded.outside, padded.misplaced, padded.max_abs) == (plain.outside, plain.misplaced, plain.max_abs)
