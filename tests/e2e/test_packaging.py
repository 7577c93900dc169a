"""The built wheel, in an environment with the required dependencies alone."""

import re
import subprocess
import sys
from importlib.metadata import requires
from pathlib import Path

from helpers import command, environment_with

SOURCE = """
import numpy as np, pytest

@pytest.mark.perfguard(backends=["numpy", "torch", "onnxruntime", "jax", "cuda"])
def test(perfguard):
    perfguard.compare(np.sin, perfguard.backend.load(np.sin), np.ones(3))

def test_wrong(perfguard):
    perfguard.compare(np.sin, np.cos, np.ones(3))
"""


def test_the_wheel_works_alone_and_says_what_else_to_install(tmp_path):
    required = [line for line in requires("pytest-perfguard") if "extra ==" not in line]
    python = environment_with(tmp_path / "venv", required)
    subprocess.run([sys.executable, "-m", "build", "-qwn", "-o", tmp_path, Path(__file__).parents[2]], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    subprocess.run([sys.executable, "-m", "pip", "--python", python, "install", "-q", "--no-deps", wheel], check=True)
    assert list(tmp_path.glob("venv/lib/*/site-packages/pytest_perfguard/py.typed"))
    (tmp_path / "test_it.py").write_text(SOURCE)
    output = command("-m", "pytest", "test_it.py", python=python, cwd=tmp_path).stdout
    assert "1 failed, 1 passed, 6 skipped" in output
    for package in ("torch", "onnxruntime onnx onnxscript", "jax", "cupy-cuda13x", "onnxruntime-gpu"):
        assert f"is not installed: pip install {package}" in output
    (bundle,) = tmp_path.glob(".perfguard/bundles/*")
    replay = command("replay", "--trust", bundle, python=python.with_name("perfguard"))
    assert (replay.returncode, replay.stdout.splitlines()[-1]) == (1, "The failure reproduces.")


def test_ci_runs_each_file_of_gate_tests_on_some_python():
    root = Path(__file__).parents[2]
    shares = re.findall(r"share=\(tests/e2e/test_\{(.*)\}", (root / ".ci/other-versions").read_text())
    marked = [path for path in root.glob("tests/**/*.py") if re.search(r"mark\.gate\b", path.read_text())]
    assert sorted(f"test_{name}" for name in ",".join(shares).split(",")) == sorted(path.stem for path in marked)
