"""Replaying a bundle in this process, and with today's code."""

import os

import numpy as np
import pytest
from helpers import bundle_of, command, compare_assertion

from pytest_perfguard import load_bundle
from pytest_perfguard.cli import main


def test_a_failure_that_does_not_reproduce(tmp_path, monkeypatch, capsys):
    def depends_on_environment():
        return int(os.environ["OMP_NUM_THREADS"])

    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    arguments = [
        "replay",
        "--trust",
        str(bundle_of(compare_assertion(lambda: 1, depends_on_environment), tmp_path).path),
    ]
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert main(arguments) == 0
    output = capsys.readouterr().out
    for line in ("the candidate DIFFERS from the saved one", "OMP_NUM_THREADS: was 2, now 1", "did not reproduce"):
        assert line in output
    monkeypatch.delenv("OMP_NUM_THREADS")
    assert main(arguments) == 2


@pytest.mark.full_install
def test_replay_restores_threads_and_settings(tmp_path, capsys):
    import torch

    from pytest_perfguard.backends.state import use_settings

    def settings():
        return torch.get_num_threads(), str(torch.get_default_dtype())

    before = settings()
    with use_settings({"torch": {"threads": 3, "default_dtype": "float64"}}):
        path = bundle_of(compare_assertion(settings, lambda: (0, "")), tmp_path).path
    assert main(["replay", "--trust", str(path)]) == 1
    assert capsys.readouterr().out.count("equals the saved one") == 2
    assert settings() == before


TODAY = """
    import dataclasses

    @dataclasses.dataclass
    class Batch:
        values: np.ndarray

    def test_other(): pass

    def test(perfguard):
        perfguard.compare(abs, abs, 1)
        {}
"""


def test_todays_code_runs_on_the_saved_inputs(run_tests, pytester):
    def run(candidate, value, *arguments):
        check = f"perfguard.compare(lambda b: abs(b.values), {candidate}, Batch(np.array([{value}])))"
        return run_tests(TODAY.format(check), *arguments)

    run("lambda b: b.values", -1.0).assert_outcomes(failed=1, passed=1)
    (bundle,) = (pytester.path / ".perfguard/bundles").iterdir()
    flag = f"--perfguard-replay={bundle}"
    run("lambda b: b.values", 1.0, flag).assert_outcomes(failed=1, deselected=1)
    run("lambda b: -b.values * isinstance(b, Batch)", 1.0, flag).assert_outcomes(passed=1, deselected=1)
    assert np.array_equal(load_bundle(bundle).args[0].values, [-1])
    without_the_check = run_tests(TODAY.format("pass"), flag)
    assert without_the_check.ret == 1
    without_the_check.stdout.fnmatch_lines(["*the saved inputs were not used*"])
    run_tests("def test_renamed(): pass", flag).stderr.fnmatch_lines(["*not among the collected tests*"])


@pytest.mark.full_install
def test_a_module_with_a_parametrized_weight_replays(tmp_path):
    import torch

    module = torch.nn.utils.parametrizations.weight_norm(torch.nn.Linear(4, 4))
    bundle = bundle_of(compare_assertion(module, abs, torch.ones(3, 4)), tmp_path)
    replay = command("-m", "pytest_perfguard", "replay", "--trust", bundle.path).stdout
    assert "the output of the reference (torch) equals the saved one" in replay and "The failure reproduces" in replay
