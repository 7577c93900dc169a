"""The figures and the advice in the report. Where advice is due is model-labelled."""

import math
import re

import ml_dtypes
import numpy as np
import pytest
import scipy.sparse
from helpers import normal

from pytest_perfguard import diff
from pytest_perfguard.results import outputs_of

X, NOISE = normal(40, 64), normal(40, 64, seed=1)
LABELS = np.arange(100, 140)
MASKED = np.where(NOISE > -1, np.float32(-1e9), X)


def advice_in(result):
    return [{name: float(value)} for name, value in re.findall(r"(\w+)=(\S+) would pass", str(result))]


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "c8"])
@pytest.mark.parametrize("size", [2, 70_000])
def test_the_relative_difference_from_zero_is_infinite(dtype, size):
    def max_rel(*last):
        reference, candidate = np.zeros((2, size), dtype)
        reference[-2:], candidate[-2:] = (0, 2), last
        return outputs_of(diff(reference, candidate))[0].max_rel

    assert (max_rel(1, 2), max_rel(math.nan, 2), max_rel(0, 3), max_rel(0, 2)) == (math.inf, math.inf, 0.5, 0)


WITHOUT_ADVICE = {
    "integers": (LABELS, LABELS + 1, {}),
    "booleans": (X > 0, X > 0.1, {}),
    "labels as floats": (LABELS.astype("f4"), LABELS.astype("f4") + 1, {}),
    "labels in bfloat16": (LABELS.astype(ml_dtypes.bfloat16), (LABELS + 20).astype(ml_dtypes.bfloat16), {}),
    "labels from one side only": (LABELS, LABELS + 0.25, {}),
    "unrelated values": (X, NOISE, {}),
    "tiny values against zeros": (1e-8 * X, 0 * X, {}),
    "zeros against values": (0 * X, X, {}),
    "beside a mask": (MASKED, MASKED + NOISE, {}),
    "labels that differ beside scores": ((X, LABELS), (X + 1e-2, LABELS + 1), {}),
    "labels that it would let slip": ((1e3 * X, LABELS), (1e3 * X + 2, LABELS), {}),
    "a small output that it would let slip": ((X, 1e-4 * X), (X + 1e-2, 1e-4 * X), {}),
    "unrelated rows": (X, X + 2 * NOISE, {"min_cosine": 0.99}),
    "unrelated rows with a large mean": (X + 10, NOISE + 10, {"min_cosine": 0.9999}),
    "rows that are all much alike": (X[0] + NOISE / 10, X[0] + NOISE[::-1] / 10, {"min_cosine": 0.9999}),
    "a scalar under min_cosine": ((X, 1.5), (X + NOISE / 10, 1.51), {"min_cosine": 0.9999}),
}
WITH_ADVICE = {
    "noise": (X, X + NOISE / 100, {}),
    "noise on whole numbers": (LABELS.astype("f4"), LABELS.astype("f4") + 0.1, {}),
    "floats too large for fractions": (1e12 * X, 1e12 * (X + NOISE / 100), {}),
    "complex": (X * 1j, X * 1j + NOISE / 100, {}),
    "sparse": (scipy.sparse.csr_array(X), scipy.sparse.csr_array(X + NOISE / 100), {}),
    "beside a mask": (MASKED, MASKED + NOISE / 100, {}),
    "just past rtol": (X, X * np.float32(1.125), {"rtol": 0.125, "atol": 0}),
    "labels that agree beside scores": ((X, LABELS), (X + 1e-2, LABELS), {}),
    "two outputs": ((X, X), (X + 1e-3, X + 1e-2), {}),
    "an output that passes by a larger default": ((X, 1e3 * X), (X + 1e-3, 1e3 * X + 2e-2), {}),
    "one row": (X[0], X[0] + NOISE[0] / 10, {"min_cosine": 0.9999}),
    "two outputs by cosine": ((X, X), (X + NOISE / 30, X + NOISE / 10), {"min_cosine": 0.9999}),
}


@pytest.mark.parametrize("name", WITHOUT_ADVICE)
def test_no_advice_turns_the_check_off(name):
    reference, candidate, given = WITHOUT_ADVICE[name]
    result = diff(reference, candidate, **given)
    assert (result.ok, advice_in(result)) == (False, [])


@pytest.mark.parametrize("name", WITH_ADVICE)
def test_advice_works_when_typed(name):
    reference, candidate, given = WITH_ADVICE[name]
    advice = advice_in(diff(reference, candidate, **given))
    assert advice
    assert all(diff(reference, candidate, **given | each) for each in advice)
