"""Bundles from a real pytest run replay once the project is gone."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import bundle_of, command, compare_case, environment_with

from pytest_perfguard import load_bundle
from pytest_perfguard.cli import main

TESTS = Path(__file__).parent
REPLAYABLE = [
    *("lambdas", "classes", "project_modules", "raises", "custom_check", "slow", "batch_mismatch", "batch_slow"),
    *("backend_closure", "exported", "sessions", "pipeline", "jax_in_64_bits", "compiled", "method"),
]
LOST = {
    "lost_lock": "the candidate (TypeError: cannot pickle '_thread.lock' object)",
    "lost_request": "the reference (it refers to pytest's",
    "lost_overwritten": "has changed since its session was made",
}


@pytest.fixture(scope="module")
def failed_run(tmp_path_factory):
    home = tmp_path_factory.mktemp("away")
    project = shutil.copytree(TESTS / "data/project", home / "project")
    shutil.copy(TESTS / "helpers.py", project)
    result = subprocess.run(
        [sys.executable, "-m", "pytest", f"--basetemp={project / 'tmp'}"],
        cwd=project,
        env={**os.environ, "PYTHONPATH": str(project / "src"), "COLUMNS": "300"},  # as an editable install does
        capture_output=True,
        text=True,
    )
    assert f"{len(REPLAYABLE) + len(LOST) + 1} failed" in result.stdout, result.stdout
    bundles = shutil.copytree(project / ".perfguard/bundles", home / "bundles")
    shutil.rmtree(project)
    return {path.name.split("test_")[1].split("-")[0]: path for path in bundles.iterdir()}, result.stdout


def assert_reproduces(result, name):
    assert result.returncode == 1, result.stdout + result.stderr
    assert result.stdout.endswith("The failure reproduces.\n")
    assert result.stdout.count("equals the saved one") == (0 if name == "raises" else 2), result.stdout


@pytest.mark.parametrize("name", REPLAYABLE)
def test_repro_script_needs_only_its_requirements(failed_run, tmp_path, name):
    bundle = failed_run[0][name]
    python = environment_with(tmp_path / "venv", (bundle / "requirements.txt").read_text().splitlines())
    assert command("-c", "import pytest", python=python).returncode
    assert command("-c", "import pytest_perfguard", python=python, cwd=tmp_path).returncode
    before = sorted(bundle.rglob("*"))
    assert_reproduces(command(bundle / "repro.py", python=python, cwd=tmp_path), name)
    assert sorted(bundle.rglob("*")) == before


@pytest.mark.parametrize("name", ["classes", "project_modules", "raises", "batch_slow", "sessions"])
def test_the_replay_command(failed_run, tmp_path, name):
    assert_reproduces(command("-m", "pytest_perfguard", "replay", "--trust", failed_run[0][name], cwd=tmp_path), name)


@pytest.mark.parametrize("name", LOST)
def test_what_is_not_captured_is_named_and_the_data_is_kept(failed_run, name, capsys):
    bundles, output = failed_run
    assert LOST[name] in output
    assert main(["replay", "--trust", str(bundles[name])]) == 2
    assert LOST[name] in capsys.readouterr().err
    data = load_bundle(bundles[name])
    assert data.args[0].shape == data.reference.shape == (6, 4)


def test_patches_and_files_that_stay_behind_are_named(failed_run):
    bundles, output = failed_run
    assert "not captured: portlib.lazy.add (it was changed at run time" in output
    assert "test_failures.py (only the path is stored)" in output
    assert load_bundle(bundles["patched"]).args[1].name == "test_failures.py"
    assert load_bundle(bundles["project_modules"]).manifest["not_captured"] == []


def test_a_bundle_carries_only_what_it_needs(failed_run):
    bundles = failed_run[0]
    assert "torch" not in (bundles["lambdas"] / "requirements.txt").read_text()
    assert not (bundles["lambdas"] / "code/modules").exists()
    assert load_bundle(bundles["lambdas"]).manifest["code"] == {"python": None}
    assert (bundles["compiled"] / "code/objects.pkl").stat().st_size < 500_000
    assert (bundles["exported"] / "models/candidate-export.onnx").exists()


def test_a_missing_library_is_cannot_run(failed_run, tmp_path):
    result = command(failed_run[0]["lambdas"] / "repro.py", python=environment_with(tmp_path / "venv", []))
    assert (result.returncode, "pip install -r" in result.stderr) == (2, True)


def test_compiled_code_says_which_python_it_needs(failed_run, monkeypatch, capsys):
    monkeypatch.setattr("platform.python_version_tuple", lambda: ("3", "99", "0"))
    assert main(["replay", "--trust", str(failed_run[0]["classes"])]) == 2
    assert "needs Python {}.{}; this is 3.99".format(*sys.version_info) in capsys.readouterr().err


def test_a_failure_that_does_not_reproduce(tmp_path, monkeypatch, capsys):
    def depends_on_environment():
        return int(os.environ["OMP_NUM_THREADS"])

    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    arguments = ["replay", "--trust", str(bundle_of(compare_case(lambda: 1, depends_on_environment), tmp_path).path)]
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert main(arguments) == 0
    output = capsys.readouterr().out
    for line in ("the candidate DIFFERS from the saved one", "OMP_NUM_THREADS: was 2, now 1", "did not reproduce"):
        assert line in output
    monkeypatch.delenv("OMP_NUM_THREADS")
    assert main(arguments) == 2


def test_replay_restores_threads_and_settings(tmp_path, capsys):
    import torch

    from pytest_perfguard.backends.state import use_settings

    def settings():
        return torch.get_num_threads(), str(torch.get_default_dtype())

    before = settings()
    with use_settings({"torch": {"threads": 3, "default_dtype": "float64"}}):
        path = bundle_of(compare_case(settings, lambda: (0, "")), tmp_path).path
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
