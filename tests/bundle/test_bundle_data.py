"""Every value that the diff takes comes back from a bundle exactly, without pickle."""

import collections
import datetime
from decimal import Decimal
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
import scipy.sparse
from helpers import normal
from samples import Box, Moments
from systems import IS_WINDOWS

from pytest_perfguard import diff

X = normal(4, 6)


@pytest.mark.parametrize(
    "array",
    [
        *(X.astype(dtype) for dtype in ("?", "i1", "u8", "f2", ">f8", "c8", "U5", "S5")),
        pytest.param(X.astype("g"), marks=pytest.mark.skipif(IS_WINDOWS, reason="Windows' long double is a double")),
        *(X.astype(dtype) for dtype in (ml_dtypes.bfloat16, ml_dtypes.float8_e5m2, ml_dtypes.int4)),
        np.array(["2030-01-01", "NaT"], "M8[ms]"),
        np.array([(1, 2.5)], [("a", "i2"), ("b", "f8")]),
        np.asfortranarray(X),
        X[::-1, ::2],
        X.reshape(2, 2, 6).transpose(1, 2, 0),
        np.broadcast_to(X[0], (3, 6)),
        np.zeros((0, 3)),
        np.array(np.nan),
    ],
    ids=lambda array: f"{array.dtype}{array.strides}",
)
def test_arrays(round_trip, array):
    back = round_trip(array)
    assert (back.dtype, back.shape, back.flags.writeable) == (array.dtype, array.shape, array.flags.writeable)
    assert back.strides == array.strides or not array.size
    assert repr(back.tolist()) == repr(array.tolist())


@pytest.mark.parametrize(
    "value",
    [
        [None, True, 2**70, -0.0, float("nan"), 1 + 2j, "a\0\udc80", b"\xff", bytearray(b"a")],
        {1: (2, [3]), ("a", None): {4}, 2.5: frozenset([5])},
        collections.OrderedDict(b=1, a=collections.deque([2], maxlen=3)),
        [datetime.datetime(2030, 1, 2, 3, tzinfo=datetime.timezone.utc), datetime.timedelta(1, 2, 3)],
        [Decimal("1.10"), Fraction(1, 3), slice(1, None), range(3), np.float16(2), np.str_("a")],
        [float(number) for number in range(100)],
        [2**63 + number for number in range(100)],
        np.array([["a", None], [1.5, (1, 2)]], object),
        np.ma.array([1, 2], mask=[0, 1]),
    ],
    ids=range(9),
)
def test_python_values(round_trip, value):
    assert repr(round_trip(value)) == repr(value)


@pytest.mark.parametrize("kind", ["csr_array", "csc_matrix", "coo_array", "dok_array", "bsr_array"])
def test_sparse(round_trip, kind):
    value = getattr(scipy.sparse, kind)(X * (X > 0))
    back = round_trip(value)
    assert (type(back), back.dtype) == (type(value), value.dtype)
    assert diff(value, back, rtol=0, atol=0)


def test_classes_come_back_as_fields_and_one_array_stays_one(round_trip):
    box, moments = round_trip((Box(X), Moments(X, 2)))
    assert box.content is moments.mean
    assert moments == (box.content, 2)


@pytest.mark.full_install
def test_strings_of_any_length(round_trip):
    value = np.array(["a", "b\0"], "T")
    assert repr(round_trip(value)) == repr(value)


def test_a_view_keeps_its_strides_over_more_memory_than_a_bundle_may_use(round_trip):
    column = np.empty((100, 2**20))[::-1, 0]
    column[:] = range(100)
    back = round_trip(column)
    assert (back.strides, back.tolist()) == (column.strides, column.tolist())


@pytest.mark.parametrize("form", ["coo", "csr", "dok", "dia"])
def test_a_huge_sparse_matrix(round_trip, form):
    value = scipy.sparse.coo_array(([1.0, 2.0], ([0, 999_999], [5, 999_999])), shape=(10**6, 10**6)).asformat(form)
    back = round_trip(value)
    assert (type(back), back.shape, (back != value).nnz) == (type(value), value.shape, 0)


def test_huge_values_that_take_no_memory(round_trip):
    hollow, numbers, decimal = round_trip((np.zeros((10**8, 0)), range(10**30), Decimal("1e999999")))
    assert (hollow.shape, numbers, decimal) == ((10**8, 0), range(10**30), Decimal("1e999999"))


def test_a_matrix_that_is_met_many_times_is_read_once(round_trip):
    first, *others = round_trip([scipy.sparse.csr_array(X)] * 3)
    assert all(other is first for other in others)
