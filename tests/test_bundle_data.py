"""Every value that the diff takes comes back from a bundle exactly, without pickle."""

import collections
import datetime
import random
from decimal import Decimal
from fractions import Fraction

import jax
import ml_dtypes
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from helpers import bundle_of, compare_case, normal
from test_diff import Box, Moments
from test_diff_libraries import MIXED

from pytest_perfguard import diff, load_bundle

X = normal(4, 6)


@pytest.fixture
def round_trip(tmp_path):
    def run(value):
        written = bundle_of(compare_case(id, abs, value), tmp_path)
        assert written.manifest["not_captured"] == []
        assert written.manifest["inputs_need_code"] is False
        return load_bundle(written.path).args[0]

    return run


@pytest.mark.parametrize(
    "array",
    [
        *(X.astype(dtype) for dtype in ("?", "i1", "u8", "f2", ">f8", "c8", "g", "U5", "S5")),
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
        np.array(["a", "b\0"], "T"),
        np.ma.array([1, 2], mask=[0, 1]),
    ],
    ids=range(10),
)
def test_python_values(round_trip, value):
    assert repr(round_trip(value)) == repr(value)


@pytest.mark.parametrize("kind", ["csr_array", "csc_matrix", "coo_array", "dok_array", "bsr_array"])
def test_sparse(round_trip, kind):
    value = getattr(scipy.sparse, kind)(X * (X > 0))
    back = round_trip(value)
    assert (type(back), back.dtype) == (type(value), value.dtype)
    assert diff(value, back, rtol=0, atol=0)


@pytest.mark.parametrize(
    "make",
    [
        lambda x: x.bfloat16(),
        lambda x: x.T,
        lambda x: x[:, ::2],
        lambda x: x.clone().requires_grad_(),
        lambda x: x.reshape(1, 2, 2, 6).contiguous(memory_format=torch.channels_last),
        lambda x: x.to_sparse(),
    ],
)
def test_tensors(round_trip, make):
    value = make(torch.from_numpy(X))
    back = round_trip(value)
    assert (back.dtype, back.layout, back.requires_grad) == (value.dtype, value.layout, value.requires_grad)
    assert value.is_sparse or back.stride() == value.stride()
    assert diff(value, back, rtol=0, atol=0)


@pytest.mark.parametrize(
    "frame",
    [
        MIXED,
        MIXED.set_index(["kind", "name"]),
        pd.DataFrame(X, index=pd.date_range("2030", periods=4, tz="Europe/Oslo"), columns=list("aabbcc")),
        pd.DataFrame({"o": pd.Series(["a", 1], dtype=object), "p": pd.period_range("2030-01", periods=2, freq="M")}),
        pd.DataFrame({"f": pd.array([1.5, None], "Float32"), "b": pd.array([True, None], "boolean")}),
    ],
    ids=range(5),
)
def test_pandas(round_trip, frame):
    back, column = round_trip((frame, frame.iloc[:, 0]))
    pd.testing.assert_frame_equal(back, frame, check_exact=True)
    pd.testing.assert_series_equal(column, frame.iloc[:, 0], check_exact=True)


def test_random_generators_and_jax(round_trip):
    values = [np.random.default_rng(1), np.random.RandomState(2), random.Random(3)]
    *back, key, array = round_trip([*values, jax.random.key(4), jax.numpy.asarray(X)])
    assert [each.random() for each in back] == [each.random() for each in values]
    assert key == jax.random.key(4)
    assert isinstance(array, jax.Array)


def test_classes_come_back_as_fields_and_one_array_stays_one(round_trip):
    box, moments = round_trip((Box(X), Moments(X, 2)))
    assert box.content is moments.mean
    assert moments == (box.content, 2)
