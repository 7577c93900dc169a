"""Recordings under pytest: the flag, the places, xdist, a killed run, the gate, and a script."""

import os
import subprocess
import sys

import pytest

TESTS = """
import os
from pytest_perfguard import recorded

def original():
    with open("made", "a") as log:
        log.write("x")
    return np.sin

@pytest.mark.perfguard(backends=["numpy", "onnxruntime"])
@pytest.mark.parametrize("size", [2, 3])
def test_port(perfguard, size):
    perfguard.compare(recorded(original), np.sin, np.arange(size) / 3)

class TestMore:
    def test_two(self, perfguard):
        perfguard.compare(recorded(original), np.sin, np.ones(2))
        perfguard.compare(abs, abs, 1)
        perfguard.compare(recorded(original), np.sin, np.ones(3))
"""


def recordings(pytester):
    return {
        path.relative_to(pytester.path).as_posix(): path.read_bytes() for path in pytester.path.rglob("*.recording")
    }


def test_record_and_then_check(pytester, run_tests, monkeypatch):
    monkeypatch.setenv("PERFGUARD_RECORD", "1")  # One that was left set must not make every check pass.
    result = run_tests(TESTS)
    result.assert_outcomes(failed=5)
    result.stdout.fnmatch_lines(["*does not exist.", "*: pytest --perfguard-record test_it.py::TestMore::test_two"])
    assert not (pytester.path / "made").exists() and not recordings(pytester)

    result = run_tests(TESTS, "--perfguard-record")
    result.assert_outcomes(passed=5)
    assert sum(line.startswith("wrote __recordings__") for line in result.outlines) == 4
    first = recordings(pytester)
    assert (pytester.path / "made").read_text() == "xxxx" and len(first) == 4
    assert all(name.startswith("__recordings__/test_it/") for name in first)

    run_tests(TESTS).assert_outcomes(passed=5)
    assert (pytester.path / "made").read_text() == "xxxx"

    for path in first:
        (pytester.path / path).unlink()
    result = run_tests(TESTS, "--perfguard-record", "-n2", subprocess=True)
    result.assert_outcomes(passed=5)
    assert recordings(pytester) == first and "wrote __recordings__" in result.stdout.str()
    assert "no test used" not in result.stdout.str() and not list(pytester.path.rglob("*.partial"))


@pytest.mark.parametrize(
    ("arguments", "is_listed"),
    [
        ([], True),
        (["-n2"], True),
        (["--perfguard-backends=jax"], True),
        (["-k", "two"], False),
        (["test_it.py::TestMore"], False),
    ],
)
def test_recordings_that_no_test_used(pytester, run_tests, arguments, is_listed):
    old = """
def test_{}(perfguard):
    {}
    perfguard.compare(recorded(original), np.sin, 1.0)
"""
    run_tests(TESTS + old.format("gone", "") + old.format("skipping", ""), "--perfguard-record")
    today = TESTS + old.format("skipping", "pytest.skip()")
    result = run_tests(today, "--perfguard-record", *arguments, subprocess="-n2" in arguments)
    listed = [line.replace(os.sep, "/") for line in result.outlines if line.startswith("no test used")]
    assert listed == ["no test used __recordings__/test_it/test_gone/1.recording; you may delete it"] * is_listed
    assert len(recordings(pytester)) == 6


def test_two_checks_with_one_path(run_tests):
    source = """
from pytest_perfguard import recorded
@pytest.mark.parametrize(("original", "x"), [(np.sin, 1.0), (np.sin, 1.0), (np.sin, 2.0), (np.cos, 1.0)])
def test(perfguard, original, x):
    perfguard.compare(recorded(lambda: original, path="golden"), np.sin, x)
"""
    result = run_tests(source, "--perfguard-record")
    result.assert_outcomes(passed=2, failed=2)
    result.stdout.fnmatch_lines(["E*another check of this run has recorded golden*"] * 2)


def test_a_recording_that_a_failure_has_kept_from_being_renewed_is_named(run_tests):
    source = """
from pytest_perfguard import recorded
def test(perfguard):
    for x in (1.0, 2.0):
        perfguard.compare(recorded(lambda: np.{}), np.sin, x)
"""
    assert "NOT RENEWED" not in run_tests(source.format("sin"), "--perfguard-record").stdout.str()
    lines = run_tests(source.format("cos"), "--perfguard-record").outlines
    assert ["2.recording" in line for line in lines if line.startswith("NOT RENEWED")] == [True]


def test_a_check_in_a_shared_fixture(run_tests):
    source = """
from pytest_perfguard import compare, recorded
@pytest.fixture(scope="module")
def checked():
    compare(recorded(lambda: np.sin, path="golden"), np.sin, 1.0)
def test(checked):
    pass
"""
    run_tests(source).stdout.fnmatch_lines(["*can run: pytest --perfguard-record"])
    run_tests(source, "--perfguard-record").stdout.fnmatch_lines(["wrote golden*"])
    run_tests(source).assert_outcomes(passed=1)


def test_a_killed_run_leaves_the_old_recording_whole(pytester, run_tests, monkeypatch):
    source = """
import os
from pytest_perfguard import recorded
def original(x):
    return os._exit(9) if x == 5 and "KILL" in os.environ else x + ("KILL" in os.environ)
def test(perfguard):
    perfguard.compare(recorded(lambda: original), abs, cases=range(9))
"""
    run_tests(source, "--perfguard-record").assert_outcomes(passed=1)
    before = recordings(pytester)
    monkeypatch.setenv("KILL", "")
    assert run_tests(source, "--perfguard-record", subprocess=True).ret == 9
    assert recordings(pytester) == before
    assert [path.name for path in pytester.path.glob("__recordings__/*/*/*")] == ["1.recording"]


def test_a_replay_uses_the_bundles_answers_and_records_nothing(pytester, run_tests):
    source = """
from pytest_perfguard import recorded
def test(perfguard):
    perfguard.compare(recorded(lambda: abs), lambda x: x + (x == {}), cases=range(9))
"""
    run_tests(source.format(7), "--perfguard-record").assert_outcomes(failed=1)
    (bundle,), before = pytester.path.glob(".perfguard/bundles/*"), recordings(pytester)
    result = run_tests(source.format(7), f"--perfguard-replay={bundle}", "--perfguard-record")
    result.stdout.fnmatch_lines(["*differs from recorded reference on case 7*"])
    assert recordings(pytester) == before
    (pytester.path / "__recordings__/test_it/test/1.recording").unlink()
    run_tests(source.format(-1), f"--perfguard-replay={bundle}").assert_outcomes(passed=1)


def test_hypothesis_is_refused(run_tests):
    source = """
from hypothesis import given, strategies
from pytest_perfguard import compare, recorded
@given(strategies.integers())
def test(x):
    compare(recorded(lambda: abs), abs, x)
"""
    run_tests(source, "--perfguard-record", subprocess=True).stdout.fnmatch_lines(["*Hypothesis draws new ones*"])


@pytest.mark.gate
def test_the_gate_still_judges_the_candidate(project):
    test = """
    import numpy as np
    from lib import work
    from pytest_perfguard import recorded
    def original():
        import only_where_it_runs
        return lambda x: x + x
    def test(perfguard):
        perfguard.compare(recorded(original), work, cases=[np.ones(2), np.ones(3)], max_regression=2)
    """
    project.write("tests/test_it.py", test)
    project.write("tests/only_where_it_runs.py", "")
    assert project.run("--perfguard-record") == 0, project.output
    (project.root / "tests/only_where_it_runs.py").unlink()
    project.write_library(seconds=0.03)
    assert project.run() == 1 and [check["kind"] for check in project.checks] == ["pass", "speed"], project.output
    assert project.command("replay", "--trust", project.checks[1]["bundle"]).returncode == 1


def test_a_script(tmp_path):
    (tmp_path / "port.py").write_text(
        "from pytest_perfguard import compare, recorded\n"
        "for words in ({'a', 'b', 'c', 'd'}, {'e'}):\n"
        "    compare(recorded(lambda: set), set, words)\n"
    )

    def run(switch, seed="1"):
        environment = {**os.environ, "PERFGUARD_RECORD": switch, "PYTHONHASHSEED": seed}
        return subprocess.run(
            [sys.executable, "port.py"], cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    assert "with the environment variable PERFGUARD_RECORD=1" in run("0").stderr
    assert "PERFGUARD_RECORD must be 1 or 0" in run("maybe").stderr
    assert run("1").stderr.count("perfguard: wrote __recordings__") == 2
    first = (file := tmp_path / "__recordings__/port/port/1.recording").read_bytes()
    assert (run("").returncode, run("", seed="2").stderr) == (0, "")
    file.unlink()
    assert run("true", seed="3").returncode == 0 and file.read_bytes() == first
