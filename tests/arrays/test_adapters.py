"""Each library's values, through its adapter."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import scipy.sparse
import torch
from helpers import normal

from pytest_perfguard import PerfguardError, diff
from pytest_perfguard.arrays.copies import copy_inputs
from pytest_perfguard.arrays.editing import join_rows, take_rows
from pytest_perfguard.arrays.fingerprints import fingerprint
from pytest_perfguard.arrays.to_numpy import dtype_name, is_dense_array, to_host

X = normal(4, 3)


class OwnFrame(pd.DataFrame):
    pass


MAKERS = [np.array, torch.tensor, pd.DataFrame, OwnFrame, scipy.sparse.coo_array, scipy.sparse.dok_array]


@pytest.mark.parametrize("make", MAKERS)
def test_rows_come_apart_and_together_again(make):
    value = make(X)
    rows = [to_host(take_rows(value, slice(row, row + 1))) for row in range(len(X))]
    assert diff(X, join_rows(rows, axis=0, stack=False), rtol=0, atol=0)
    assert diff(X[:, [2, 0]], take_rows(value, [2, 0], axis=1), rtol=0, atol=0)
    assert is_dense_array(value) == (make in (np.array, torch.tensor))


@pytest.mark.parametrize("make", MAKERS)
def test_a_fingerprint_follows_the_values(make):
    value = copy_inputs(make(X))
    before = fingerprint(value)
    diff(value, value)
    assert before == fingerprint(value) != fingerprint(make(2 * X))


def test_a_subclass_of_a_frame_matches_by_column():
    assert diff(OwnFrame(X), OwnFrame(OwnFrame(X)[[2, 0, 1]]))


def test_handles_and_dtypes():
    assert diff(X, onnxruntime.OrtValue.ortvalue_from_numpy(X), rtol=0, atol=0)
    assert [dtype_name(value) for value in (X, torch.ones(1).bfloat16(), 1.0)] == ["float32", "bfloat16", ""]


def test_a_lazy_polars_frame_is_refused():
    import polars

    assert diff(X, polars.DataFrame(X))
    with pytest.raises(PerfguardError, match="lazy"):
        diff(X, polars.DataFrame(X).lazy())
