"""The plugin, in pytest processes of their own."""

import pytest
from helpers import command
from samples import SLOW


def test_loading_the_plugin_imports_no_numpy(pytester):
    pytester.makepyfile(
        """
        import sys
        def test(pytestconfig):
            assert pytestconfig.pluginmanager.has_plugin("perfguard")
            assert not {"numpy", "scipy", "torch", "cloudpickle", "threadpoolctl"} & set(sys.modules)
        """
    )
    result = pytester.runpytest_subprocess()
    result.assert_outcomes(passed=1)
    assert "= perfguard =" not in result.stdout.str()
    assert not (pytester.path / ".perfguard").exists()


def test_a_numpy_check_imports_no_framework(run_tests):
    source = """
    import sys
    def test(perfguard):
        perfguard.compare(np.sin, np.sin, np.ones(3), measure=True, budget=0.01)
        assert not {"torch", "jax", "pandas", "onnxruntime", "scipy.stats"} & set(sys.modules)
    """
    run_tests(source, subprocess=True).assert_outcomes(passed=1)


def test_under_xdist_the_summary_is_whole_and_bundles_do_not_collide(run_tests, pytester):
    source = """
    @pytest.mark.parametrize("x", range(4))
    @pytest.mark.perfguard(backends=["numpy"])
    def test(perfguard, x):
        perfguard.compare(abs, lambda x: -x, np.float64(x))
    """
    result = run_tests(source, "-n2", "--perfguard-require=numpy", subprocess=True)
    result.stdout.fnmatch_lines(["4 checks: 1 passed, 3 failed"])
    assert "FAILED: " not in result.stdout.str()
    assert len(list((pytester.path / ".perfguard/bundles").iterdir())) == 3


def test_coverage_pauses_while_timing_and_goes_on_after_a_timeout(run_tests, pytester):
    source = """
    import gc, sys
    def traced():
        seen.add(sys.gettrace())
        return 1

    seen = set()

    def test_paused(perfguard):
        perfguard.compare(traced, traced, measure=True, budget=0.05)
        assert None in seen

    @pytest.mark.timeout(0.5)
    def test_cut_short(perfguard):
        perfguard.compare(slow, slow, min_speedup=1, alpha=1e-300, budget=60)  # pragma: no cover

    def test_afterwards():
        assert gc.isenabled()
    """
    result = run_tests(SLOW + source, "--cov=test_it", subprocess=True)
    result.assert_outcomes(passed=2, failed=1)
    result.stdout.fnmatch_lines(["E*Timeout*", "test_it.py * 100%"])


def test_a_long_check_shows_progress_on_a_terminal_only(run_tests, pytester, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(pytester.path))  # a lock of its own, or it may show a wait instead
    source = """
    def test(perfguard, monkeypatch):
        monkeypatch.setattr("pytest_perfguard.plugin.progress._QUIET_SECONDS", 0.01)
        perfguard.compare(slow, lambda: 1, min_speedup=2)
    """
    assert "timing for" not in run_tests(SLOW + source).stdout.str()
    on_terminal = command("-c", "import pty, sys; pty.spawn([sys.executable, '-m', 'pytest'])", cwd=pytester.path)
    assert "timing for 0 s: " in on_terminal.stdout


def test_caches_are_emptied_when_the_run_ends(pytester):
    pytester.makepyfile("import pytest_perfguard as pg\ndef test(): pg.get_backend('numpy').was_used = True")
    script = "import pytest, pytest_perfguard as pg; assert pytest.main([]) == 0; pg.get_backend('numpy').was_used"
    assert "has no attribute 'was_used'" in command("-c", script, cwd=pytester.path).stderr


def test_a_wait_for_another_process_shows(run_tests, pytester, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(pytester.path))
    source = """
    import filelock
    from pytest_perfguard.plugin.progress import Progress

    def test(perfguard, monkeypatch):
        monkeypatch.setattr("pytest_perfguard.plugin.progress._QUIET_SECONDS", 0.01)
        lock = filelock.FileLock("pytest-perfguard.lock", thread_local=False)
        lock.acquire()
        write = Progress._write
        monkeypatch.setattr(Progress, "_write", lambda *args: (write(*args), lock.release()))
        perfguard.compare(abs, abs, 1, measure=True, budget=0.1)
    """
    assert run_tests(source, subprocess=True).stdout.str().count("waiting for another process") == 1
    on_terminal = command("-c", "import pty, sys; pty.spawn([sys.executable, '-m', 'pytest'])", cwd=pytester.path)
    assert "waiting for another process" in on_terminal.stdout


@pytest.mark.full_install
def test_compilations_count_when_the_callable_is_first_to_import_jax(run_tests):
    source = """
    import sys

    def serve(x):
        import jax
        return jax.jit(lambda x: x + 1)(x)

    def test(perfguard):
        assert "jax" not in sys.modules
        assert perfguard.cold_start(serve, [(1.0,), (2.0,)], max_compiles=2).compiles == 2
        assert not any("perfguard" in type(finder).__module__ for finder in sys.meta_path)
    """
    run_tests(source, "-Werror", subprocess=True).assert_outcomes(passed=1)
