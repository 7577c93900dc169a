"""Real Triton kernels, in its interpreter. They run in their own processes, since Triton changes torch's compiler."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from projects import OTHER_PLUGINS

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Triton has wheels only for Linux")
EXAMPLE = Path(__file__).parents[2] / "examples/triton_kernel.py"
TRITON = Path(sys.prefix, "triton/site-packages")  # The Makefile puts it there.
MORE = """
from pytest_perfguard.backends.triton import LIBRARY

@triton.jit
def tripled(values):
    return 3 * values

@triton.heuristics({"block": lambda given: triton.next_power_of_2(given["size"])})
@triton.jit(do_not_specialize=["size"])
def scale_kernel(values, size, block: tl.constexpr):
    at = tl.arange(0, block)
    tl.store(values + at, tripled(tl.load(values + at, mask=at < size)), mask=at < size)

class Doubling(torch.nn.Module):
    def forward(self, x):
        return x.mul_(2)

class Tripling(torch.nn.Module):
    def forward(self, x):
        scale_kernel[(1,)](x, size=x.numel())
        return x

def test_in_place(perfguard):
    perfguard.compare(classifier(Doubling()), classifier(Tripling()), rows(8))

def test_a_kernel_for_a_gpu_is_made_again():
    kernel = triton.JITFunction(tripled.fn, do_not_specialize=["values"])
    make, arguments = LIBRARY.reduce(kernel)
    assert make.keywords["do_not_specialize"] == ["values"] and make(*arguments).fn is tripled.fn
"""


def run(folder, *arguments):
    environment = {**os.environ, "PYTHONPATH": str(TRITON)}
    environment.pop("TRITON_INTERPRET", None)
    return subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True)


@pytest.fixture(scope="module")
def checks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("triton")
    (folder / "test_kernel.py").write_text(EXAMPLE.read_text() + MORE)
    done = run(folder, "-m", "pytest", *OTHER_PLUGINS, "--perfguard-json=report.json")
    assert "3 failed, 2 passed" in done.stdout, done.stdout + done.stderr
    (folder / "test_kernel.py").unlink()
    return {check["name"]: check for check in json.loads((folder / "report.json").read_text())["checks"]}


def test_vary_finds_the_wrong_padding(checks):
    assert checks["test_right_padding"]["kind"] == "pass"
    assert "on a varied input: axis 1 of length" in checks["test_wrong_padding"]["message"]


@pytest.mark.parametrize("name", ["test_inside_a_model", "test_in_place"])
def test_the_search_names_the_module_that_launched_the_kernel(checks, name):
    assert checks[name]["layer"] == "1", checks[name]["message"]


@pytest.mark.parametrize("name", ["test_wrong_padding", "test_in_place"])
def test_the_bundle_replays(checks, name, tmp_path):
    shutil.copytree(checks[name]["bundle"], tmp_path / "bundle")
    done = run(tmp_path, "bundle/repro.py")
    assert done.returncode == 1 and "reproduces" in done.stdout, done.stdout + done.stderr
    assert "triton==" in (tmp_path / "bundle/requirements.txt").read_text()
