"""The plain functions in a script and in unittest, and under a type checker."""

from importlib.metadata import requires
from pathlib import Path

import pytest
from helpers import command, environment_with

import pytest_perfguard

SCRIPT = """
import numpy as np
from pytest_perfguard import batch_vs_loop, compare, get_backend

def spread(x):
    return x.std(axis=1, ddof=1)

x = np.random.default_rng(0).random((6, 4))
assert batch_vs_loop(get_backend("numpy").load(spread), x).verdict == "pass"
compare(lambda x: x.std(axis=1), spread, x)
"""
UNITTEST = """
import unittest
from pytest_perfguard import compare

class Port(unittest.TestCase):
    def test_right(self):
        compare(abs, abs, -1)

    def test_wrong(self):
        compare(abs, lambda x: x, -1)
"""
TYPED = """
import pytest_perfguard
from pytest_perfguard import Perfguard, compare, diff

def test(perfguard: Perfguard) -> None:
    speedup: float | None = compare(abs, abs, 1, min_speedup=2, atol=1e-3, on_inconclusive="fail").speedup
    perfguard.compare(abs, abs, 1, min_speedup={"torch": 2, "default": None})
    compare(abs, abs, 1, min_sped=2)  # wrong
    compare(abs, abs, 1, budget="1")  # wrong
    perfguard.batch_vs_loop(abs, [1], min_speedup=2)  # wrong
    diff(1, 1, rtl=0)  # wrong
    pytest_perfguard.compair  # wrong
"""


@pytest.fixture
def python(tmp_path, monkeypatch):
    """It has this package and its dependencies, but for pytest."""
    needed = [line for line in requires("pytest-perfguard") if "extra ==" not in line and "pytest" not in line]
    found = environment_with(tmp_path / "venv", needed)
    monkeypatch.setenv("PYTHONPATH", str(Path(pytest_perfguard.__file__).parents[1]))
    assert command("-c", "import pytest", python=found).returncode
    return found


@pytest.mark.parametrize(
    ("source", "arguments", "ending"),
    [
        (SCRIPT, ["port.py"], "PerfguardFailure: candidate differs"),
        (UNITTEST, ["-m", "unittest", "port"], "failures=1"),
    ],
    ids=["script", "unittest"],
)
def test_each_failure_leaves_a_bundle_that_replays(python, tmp_path, source, arguments, ending):
    (tmp_path / "port.py").write_text(source)
    for _ in range(2):
        result = command(*arguments, python=python, cwd=tmp_path)
        assert (result.returncode, ending in result.stderr) == (1, True), result.stderr
    _, bundle = tmp_path.glob(".perfguard/bundles/*")
    (tmp_path / "port.py").unlink()
    replay = command(bundle / "repro.py", python=python, cwd=tmp_path)
    assert replay.stdout.endswith("The failure reproduces.\n"), replay.stdout + replay.stderr


@pytest.mark.full_install
def test_mypy_catches_just_the_wrong_options(tmp_path):
    (tmp_path / "typed.py").write_text(TYPED)
    result = command("-m", "mypy", tmp_path / "typed.py", cwd=Path(pytest_perfguard.__file__).parents[1])
    flagged = {int(line.split(":")[1]) for line in result.stdout.splitlines() if ": error:" in line}
    assert flagged == {number for number, line in enumerate(TYPED.split("\n"), 1) if line.endswith("# wrong")}
