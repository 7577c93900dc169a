"""Bundles across processes."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    bundle_of,
    command,
    compare_assertion,
    environment_with,
    load,
    matmul_model,
    normal,
    save_with_external_data,
)
from projects import OTHER_PLUGINS
from samples import FAILING
from systems import needs_git

from pytest_perfguard import load_bundle

X = normal(6, 4)


@pytest.fixture
def bundle(tmp_path):
    model = save_with_external_data(matmul_model(normal(4, 3)), tmp_path / "m.onnx")
    sides = load("onnxruntime", model), load("numpy", matmul_model(normal(4, 3, seed=1)))
    return bundle_of(compare_assertion(*sides, X), tmp_path).path


def test_a_kill_leaves_no_half_bundle(run_tests, pytester):
    source = "import os\nnp.save = lambda *_, **__: os._exit(9)\n" + FAILING
    assert run_tests(source, subprocess=True).ret == 9
    assert not list((pytester.path / ".perfguard/bundles").iterdir())


@needs_git
def test_output_stays_out_of_git_and_collection(run_tests, pytester):
    pytester.run("git", "init", "-q")
    pytester.mkdir("existing")
    for folder in ("new", "existing"):
        run_tests(FAILING, f"--perfguard-dir={folder}").assert_outcomes(failed=1)
        (next(pytester.path.glob(f"{folder}/bundles/test*")) / "test_carried.py").write_text("def test(): assert 0")
    run_tests(FAILING).assert_outcomes(failed=1)
    untracked = pytester.run("git", "status", "--porcelain").stdout.str()
    assert "test_it.py" in untracked
    assert not any(folder in untracked for folder in ("new", "existing", ".perfguard"))


@pytest.mark.parametrize("name", ["format-1-code.zip", "format-1-onnx.zip"])
def test_stored_bundles_of_every_format_open_and_replay(name):
    """Users keep bundles. Never regenerate these files: add new ones for a new format."""
    path = Path(__file__).parents[1] / "data" / name
    data = load_bundle(path)
    assert data.manifest["format"] == 1
    assert data.args[0].tolist() == [[0, 1], [2, 3], [4, 5]]
    result = command("-m", "pytest_perfguard", "replay", *["--trust"] * ("code" in name), path)
    assert (result.returncode, result.stdout.count("equals the saved one")) == (1, 2), result.stdout + result.stderr


def test_new_bundles_name_no_private_module_and_replay_without_pytest(released_bundles, pytester, tmp_path):
    """The tests behind the released bundles, which hold every public object, run again with today's code."""
    shutil.copy(next(released_bundles.glob("test_diff-*/code/sources/*")), pytester.path / "test_samples.py")
    pytester.runpytest_subprocess(*OTHER_PLUGINS).assert_outcomes(failed=20)
    bundles = sorted(pytester.path.glob(".perfguard/bundles/*"))
    assert len(bundles) == 21
    for bundle in bundles:
        assert b"pytest_perfguard." not in (bundle / "code/objects.pkl").read_bytes(), bundle.name
    requirements = {line for bundle in bundles for line in (bundle / "requirements.txt").read_text().splitlines()}
    python = environment_with(tmp_path / "venv", requirements)
    assert command("-c", "import pytest", python=python).returncode
    for bundle in bundles:
        replay = command(bundle / "repro.py", python=python, cwd=tmp_path)
        assert replay.stdout.endswith("The failure reproduces.\n"), replay.stdout + replay.stderr
        assert "DIFFERS" not in replay.stdout


@pytest.fixture
def small_bundle(tmp_path):
    return bundle_of(compare_assertion(np.sin, np.cos, np.ones(3)), tmp_path).path


@pytest.mark.parametrize("start", [["-m", "pytest_perfguard"], ["-Bmpytest_perfguard"]])
def test_a_bundles_own_modules_are_not_imported(small_bundle, start):
    # Python itself imports some before it reaches the package.
    (small_bundle.parent / "probe.py").write_text("import sys; print(*sys.modules)")
    earlier = command("-m", "probe", cwd=small_bundle.parent).stdout.split()
    for name in {*sys.stdlib_module_names, "numpy", "scipy"} - set(earlier):
        (small_bundle / f"{name}.py").write_text(f"raise SystemExit('{name} was shadowed')")
    result = command(*start, "show", ".", cwd=small_bundle)
    assert (result.returncode, result.stderr) == (0, "")
    assert "candidate differs" in result.stdout


def test_another_package_that_imports_ours_keeps_its_folder(tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/__init__.py").write_text("import pytest_perfguard")
    (tmp_path / "mine/__main__.py").write_text("import beside")
    (tmp_path / "beside.py").write_text("print('found')")
    assert command("-m", "mine", "pytest_perfguard", cwd=tmp_path).stdout == "found\n"


@pytest.mark.parametrize(
    ("arguments", "status"), [(["show", "."], 0), (["replay", "--trust", "."], 1), (["--help"], 0), (["show", "no"], 2)]
)
def test_a_reader_that_leaves_changes_nothing(small_bundle, monkeypatch, arguments, status):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "wb") as pipe:
        result = subprocess.run(
            [sys.executable, "-m", "pytest_perfguard", *arguments],
            cwd=small_bundle,
            stdout=pipe,
            stderr=pipe if status == 2 else subprocess.PIPE,
        )
    assert (result.returncode, result.stderr or b"") == (status, b"")


@pytest.mark.parametrize(
    ("data", "autocrlf", "has_attributes"),
    [(b"2\n", "true", False), (b"\xef\xbb\xbf2\r\n", "input", False), (b"2\n\r\n", "true", True)],
    ids=["to CRLF", "to LF", "mixed ends"],
)
def test_a_bundle_survives_gits_conversion_of_line_ends(project, data, autocrlf, has_attributes):
    reader = "float((pathlib.Path(__file__).parent / 'k.csv').read_text('utf-8-sig'))"
    project.write("src/scaling.py", f"import pathlib\ndef scale(x): return x * {reader}")
    project.write("tests/test_it.py", "import scaling\ndef test(perfguard): perfguard.compare(abs, scaling.scale, 1.0)")
    (project.root / "src/k.csv").write_bytes(data)
    project.run(against=None)
    left_out = None if has_attributes else shutil.ignore_patterns(".gitattributes")
    shutil.copytree(project.checks[0]["bundle"], project.root / "kept", ignore=left_out)
    project.git("config", "core.autocrlf", autocrlf)
    project.commit()
    project.git("-c", f"core.autocrlf={autocrlf}", "clone", "-q", ".", "clone")
    assert ((project.root / "clone/kept/code/modules/k.csv").read_bytes() == data) == has_attributes
    assert command(project.root / "clone/kept/repro.py").returncode == 1
