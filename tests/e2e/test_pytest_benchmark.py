"""Our timings in pytest-benchmark, and its flags."""

import json

import pytest
from projects import PLUGINS_APART

TIMED = """
import time

def test_timed(perfguard):
    perfguard.compare(lambda: time.sleep(0.003) or 1, lambda: 1, min_speedup={limit})

def test_outputs(perfguard):
    perfguard.compare(abs, abs, 1)

def test_plain():
    pass
"""


@pytest.mark.parametrize("workers", [[], ["-n1"]])
def test_both_sides_reach_pytest_benchmark(pytester, workers):
    pytester.makepyfile(test_it=TIMED.format(limit=2))
    result = pytester.runpytest_subprocess("--benchmark-json=out.json", "--benchmark-save=first", *workers)
    result.stdout.fnmatch_lines(["test_timed (candidate) *", "test_timed (reference) *"])
    reference, candidate = json.loads((pytester.path / "out.json").read_text())["benchmarks"]
    assert reference["fullname"] == "test_it.py::test_timed (reference)"
    assert reference["stats"]["min"] >= 0.003 > 10 * candidate["stats"]["median"]
    again = pytester.runpytest_subprocess("--benchmark-compare", *workers)
    again.stdout.fnmatch_lines_random(["test_timed (reference) (0001_first)*", "test_timed (reference) (NOW)*"])


@pytest.mark.parametrize(
    ("flags", "outcomes", "line"),
    [
        (["--benchmark-only"], {"failed": 1, "passed": 1, "skipped": 1}, "2 checks*"),
        (["--benchmark-skip"], {"passed": 2, "skipped": 1}, "speed limits were not checked: --benchmark-skip"),
        (["--benchmark-disable"], {"passed": 3}, "speed limits were not checked: --benchmark-disable"),
        (["--benchmark-disable", "--benchmark-enable"], {"failed": 1, "passed": 2}, "2 checks*"),
    ],
)
def test_pytest_benchmarks_flags(pytester, flags, outcomes, line):
    pytester.makepyfile(TIMED.format(limit=1e9))
    result = pytester.runpytest_subprocess(*flags)
    result.assert_outcomes(**outcomes)
    result.stdout.fnmatch_lines([line])


@pytest.mark.parametrize("flag", ["--benchmark-skip", "--benchmark-disable"])
def test_a_flag_that_was_not_typed_leaves_our_timing_on(pytester, monkeypatch, flag):
    pytester.makepyfile(TIMED.format(limit=1e9))
    pytester.runpytest_subprocess("-o", f"addopts={flag}").assert_outcomes(failed=1, passed=2)
    monkeypatch.setenv("PYTEST_ADDOPTS", flag)
    pytester.runpytest_subprocess("-n1").assert_outcomes(failed=1, passed=2)


def test_codspeed_leaves_our_timing_on(pytester, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(PLUGINS_APART))
    pytester.makepyfile(TIMED.format(limit=1e9) + "import pytest\npytestmark = pytest.mark.benchmark")
    result = pytester.runpytest_subprocess("--codspeed", "--codspeed-max-rounds=1", "-pno:randomly", "-k", "test_timed")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["codspeed: *", "*min_speedup=1e+09 required*"])


def test_rows_are_grouped_by_the_tests_own_parameters(pytester):
    sized = """
import pytest
@pytest.mark.parametrize("n", [3, 4])
def test_sized(perfguard, n):
    perfguard.track(abs, n)
"""
    pytester.makepyfile(TIMED.format(limit=2) + sized)
    result = pytester.runpytest_subprocess("--benchmark-group-by=param:n", "--perfguard-budget=0.2")
    assert result.ret == 0
    result.stdout.fnmatch_lines_random(["*benchmark 'n=3'*", "*benchmark 'n=4'*", "*benchmark 'n=None'*"])


def test_a_changed_pytest_benchmark_gives_a_warning(pytester):
    pytester.makeconftest("import pytest_benchmark.stats\ndel pytest_benchmark.stats.Metadata")
    pytester.makepyfile(TIMED.format(limit=2))
    result = pytester.runpytest_subprocess("--benchmark-autosave")
    result.assert_outcomes(passed=3)
    result.stdout.fnmatch_lines(["warning: timings were not passed to this version of pytest-benchmark*"])


@pytest.mark.parametrize(
    ("flags", "is_shown"), [([], False), (["--benchmark-min-rounds=2"], False), (["--benchmark-sort=name"], True)]
)
def test_our_rows_are_in_its_table_only_when_a_flag_asks(pytester, flags, is_shown):
    pytester.makepyfile(TIMED.format(limit=2) + "\ndef test_its_own(benchmark):\n    benchmark.pedantic(int)")
    output = pytester.runpytest_subprocess(*flags).stdout.str()
    assert ("test_timed (candidate)" in output, "\ntest_its_own " in output) == (is_shown, True)
