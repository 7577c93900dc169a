"""Run checks without the plugin, and build small models."""

import contextlib
import functools
import importlib
import pkgutil
import subprocess
import sys
import sysconfig
import time
import venv
from html.parser import HTMLParser
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
from packaging.requirements import Requirement

import pytest_perfguard
from pytest_perfguard.backends.registry import get_backend
from pytest_perfguard.bundle.origin import Origin
from pytest_perfguard.bundle.writer import write_bundle
from pytest_perfguard.checks.case import Case, Runtime
from pytest_perfguard.checks.catalog import CHECKS
from pytest_perfguard.options import Options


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


def compare_case(reference, candidate, *args, **options):
    return Case("compare", {"reference": reference, "candidate": candidate}, args, Options(**options))


def batch_case(fn, *args, loop=None, in_axes=0, out_axis=0, **options):
    callables = {"fn": fn, **({"loop": loop} if loop else {})}
    return Case("batch_vs_loop", callables, args, Options(**options), {"in_axes": in_axes, "out_axis": out_axis})


def run(case):
    return CHECKS[case.check](case, Runtime())


def compare(*args, **options):
    return run(compare_case(*args, **options))


def batch_vs_loop(*args, **options):
    return run(batch_case(*args, **options))


def bundle_of(case, directory, test="test_it.py::test", cap=2**30):
    outcome = run(case)
    assert outcome.failed
    return write_bundle(case, outcome, Origin(test, 1, None), directory, cap)


def command(*arguments, cwd=None, python=sys.executable):
    return subprocess.run([python, *map(str, arguments)], cwd=cwd, capture_output=True, text=True)


def environment_with(folder, requirements):
    """A venv that holds the listed distributions and what they depend on, linked from this one."""
    venv.create(folder, symlinks=True)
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
                (site / top).symlink_to(found.locate_file(top))
    return folder / "bin/python"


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
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass
    return 1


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
