"""Run checks through the API without raising, and build small models."""

import contextlib
import functools
import importlib
import pkgutil
import shutil
import subprocess
import sys
import sysconfig
import time
import venv
import warnings
from html.parser import HTMLParser
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import psutil
from packaging.requirements import Requirement

import pytest_perfguard
from pytest_perfguard.api.finishing import finish
from pytest_perfguard.api.guard import Perfguard
from pytest_perfguard.api.standalone import StandaloneHost
from pytest_perfguard.backends.registry import get_backend
from pytest_perfguard.bundle.file_names import Origin
from pytest_perfguard.bundle.run_room import RunRoom
from pytest_perfguard.bundle.writer import write_bundle
from pytest_perfguard.checks.catalog import CHECKS
from pytest_perfguard.checks.check import Assertion
from pytest_perfguard.comparison.limits import TimedFinding
from pytest_perfguard.diagnosis.shrinking import FewestRows
from pytest_perfguard.findings import Raised
from pytest_perfguard.options import Options
from pytest_perfguard.running.runtime import Runtime


@functools.cache
def import_everything():
    for module in pkgutil.walk_packages(pytest_perfguard.__path__, "pytest_perfguard."):
        if not module.name.endswith("__main__"):
            with contextlib.suppress(ImportError):
                importlib.import_module(module.name)
    for name in (
        "ml_dtypes",
        "filelock",
        "numpy.fft",
        "numpy.testing",
        "array_api_compat.cupy",
        "torch._dynamo",
        "onnx.reference",
    ):
        with contextlib.suppress(ImportError):
            importlib.import_module(name)


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def load(backend, *args, **kwargs):
    return get_backend(backend).load(*args, **kwargs)


def compare_assertion(reference, candidate, *args, **options):
    return Assertion("compare", {"reference": reference, "candidate": candidate}, args, Options(**options))


class Outcome:
    """A finished check: the keys of its JSON record as attributes, and a few of its findings."""

    def __init__(self, account):
        self.conclusion, self.account = account.conclusion, account
        vars(self).update(self.account.record)
        self.failed, self.labels, self.notes = self.kind != "pass", self.sides, self.account.notes
        self.diff, self.best = account.result.diff, account.result.best
        raised, timed, fewest = map(self.conclusion.find, (Raised, TimedFinding, FewestRows))
        self.error = raised and raised.error
        self.timing = timed and timed.paired.timing
        self.smallest = fewest and (list(fewest.rows), fewest.case)

    def result(self):
        return self.account.result


def run(case):
    return Outcome(finish(CHECKS[case.check].run(case, Runtime()), Origin("test", 1, None), place=None))


class QuietHost(StandaloneHost):
    """Hands back the outcome, where the real one warns, writes a bundle and raises."""

    def run(self, case):
        return run(case)


def compare(*args, **options):
    return Perfguard(QuietHost()).compare(*args, **options)


def passes(*args, **options):
    """As under ``-W error``. Whether a tiny budget settles the speed is beside the point."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        outcome = compare(*args, **options)
    assert not outcome.failed, outcome.message
    assert not outcome.warnings
    return outcome


def batch_vs_loop(*args, **options):
    return Perfguard(QuietHost()).batch_vs_loop(*args, **options)


def bundle_of(case, directory, test="test_it.py::test", cap=2**30):
    outcome = run(case)
    assert outcome.failed
    return write_bundle(outcome.account, Origin(test, 1, None), directory, RunRoom(cap))


def command(*arguments, cwd=None, python=sys.executable):
    return subprocess.run([python, *map(str, arguments)], cwd=cwd, capture_output=True, text=True)


def _link(source, target):
    if sys.platform == "win32":  # A link takes a privilege there.
        (shutil.copytree if source.is_dir() else shutil.copy)(source, target)
    else:
        target.symlink_to(source)


def environment_with(folder, requirements):
    """A venv that holds the listed distributions and what they depend on, linked from this one."""
    venv.create(folder, symlinks=sys.platform != "win32")
    site = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    pending, seen = [Requirement(line.partition("#")[0]) for line in requirements if line[0] != "#"], set()
    while pending:
        wanted = pending.pop()
        if wanted.name in seen or (wanted.marker and not wanted.marker.evaluate({"extra": ""})):
            continue
        seen.add(wanted.name)
        found = distribution(wanted.name)
        pending += map(Requirement, found.requires or ())
        for top in {file.parts[0] for file in found.files} - {"..", "__pycache__"}:
            if not (site / top).exists():
                _link(found.locate_file(top), site / top)
    return folder / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")


def environment_beside(folder):
    """A venv that sees this one's libraries. Return its own site-packages."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    site = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    (site / "libraries.pth").write_text(str(Path(np.__file__).parents[1]))
    return site


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags += [tag, *(name for name, _ in attributes)]

    def handle_data(self, data):
        self.text += data


def spin(seconds):
    # The CPU clock of Windows has steps of 10 ms or more.
    clock = time.perf_counter if sys.platform == "win32" else time.thread_time
    end = clock() + seconds
    while clock() < end:
        pass
    return 1


def soon(condition, seconds=60):
    """Give the condition's value once it holds, or when the time is up."""
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


def has_ended(process):
    try:
        return not process.is_running() or (sys.platform != "win32" and process.status() == psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return True


def onnx_model(nodes, inputs, outputs, weights=None):
    """``inputs`` maps the names of float32 inputs to their shapes."""
    from onnx import TensorProto, helper, numpy_helper

    def info(name, shape=None):
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)

    graph = helper.make_graph(
        [helper.make_node(*node[:3], **(node[3] if node[3:] else {})) for node in nodes],
        "model",
        [info(name, shape) for name, shape in inputs.items()],
        [info(name) for name in outputs],
        [numpy_helper.from_array(value, name) for name, value in (weights or {}).items()],
    )
    return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])


def matmul_model(weights):
    return onnx_model([("MatMul", ["x", "w"], ["y"])], {"x": ["n", len(weights)]}, ["y"], {"w": weights})


def save_with_external_data(model, path):
    import onnx

    onnx.save(model, path, save_as_external_data=True, location=f"{path.name}.data", size_threshold=0)
    return path
