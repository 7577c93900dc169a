"""scaling, cold_start, max_memory_ratio and tune, from a pytest run to the replay of its bundle."""

import json

from helpers import command, run

from pytest_perfguard.checks.check import Assertion
from pytest_perfguard.options import Options


def scaling(fn, sizes, **options):
    return run(
        Assertion("scaling", {"fn": fn, "make_args": lambda size: (size,)}, (), Options(**options), {"sizes": sizes})
    )


def cold_start(fn, calls, **options):
    return run(Assertion("cold_start", {"fn": fn}, tuple(calls), Options(**options)))


SOURCE = """
    import time

    @pytest.mark.perfguard(max_exponent=1.2)
    def test_grows(perfguard):
        perfguard.scaling(lambda n: time.sleep(1e-6 * n**2), lambda n: (n,), np.array([3, 30, 120]))

    @pytest.mark.perfguard(backends=["jax"], max_compiles=1)
    def test_compiles(perfguard):
        import jax
        perfguard.cold_start(jax.jit(lambda x: x["a"] + 1), [({"a": np.ones(n, "f4")},) for n in (1, 2)])

    def test_memory(perfguard):
        perfguard.compare(lambda: 0.0, lambda: np.zeros(10**6).sum(), max_memory_ratio=2)
"""


def test_each_has_a_row_reports_and_a_bundle_that_replays(run_tests, pytester):
    result = run_tests(SOURCE, "--perfguard-json=report.json", "--perfguard-html=report.html", subprocess=True)
    rows = [
        "test_grows*exponent*FAIL (speed)",
        "test_compiles*2 compilations*FAIL (compiles)",
        "test_memory*FAIL (memory)",
    ]
    result.stdout.fnmatch_lines(rows)
    assert "seconds per call by size" in (pytester.path / "report.html").read_text()
    for check in json.loads((pytester.path / "report.json").read_text())["checks"]:
        replay = command("-m", "pytest_perfguard", "replay", "--trust", check["bundle"])
        assert replay.stdout.endswith("The failure reproduces.\n"), replay.stdout + replay.stderr


def tune(build, space, chosen=None, **options):
    return run(Assertion("tune", {"build": build, "space": space, "chosen": chosen}, (), Options(**options)))


def test_a_failure_ranks_the_settings_and_bundles_the_two(run_tests, pytester):
    source = """
    import time
    def test(perfguard):
        build = lambda pause: lambda x: time.sleep(pause) or x
        perfguard.tune(build, {"pause": [0.005, 0]}, np.ones(2), chosen={"pause": 0.005}, max_regret=2)
    """
    flags = "--perfguard-json=report.json", "--perfguard-html=report.html"
    run_tests(source, *flags, subprocess=True).stdout.fnmatch_lines(
        ["test *tried 2 of 2*FAIL (speed)", "*2 *pause=0.005*chosen"]
    )
    (check,) = json.loads((pytester.path / "report.json").read_text())["checks"]
    assert "<td>pause=0</td>" in (pytester.path / "report.html").read_text()
    replay = command("-m", "pytest_perfguard", "replay", "--trust", check["bundle"])
    assert replay.stdout.endswith("The failure reproduces.\n"), replay.stdout + replay.stderr
    again = run_tests(
        source.replace("time.sleep(pause)", "None"), f"--perfguard-replay={check['bundle']}", subprocess=True
    )
    again.assert_outcomes(passed=1)
