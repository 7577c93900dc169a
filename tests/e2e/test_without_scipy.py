"""Only sparse arrays need scipy, and a bundle's values need only the libraries that are installed."""

import operator

import numpy as np
import pytest
import scipy.sparse
import torch
from helpers import bundle_of, command, compare_assertion

ADVICE = "sparse arrays need scipy, which cannot be imported: pip install scipy"
TORCH = """
import torch
from pytest_perfguard import compare
compare(torch.neg, torch.neg, torch.eye(2))
print("dense passes")
compare(torch.neg, torch.neg, torch.eye(2).to_sparse())
"""
CUPY = """
from unittest.mock import Mock
from pytest_perfguard.backends.cupy.library import LIBRARY
LIBRARY.to_host(Mock())
"""


def without(module, code):
    return command("-c", f"import sys; sys.modules[{module!r}] = None\n{code}")


def bundle_with(value, folder):
    return bundle_of(compare_assertion(abs, operator.neg, value), folder).path


def test_a_sparse_tensor_says_what_to_install():
    result = without("scipy", TORCH)
    assert result.stdout == "dense passes\n"
    assert f"PerfguardError: {ADVICE}" in result.stderr


def test_a_sparse_array_of_cupy_says_what_to_install():
    assert ADVICE in without("scipy", CUPY).stderr.splitlines()[-1]


@pytest.mark.parametrize("make", [scipy.sparse.csr_array, lambda x: torch.from_numpy(x).to_sparse()])
def test_a_bundle_with_a_sparse_array_asks_for_scipy(tmp_path, make):
    bundle = bundle_with(make(np.eye(2)), tmp_path)
    assert f"scipy=={scipy.__version__}" in (bundle / "requirements.txt").read_text()
    result = without("scipy", f"from pytest_perfguard import load_bundle; load_bundle({str(bundle)!r})")
    assert ADVICE in result.stderr.splitlines()[-1]


def test_a_bundle_with_dense_arrays_does_not(tmp_path):
    assert "scipy" not in (bundle_with(np.eye(2), tmp_path) / "requirements.txt").read_text()


def test_without_torch_a_sparse_tensor_is_read_as_scipys(tmp_path):
    bundle = bundle_with(torch.eye(2).to_sparse(), tmp_path)
    code = f"from pytest_perfguard import load_bundle; print(load_bundle({str(bundle)!r}).args[0].format)"
    assert without("torch", code).stdout == "coo\n"
