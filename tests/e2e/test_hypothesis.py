"""The plain functions under the real Hypothesis, with its default settings."""

import json

import numpy as np
from helpers import command

from pytest_perfguard import load_bundle

HEADER = """
import numpy as np
from hypothesis import example, given, strategies as st
from hypothesis.extra.numpy import arrays

import pytest_perfguard

any_floats = arrays(np.float64, st.integers(0, 6))
"""
TESTS = """
@given(any_floats)
@example(np.full(3, np.nan))
def test_right(x):
    pytest_perfguard.compare(np.abs, np.fabs, x)
    pytest_perfguard.compare(np.negative, lambda x: -x, x)

@given(arrays(np.int64, st.integers(1, 6), elements=st.integers(0, 1000)))
def test_wrong(x):
    pytest_perfguard.compare(np.abs, lambda x: x.clip(0, 99), x)
"""


def test_under_pytest(pytester):
    vacuous = "@given(st.just(np.full(2, np.nan)))\ndef test_vacuous(x): pytest_perfguard.compare(abs, abs, x)"
    pytester.makepyfile(test_it=HEADER + TESTS + vacuous)
    result = pytester.runpytest_subprocess("--perfguard-json=report.json", "--junitxml=junit.xml", "-pno:benchmark")
    result.assert_outcomes(passed=1, failed=2)
    result.stdout.fnmatch_lines(["*in every example, there is nothing to compare*", "3 checks: 2 passed, 1 failed"])
    right, _, wrong = json.loads((pytester.path / "report.json").read_text())["checks"]
    assert right["examples"] > 30
    (bundle,) = (pytester.path / ".perfguard/bundles").iterdir()
    assert str(bundle) == wrong["bundle"] and np.array_equal(load_bundle(bundle).args[0], [100])
    assert (pytester.path / "junit.xml").read_text().count("perfguard.1.verdict") == 2


def test_without_pytest(tmp_path):
    (tmp_path / "script.py").write_text(
        HEADER + "pytest_perfguard.compare(abs, abs, 1)" + TESTS + "test_right()\ntest_wrong()"
    )
    assert "PerfguardFailure" in command("script.py", cwd=tmp_path).stderr
    (bundle,) = (tmp_path / ".perfguard/bundles").iterdir()
    assert np.array_equal(load_bundle(bundle).args[0], [100])
