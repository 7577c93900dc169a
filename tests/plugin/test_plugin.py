"""The plugin, through real pytest runs."""

import pytest
from samples import SLOW

from pytest_perfguard.plugin.settings import read_settings

# Records each check's merged options, with no need to time anything.
SPY = """
    import dataclasses
    from pytest_perfguard.checks import catalog

    @pytest.fixture(autouse=True)
    def seen(monkeypatch):
        options, real = [], catalog.CHECKS["compare"]
        spy = lambda case, runtime: options.append(case.options) or real.run(case, runtime)
        monkeypatch.setitem(catalog.CHECKS, "compare", dataclasses.replace(real, run=spy))
        return options
"""


def test_precedence(run_tests, pytester):
    pytester.makeini("[pytest]\nperfguard_atol = 7\nperfguard_alpha = 0.07\nperfguard_budget = 7")
    source = """
    pytestmark = pytest.mark.perfguard(atol=6, threads=6, min_speedup=1e9)

    @pytest.mark.perfguard(atol=5, rtol=5, min_speedup=None)
    class Test:
        @pytest.mark.perfguard(atol=4)
        @pytest.mark.parametrize("own", [4, pytest.param(3, marks=pytest.mark.perfguard(atol=3))])
        def test(self, perfguard, seen, own):
            perfguard.compare(abs, abs, 1)
            perfguard.compare(abs, abs, 1, atol=2, budget=2)
            assert [options.atol for options in seen] == [own, 2]
            last = seen[-1]
            assert (last.budget, last.rtol, last.threads, last.alpha, last.min_speedup) == (1, 5, 6, 0.07, None)
    """
    run_tests(SPY + source, "--perfguard-budget=1").assert_outcomes(passed=2)


@pytest.mark.full_install
def test_values_by_backend_fall_through(run_tests):
    source = """
    pytestmark = pytest.mark.perfguard(atol={"default": 1}, rtol={"default": 2, "cuda": 9}, min_cosine=0.5)

    @pytest.mark.perfguard(backends=["NumPy", "torch"], atol={"Torch": 3})
    def test(perfguard, seen):
        perfguard.compare(abs, abs, 1)
        assert (seen[0].atol, seen[0].rtol) == ({"numpy": 1, "torch": 3}[perfguard.backend.name], 2)
        assert seen[0].min_cosine == {"numpy": 0.5, "torch": None}[perfguard.backend.name]
    """
    run_tests(SPY + source).assert_outcomes(passed=2)


@pytest.mark.parametrize(
    ("marker", "body", "message"),
    [
        ("min_sped=2", "", "unknown option 'min_sped'*Did you mean 'min_speedup'"),
        ("backend=['numpy']", "", "Did you mean 'backends'"),
        ("2", "", "options by name"),
        ("min_speedup=0", "", "min_speedup=0*must be a number above 0"),
        ("min_speedup=float('nan')", "", "min_speedup=nan*must be"),
        ("min_speedup='2x'", "", "min_speedup='2x'*must be"),
        ("min_speedup=True", "", "must be"),
        ("backends=[]", "", "is empty"),
        ("backends=['onxruntime']", "", "Did you mean 'onnxruntime'"),
        ("backends=[3]", "", "not a list of backend names"),
        ("backends=['numpy'], atol={'numpi': 1}", "", "Did you mean 'numpy'"),
        ("backends=['numpy'], min_speedup={'torch': 2}", "", "value for torch, but this test runs on numpy"),
        ("backends=['cupy'], min_sped=2", "", "unknown option"),
        ("min_speedup={'torch': 2}", "", "does not run once for each backend"),
        ("min_speedup=2", "", "no check used the marker's min_speedup"),
        ("min_speedup=2", "perfguard.batch_vs_loop(np.abs, np.ones(2))", "no check used the marker's min_speedup"),
        ("", "perfguard.compare(abs, abs, 1, min_batch_speedup=2)", "not a limit of compare"),
        ("", "perfguard.compare(abs, abs, 1, backends=['numpy'])", "belongs on the marker"),
        ("", "perfguard.compare(abs, abs, 1, rtoll=1)", "Did you mean 'rtol'"),
        ("min_cosine=0.9, atol=1", "", "min_cosine takes the place of rtol and atol"),
        ("", "perfguard.compare(np.sum, np.sum, [1], axis=0)", "go in kwargs="),
        ("", "perfguard.backend", "does not run once for each backend"),
        ("backends=['numpy']", "perfguard.backend.load(jax=abs)", "no implementation for numpy"),
    ],
)
def test_a_gate_cannot_vanish(run_tests, marker, body, message):
    result = run_tests(
        f"@pytest.mark.perfguard({marker})\ndef test(perfguard):\n    {body or 'pass'}\ndef test_2(): pass"
    )
    outcomes = result.parseoutcomes()
    assert (outcomes["passed"], outcomes.get("failed", 0) + outcomes.get("errors", 0)) == (1, 1)
    result.stdout.fnmatch_lines([f"E *{message.replace('[', '[[]')}*"])


@pytest.mark.full_install
@pytest.mark.parametrize("body", ["load(abs)", "xp.sin"])
def test_a_backend_that_cannot_take_the_model_skips_unless_it_is_named(run_tests, body):
    source = f"""
    @pytest.mark.parametrize("_", [1, pytest.param(2, marks=pytest.mark.perfguard(atol={{"onnxruntime": 1}}))])
    def test_default(perfguard_backend, _):
        perfguard_backend.{body}

    @pytest.mark.perfguard(backends=["onnxruntime"])
    def test_named(perfguard_backend):
        perfguard_backend.{body}
    """
    run_tests(source, "--perfguard-backends=onnxruntime").assert_outcomes(skipped=1, failed=2)


def test_markers_in_the_wrong_place(run_tests):
    source = """
    @pytest.mark.perfguard(min_speedup=2)
    def test_no_fixture(): pass

    @pytest.mark.parametrize("x", [pytest.param(1, marks=pytest.mark.perfguard(backends=["numpy"]))])
    def test_param(perfguard, x): pass

    @pytest.mark.perfguard(min_speedup=2, backends=["numpy"])
    class TestDefaults:
        def test_plain(self): pass
    """
    result = run_tests(source)
    result.assert_outcomes(passed=1, failed=1, errors=1)
    result.stdout.fnmatch_lines_random(["*uses neither*", "*no effect on a pytest.param*"])


def test_no_timing_checks_outputs_and_says_so(run_tests):
    source = """
    @pytest.mark.perfguard(min_speedup=1e9)
    @pytest.mark.parametrize("other", [abs, str])
    def test(perfguard, other):
        assert perfguard.compare(abs, other, 1).speedup is None
    """
    result = run_tests(source, "--perfguard-no-timing")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["*(not timed)*pass", "speed limits were not checked*"])


def test_results_failures_and_the_summary(run_tests):
    source = """
    import dataclasses
    from pytest_perfguard import PerfguardError, PerfguardFailure

    def test_fast(perfguard):
        result = perfguard.compare(slow, lambda: 1, min_speedup=2)
        assert result.verdict == "pass" and result.diff.ok and result.bundle is None
        assert 2 < result.interval[0] <= result.speedup <= result.interval[1]
        with pytest.raises(dataclasses.FrozenInstanceError):
            result.verdict = "fail"

    def test_wrong(perfguard):
        with pytest.raises(PerfguardFailure) as caught:
            perfguard.compare(abs, lambda x: x, -1.0)
        assert isinstance(caught.value, AssertionError) and not issubclass(PerfguardError, AssertionError)
        assert caught.value.result.diff.max_abs == 2 and caught.value.result.bundle.is_dir()
        perfguard.compare(lambda: 1, slow, max_slowdown=2)
    """
    result = run_tests(SLOW + source)
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(
        [
            "E * replay    perfguard replay --trust .perfguard/bundles/test_wrong-*",
            "check *time *speedup *interval *limit *max abs diff *verdict",
            "test_fast *x *x to *x *min_speedup=2 *0 *pass",
            "test_wrong *2.0e+00 *caught (outputs)",
            "test_wrong #2 *max_slowdown=2 *FAIL (speed)",
            "3 checks: 1 passed, 1 failed, 1 caught",
        ]
    )


def test_the_user_sees_their_own_traceback_and_the_side(run_tests):
    source = """
    def broken(x):
        return x["nope"]
    def test(perfguard):
        perfguard.compare(len, broken, {})
    """
    result = run_tests(source)
    result.stdout.fnmatch_lines(['>*return x[[]"nope"]', "E*KeyError*", "E*the candidate raised this", "E*replay*"])
    assert "pytest_perfguard/" not in result.stdout.str()


@pytest.mark.parametrize(
    ("arguments", "outcome"),
    [
        ([], {"passed": 1, "warnings": 1}),
        (["-Werror"], {"failed": 1}),
        (["--perfguard-on-inconclusive=SKIP"], {"skipped": 1}),
        (["--perfguard-on-inconclusive=fail", "-Werror"], {"failed": 1}),
    ],
)
def test_inconclusive(run_tests, arguments, outcome):
    source = """
    def test(perfguard):
        perfguard.compare(slow, slow, min_speedup=1e6, budget=1e-4, on_inconclusive="warn")
    """
    result = run_tests(SLOW + source, *arguments)
    assert result.parseoutcomes() == outcome
    result.stdout.fnmatch_lines(["*inconclusive*"])


ON_EACH = """
    @pytest.fixture(scope="module")
    def fn(perfguard_backend):
        print("built for", perfguard_backend.name)
        return perfguard_backend.load(lambda x: x + 1)

    @pytest.mark.parametrize("size", [1, 2])
    def test(perfguard, perfguard_backend, fn, size):
        assert perfguard.backend is perfguard_backend
        perfguard.compare(lambda x: x + 1, fn, np.ones(size))
"""


@pytest.mark.full_install
def test_the_default_backends_skip_what_cannot_take_the_model(run_tests):
    result = run_tests(ON_EACH, "-s", "--perfguard-backends=numpy,torch onnxruntime")
    result.assert_outcomes(passed=4, skipped=2)
    assert result.stdout.str().count("built for") == 3
    result.stdout.fnmatch_lines(["skipped 2 tests on onnxruntime: *cannot run a Python function*"])


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--perfguard-require=numpy"], 0, "*passed*"),
        (["--perfguard-require=onnxruntime"], 1, "*asks for onnxruntime, but the test skipped*"),
        (["--perfguard-require=jax"], 1, "FAILED*asks for jax, but no check ran on it"),
        (["--perfguard-require=cuda", "--perfguard-backends=numpy"], 1, "FAILED*asks for cuda*"),
        (["--perfguard-require=numpy", "-k", "nothing"], 1, "FAILED*asks for numpy*"),
        (["--perfguard-backends=jax"], 0, "*none of its backends*"),
    ],
)
@pytest.mark.full_install
def test_require_and_filter(run_tests, arguments, status, message):
    result = run_tests(ON_EACH, *arguments)
    assert result.ret == status
    result.stdout.fnmatch_lines([message])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pytest.ini", "[pytest]\nperfguard_backends = NumPy, torch  # fast ones\nperfguard_atol = 5"),
        ("pytest.ini", "[pytest]\nperfguard_backends =\n  numpy\n  torch\nperfguard_atol = '5'"),
        ("pyproject.toml", "[tool.pytest.ini_options]\nperfguard_backends = ['numpy', 'torch']\nperfguard_atol = 5"),
        ("pyproject.toml", "[tool.pytest]\nperfguard_backends = 'numpy torch'\nperfguard_atol = 5.0"),
        ("pyproject.toml", "[tool.pytest]\nperfguard_backends = ['numpy', 'TORCH']\nperfguard_atol = '5'"),
    ],
)
@pytest.mark.full_install
def test_settings_as_people_type_them(run_tests, pytester, name, text):
    (pytester.path / name).write_text(text)
    source = "def test(perfguard, perfguard_backend):\n    perfguard.compare(lambda: 1.0, lambda: 5.0)"
    run_tests(source).assert_outcomes(passed=2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-o", "perfguard_min_sped=2"], "*Did you mean 'perfguard_min_speedup'*"),
        (["-o", "perfguard_min_speedup=fast"], "*must be a number above 0*"),
        (["-o", "perfguard_backends="], "*is empty*"),
        (["-o", "perfguard_max_bundle_size=big"], "*must be a size*"),
        (["--perfguard-budget=0"], "*seconds above 0*"),
        (["--perfguard-require=gpu"], "*unknown backend 'gpu'*"),
    ],
)
def test_bad_settings_stop_the_run(run_tests, arguments, message):
    result = run_tests("def test(): pass", *arguments)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines([message])


@pytest.mark.parametrize(
    ("typed", "command"),
    [('"make ext"', "make ext"), ('"my cc" -o "a b"; true # done', '"my cc" -o "a b"; true # done')],
)
def test_the_build_command_as_it_is_typed_in_an_ini_file(pytester, everything_imported, typed, command):
    pytester.makeini(f"[pytest]\nperfguard_build = {typed}")
    assert read_settings(pytester.parseconfig()).gate.build == command


@pytest.mark.parametrize(
    ("required", "outcomes"), [("cuda", {"passed": 2, "skipped": 1}), ("onnxruntime-cuda", {"passed": 2, "failed": 1})]
)
def test_requiring_cuda_lets_a_backend_skip_a_kind_of_model_that_it_never_runs(
    run_tests, monkeypatch, required, outcomes
):
    from pytest_perfguard.backends import registry
    from pytest_perfguard.backends.numpy import NumpyBackend
    from pytest_perfguard.backends.onnxruntime.backend import OrtBackend

    def on_the_cpu(name):
        backend = OrtBackend() if name == "onnxruntime-cuda" else NumpyBackend()
        backend.name = name
        return backend

    monkeypatch.setattr(registry, "_create", on_the_cpu)
    source = """
        def test(perfguard, perfguard_backend):
            perfguard.compare(abs, perfguard_backend.load(abs), np.ones(2))
    """
    run_tests(source, "--perfguard-backends=cuda", f"--perfguard-require={required}").assert_outcomes(**outcomes)


def test_a_backend_that_cannot_take_the_model_skips_at_the_tests_line(run_tests):
    source = """
        from pytest_perfguard.errors import UnsupportedModelError

        def test(perfguard_backend):
            raise UnsupportedModelError("numpy", "not this model")
    """
    run_tests(source, "--perfguard-backends=numpy").stdout.fnmatch_lines(["SKIPPED * test_it.py:6: not this model"])
