"""Values of torch, jax and pandas come back from a bundle exactly."""

import random

import jax
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import normal
from table_samples import MIXED

from pytest_perfguard import diff

X = normal(4, 6)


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
