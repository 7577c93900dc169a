"""Bundles from a real pytest run replay once the project is gone."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import command, environment_with

from pytest_perfguard import load_bundle
from pytest_perfguard.cli import main

TESTS = Path(__file__).parents[1]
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
