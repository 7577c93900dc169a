"""compare, batch_vs_loop and get_backend as plain functions."""

import doctest
import inspect
import json
import typing
import unittest

import numpy as np
import pytest

import pytest_perfguard
from pytest_perfguard import (
    Perfguard,
    PerfguardError,
    PerfguardFailure,
    PerfguardWarning,
    get_backend,
    load_bundle,
    typed_options,
)
from pytest_perfguard.api.host import hosting
from pytest_perfguard.api.standalone import StandaloneHost
from pytest_perfguard.checks.catalog import CHECKS
from pytest_perfguard.options import FOR_COMPARISONS, LIMITS, POLICIES, RULES, TOLERANCES


@pytest.fixture
def outside_pytest(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with hosting(StandaloneHost):
        yield


def test_each_failure_keeps_its_own_bundle(outside_pytest, tmp_path):
    failures = []
    for value in (-1.0, -2.0):
        with pytest.raises(PerfguardFailure, match=r"replay    perfguard replay --trust \.perfguard") as failure:
            pytest_perfguard.compare(abs, float, value)
        failures.append(failure.value.result.bundle)
    assert [load_bundle(bundle).args for bundle in failures] == [(-1.0,), (-2.0,)]
    assert failures[0].parent == tmp_path / ".perfguard/bundles"
    assert failures[0].name.startswith("test_each_failure_keeps_its_own_bundle-")


def test_a_warning_points_at_the_caller_and_a_skip_is_unittests(outside_pytest, pretend):
    def undecided(policy):
        return pytest_perfguard.compare(pretend(10), pretend(10), min_speedup=2, budget=1e-3, on_inconclusive=policy)

    with pytest.warns(PerfguardWarning, match="inconclusive") as caught:
        assert undecided("warn").verdict == "inconclusive"
    assert caught[0].filename == __file__
    with pytest.raises(unittest.SkipTest, match="inconclusive"):
        undecided("skip")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pytest_perfguard.compare(abs, abs, 1, min_sped=2), "Did you mean 'min_speedup'"),
        (lambda: pytest_perfguard.compare(abs, abs, 1, atol={"numpy": 1}), "given by backend"),
        (lambda: pytest_perfguard.batch_vs_loop(np.abs, np.ones(2), min_speedup=2), "not a limit of batch_vs_loop"),
        (lambda: pytest_perfguard.compare(abs, abs, 1, max_regression=1.2), "not a limit of compare"),
        (lambda: get_backend("nunpy"), "Did you mean 'numpy'"),
        (lambda: get_backend("cuda"), "stands for cupy, torch-cuda"),
        (lambda: get_backend(None), "not a list of backend names"),
    ],
)
def test_bad_input(outside_pytest, call, message):
    with pytest.raises(PerfguardError, match=message):
        call()


def test_a_backends_name_may_have_any_case():
    assert get_backend("NumPy") is get_backend("numpy")


def test_during_a_test_its_marker_the_ini_file_and_the_reports_apply(run_tests, pytester):
    pytester.makeini("[pytest]\nperfguard_atol = 1.5")
    source = """
    import unittest
    from pytest_perfguard import Perfguard, batch_vs_loop, compare

    @pytest.fixture(scope="module")
    def shared():
        assert compare(float, lambda x: x + 1.0, 0, min_speedup=1e9).speedup is None

    @pytest.mark.perfguard(atol=0, min_speedup=1e9)
    def test_marked(shared):
        compare(float, lambda x: x + 1.0, 0)

    def test_beside_the_fixture(perfguard):
        assert isinstance(perfguard, Perfguard)
        perfguard.compare(abs, abs, 1)
        batch_vs_loop(np.abs, np.ones(2))

    class Case(unittest.TestCase):
        def test_from_unittest(self):
            compare(float, lambda x: x + 1.0, 0)
    """
    flags = "--perfguard-json=report.json", "--perfguard-no-timing", "--perfguard-dir=out"
    result = run_tests(source, *flags)
    result.assert_outcomes(passed=2, failed=1)
    assert "pytest_perfguard/" not in result.stdout.str()
    checks = json.loads((pytester.path / "report.json").read_text())["checks"]
    assert [(check["name"], check["kind"]) for check in checks] == [
        ("test_marked", "mismatch"),
        ("test_beside_the_fixture", "pass"),
        ("test_beside_the_fixture #2", "pass"),
        ("Case::test_from_unittest", "pass"),
    ]
    assert checks[0]["bundle"].startswith(str(pytester.path / "out"))


@pytest.mark.parametrize(
    ("marker", "message"),
    [("min_batch_speedup=2", "*no check used the marker's*"), ("backends=['numpy']", "*ran only once*")],
)
def test_a_marker_cannot_vanish_beside_a_plain_function(run_tests, marker, message):
    source = f"import pytest_perfguard as pg\n@pytest.mark.perfguard({marker})\ndef test(): pg.compare(abs, abs, 1)"
    result = run_tests(source)
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines([message])


METHODS = [name for name, check in CHECKS.items() if not check.is_adopted]


@pytest.mark.parametrize("name", METHODS)
def test_the_typed_options_are_those_that_a_check_takes(name):
    annotation = inspect.signature(getattr(Perfguard, name)).parameters["options"].annotation
    typed = typing.get_type_hints(getattr(typed_options, annotation.removeprefix("Unpack[").removesuffix("]")))
    refused = {*LIMITS, *(() if CHECKS[name].is_comparison else FOR_COMPARISONS)}
    assert set(typed) == set(RULES) - refused | set(CHECKS[name].accepted_limits)
    assert typing.get_args(typed["on_inconclusive"]) == POLICIES
    assert set(typed_options.ToleranceOptions.__annotations__) == {*TOLERANCES, "per_output"} - {"max_error_ratio"}
    assert set(typed_options.OutputOptions.__annotations__) == {*TOLERANCES, "check"}


DOCUMENTED = [
    *(getattr(pytest_perfguard, name) for name in ("compare", "batch_vs_loop", "diff", "get_backend", "load_bundle")),
    *(getattr(Perfguard, name) for name in METHODS),
    pytest_perfguard.Backend.load,
]


@pytest.mark.parametrize("function", DOCUMENTED, ids=lambda function: function.__qualname__)
def test_a_docstring_names_each_argument_and_its_example_runs(outside_pytest, function):
    for name in set(inspect.signature(function).parameters) - {"self"}:
        assert f"{name}: " in function.__doc__
    names = {"np": np, "perfguard": Perfguard(StandaloneHost())}
    (example,) = doctest.DocTestFinder().find(function, globs=names)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert (failed, attempted > 0) == (0, True)


def test_a_shared_fixture_takes_no_tests_marker_in_its_teardown(run_tests):
    source = """
    from pytest_perfguard import compare

    @pytest.fixture(scope="module")
    def shared():
        yield
        compare(lambda: 1.0, lambda: 50.0)

    @pytest.mark.perfguard(atol=100)
    def test(shared):
        compare(lambda: 1.0, lambda: 50.0)
    """
    result = run_tests(source)
    result.assert_outcomes(passed=1, errors=1)
    result.stdout.fnmatch_lines(["1 check: 1 passed"])


def test_methods_of_one_name_keep_their_own_bundles(outside_pytest):
    class First:
        def test_port(self):
            pytest_perfguard.compare(abs, float, -1)

    class Second(First):
        pass

    for case in (First, Second):
        with pytest.raises(PerfguardFailure) as failure:
            case().test_port()
        manifest = load_bundle(failure.value.result.bundle).manifest
        assert (manifest["test"], manifest["position"]) == (f"test_functions.py::{case.__name__}::test_port", 1)


def test_an_exception_from_post_keeps_its_type(outside_pytest):
    with pytest.raises(StopIteration):
        pytest_perfguard.compare(abs, abs, 1, post=lambda _: next(iter([])))
