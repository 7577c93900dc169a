"""pytest and the summary agree, and fixtures on a backend are built no more often than their scope says."""

import json

import pytest

UNDECIDED = """
    import time
    def test(perfguard):
        perfguard.compare(lambda: time.sleep(0.01) or 1, lambda: time.sleep(0.01) or 1, max_slowdown=1.9,
                          budget=0.01, on_inconclusive="warn")
"""


@pytest.mark.parametrize(("flags", "failed"), [([], 0), (["-Werror"], 1)])
def test_a_warning_that_fails_the_test_fails_the_check(run_tests, pytester, flags, failed):
    result = run_tests(UNDECIDED, "--perfguard-json=report.json", *flags)
    result.assert_outcomes(passed=1 - failed, failed=failed)
    assert f"1 check: 1 {'failed' if failed else 'inconclusive'}" in result.stdout.str()
    (check,) = json.loads((pytester.path / "report.json").read_text())["checks"]
    assert (check["kind"], check["verdict"]) == ("warning" if failed else "pass", "inconclusive")


FIXTURES = """
import pytest

def log(text):
    with open("built", "a") as file:
        print(text, file=file)

@pytest.fixture(scope="session")
def model(perfguard_backend):
    log(perfguard_backend.name)

@pytest.fixture(scope="module")
def of_module(request):
    log(request.module.__name__)
"""
MODULE = """
import pytest

@pytest.mark.perfguard(backends={backends})
def test_plain(perfguard_backend): pass

@pytest.mark.perfguard(backends={backends})
def test_model(model, perfguard): perfguard.compare(abs, abs, 1)
"""


def test_a_session_fixture_is_built_once_for_each_backend(run_tests, pytester):
    pytester.makeconftest(FIXTURES)
    lists = [["numpy", "onnxruntime"], ["onnxruntime", "numpy"], ["onnxruntime"]]
    pytester.makepyfile(**{f"test_{number}": MODULE.format(backends=each) for number, each in enumerate(lists)})
    run_tests("").assert_outcomes(passed=10)
    assert sorted((pytester.path / "built").read_text().split()) == ["numpy", "onnxruntime"]


def test_without_one_each_module_still_runs_in_one_piece(run_tests, pytester):
    pytester.makeconftest(FIXTURES)
    test = "def test(of_module, perfguard_backend): pass"
    pytester.makepyfile(test_a=test, test_b=test)
    run_tests("", "--perfguard-backends=numpy,onnxruntime").assert_outcomes(passed=4)
    assert (pytester.path / "built").read_text().split() == ["test_a", "test_b"]
