"""Our timings in pytest-benchmark, and its flags."""

import json

import pytest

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
