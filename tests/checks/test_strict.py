"""strict, the new options in markers and ini files, and a table beside the user's own check."""

import numpy as np
import pytest
import torch
from helpers import compare, load, normal, passes

from pytest_perfguard import PerfguardError

X = normal(4, 3)
BREACHES = {
    "dtype": (lambda x: np.abs(x).astype(float), "output of the candidate is float64, but the reference's is float32"),
    "array": (lambda x: torch.from_numpy(np.abs(x)), "returns torch values, where numpy arrays are expected"),
    "inputs": (lambda x: np.abs(x, out=x), "changes x, which the reference leaves alone"),
}


@pytest.mark.parametrize("kind", BREACHES)
def test_each_kind_catches_its_own_breach_only(kind):
    candidate, message = BREACHES[kind]
    waiver = {"change of *": {"check": False}}
    passes(np.abs, candidate, X, per_output=waiver)
    passes(np.abs, candidate, X, per_output=waiver, strict=[other for other in BREACHES if other != kind])
    for strict in (True, [kind]):
        outcome = compare(np.abs, candidate, X, per_output=waiver, strict=strict)
        assert outcome.kind == "mismatch" and message in outcome.message
    passes(candidate, candidate, X, strict=True)


def test_a_backends_own_arrays():
    passes(np.abs, load("torch", torch.abs), X, strict=True)
    assert "where torch arrays" in compare(np.abs, load("torch", lambda x: np.abs(x.numpy())), X, strict=True).message


def test_post_does_not_hide_a_dtype():
    assert compare(np.abs, BREACHES["dtype"][0], X, strict=True, post=lambda y: y.astype(float)).failed


def test_an_unknown_kind():
    with pytest.raises(PerfguardError, match="a list of: dtype, array, inputs"):
        compare(np.abs, np.abs, X, strict=["dtypes"])


def test_a_failed_check_shows_the_table_where_there_can_be_one():
    message = compare(np.sin, np.cos, X, check=np.array_equal).message
    assert "max abs diff" in message and "tolerance" not in message
    assert "max abs diff" not in compare(object, object, check=lambda a, b: False).message


def test_the_ini_file_and_the_marker(run_tests, pytester):
    pytester.makeini("[pytest]\nperfguard_strict = dtype, inputs\nperfguard_min_top1 = 0.9")
    source = """
    X = np.float32([[1, 2], [4, 3]])
    def test_top1_from_the_ini(perfguard): perfguard.compare(abs, lambda x: x * 2, X)
    def test_dtype_from_the_ini(perfguard): perfguard.compare(abs, np.float64, X)
    def test_a_nearer_way_wins(perfguard): perfguard.compare(abs, lambda x: x * 2, X, max_error_ratio=3)

    @pytest.mark.perfguard(backends=["numpy"], per_output={0: {"min_close_share": 0.5}}, strict=False)
    def test_marker(perfguard): perfguard.compare(abs, lambda x: np.float64(x).clip(2), X)
    """
    run_tests(source, "-v").stdout.fnmatch_lines(
        ["*top1*PASSED*", "*dtype*FAILED*", "*nearer*FAILED*", "*marker*PASSED*"]
    )
