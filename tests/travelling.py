"""A project whose recordings and bundles are read on another system. As a script, it makes them in a folder."""

import subprocess
import sys
from pathlib import Path

from helpers import matmul_model, normal, save_with_external_data
from projects import OTHER_PLUGINS

SCALING = """
import pathlib
def scale(x):
    return x * float((pathlib.Path(__file__).parent / "data" / "größe.txt").read_text())
"""
RECORDED = """
import os, pathlib
import numpy as np, onnxruntime, pytest
from pytest_perfguard import case, recorded

X = np.random.default_rng(0).standard_normal((6, 4)).astype(np.float32)
ERROR = float(os.environ.get("ERROR", 0))

def work(x, error=0):
    return {"y": np.tanh(x) + error, "best": x.argmax(1), "draw": np.random.rand(), "text": "größe ≤\\n"}

@pytest.mark.parametrize("name", ["a/b:c", "Größe"])
def test_names(perfguard, name):
    perfguard.compare(recorded(lambda: work), lambda x: work(x, ERROR), X)

def test_cases(perfguard):
    cases = [case(X[:rows].astype(dtype)) for rows in (1, 6) for dtype in ("f2", "f8")]
    perfguard.compare(recorded(lambda: work), lambda x: work(x, ERROR), cases=cases)

def test_model(perfguard):
    session = onnxruntime.InferenceSession("model.onnx")
    perfguard.compare(recorded(lambda: session), lambda x: session.run(None, {"x": x})[0] + ERROR, X)

def test_path(perfguard):
    perfguard.compare(recorded(lambda: lambda path: 2.0), lambda path: len(path.parts) + ERROR, pathlib.Path("a/b"))
"""
FAILING = """
import pathlib
import numpy as np, onnxruntime
from lib.scaling import scale
from pytest_perfguard import recorded

X = np.arange(8, dtype=np.float32).reshape(2, 4)
PLACE = pathlib.Path("a/b")

def test_module(perfguard):
    perfguard.compare(lambda x: {"größe ≤": x}, lambda x: {"größe ≤": scale(x)}, X)

def test_model(perfguard):
    perfguard.compare(onnxruntime.InferenceSession("model.onnx"), lambda x: x[:, :3], X)

def test_recording(perfguard):
    perfguard.compare(recorded(lambda: np.copy), scale, cases=[X, X + 1])

def test_path_argument(perfguard):
    perfguard.compare(lambda path: len(path.parts), lambda path: len(path.name), PLACE)

def test_path_in_code(perfguard):
    perfguard.compare(np.copy, lambda x: x * len(PLACE.parts), X)
"""
BUNDLES = ["test_module", "test_model", "test_recording", "test_path_argument", "test_path_in_code"]


def run_pytest(folder, *arguments):
    line = [sys.executable, "-B", "-m", "pytest", *OTHER_PLUGINS, *map(str, arguments)]
    return subprocess.run(line, cwd=folder, input="", capture_output=True, text=True, errors="replace").stdout


def make(folder):
    files = {"pytest.ini": "", "test_recorded.py": RECORDED, "test_failing.py": FAILING}
    files |= {"lib/__init__.py": "", "lib/scaling.py": SCALING, "lib/data/größe.txt": "3\n"}
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    save_with_external_data(matmul_model(normal(4, 3)), folder / "model.onnx")
    output = run_pytest(folder, "--perfguard-record")
    assert "5 failed, 5 passed" in output, output


if __name__ == "__main__":
    make(Path(sys.argv[1]))
