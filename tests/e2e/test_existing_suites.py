"""Tests that were written for other tools are gated with no edit."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from projects import PLUGINS_APART

pytestmark = pytest.mark.gate

FLAG, LOOSE = "--perfguard-benchmarks", "-operfguard_max_regression=3"
DOCS = (Path(__file__).parents[2] / "docs/gate.md").read_text()
SUITE = """
import unittest
import pytest
from pytest_codspeed import BenchmarkFixture
from lib import work

@pytest.mark.benchmark(group="sums", min_rounds=5)
def test_call(benchmark: BenchmarkFixture):
    assert benchmark(work, x=4) == 8
    benchmark.extra_info.update(rows=4, odd={1.5, }, missing=float("nan"))
    assert benchmark.stats.stats.mean == benchmark.stats["mean"] >= 0.001
    stats = benchmark.stats.stats.as_dict()
    assert stats["min"] <= stats["q1"] <= stats["median"] <= stats["q3"] <= stats["max"]
    assert benchmark.stats.as_dict()["stats"]["iqr"] == stats["q3"] - stats["q1"]

def test_decorator(codspeed_benchmark):
    seen = []

    @codspeed_benchmark
    def result():
        seen.append(work(1))
        return len(seen)

    assert result == len(seen)

def test_pedantic(benchmark):
    state = []

    def setup():
        assert not state
        state.append("ready")
        return ([2, 1],), {"factor": 1}

    def target(values, factor):
        assert values == [2, 1] and state == ["ready"]
        values.sort()
        return (work(factor) for _ in range(work(1)))

    result = benchmark.pedantic(target, setup=setup, teardown=lambda values, factor: state.clear(), rounds=3)
    assert list(result) == [2, 2] and not state

@pytest.mark.benchmark
@pytest.mark.parametrize("size", [3])
def test_whole(size, tmp_path):
    assert work(size) == 6

@pytest.mark.codspeed_benchmark
class TestCase(unittest.TestCase):
    def test_method(self):
        self.assertEqual(work(1), 2)

def test_other():
    pass
"""


@pytest.mark.parametrize("plugin", [False, pytest.param(True, marks=pytest.mark.full_install)])
def test_each_form_passes_and_fails(project, plugin):
    project.write("tests/test_it.py", SUITE)
    options = "--strict-markers" + (" --benchmark-skip" if plugin else "")
    project.write("pytest.ini", f"[pytest]\nfilterwarnings = error\nperfguard_benchmarks = true\naddopts = {options}")
    project.plugins, project.shortcuts = project.plugins[plugin:], ["--assert=plain"]
    assert project.run(LOOSE) == 0, project.output
    assert "5 checks: 5 passed" in project.output and "6 passed" in project.output
    assert "(other revision)" not in project.output  # no flag has asked for pytest-benchmark's table
    first = project.checks[0]
    assert (first["check"], first["group"]) == ("benchmark", "sums")
    assert first["extra_info"] == {"rows": 4, "odd": "{1.5}", "missing": "NaN"}
    project.write_library(seconds=0.012)
    assert project.run(LOOSE, "--perfguard-budget=1") == 1
    assert [check["kind"] for check in project.checks] == ["speed"] * 5


def test_without_the_flag_the_run_fails_and_says_what_it_missed(project):
    project.write("tests/test_it.py", "import pytest\n@pytest.mark.benchmark\ndef test(): pass")
    assert project.run("-n1") == 1
    assert (
        "FAILED: NOTHING WAS GATED against main: add --perfguard-benchmarks to gate the 1 benchmark test"
        in project.output
    )


def test_one_gated_check_does_not_hide_the_benchmarks_that_were_left_out(project):
    source = "import pytest\n@pytest.mark.benchmark\ndef test(): pass\ndef test_other(perfguard): perfguard.track(int)"
    project.write("tests/test_it.py", source)
    assert project.run("--perfguard-no-timing", "--perfguard-markdown=report.md") == 0
    for text in (project.output, (project.root / "report.md").read_text()):
        assert "not all was gated: add --perfguard-benchmarks to gate the 1 benchmark test" in text


def test_the_command_on_the_page_fails_as_the_run_did(project):
    project.write("tests/test_it.py", "import lib\ndef test(benchmark): benchmark(lib.work, 1)")
    project.write_library(seconds=0.012)
    assert project.run("--perfguard-benchmarks", "--perfguard-html=run.html") == 1
    (command,) = re.findall(r"<code>pytest (.*)</code>", (project.root / "run.html").read_text(encoding="utf-8"))
    assert project.run(*command.split(), against=None) == 1
    assert [check["kind"] for check in project.checks] == ["speed"]


def test_a_changed_result_is_a_note_and_setup_is_not_timed(project):
    source = """
    import lib, time
    def test_result(benchmark):
        benchmark(lib.work, 1)

    def test_setup(benchmark):
        benchmark.pedantic(lambda: sum(range(3000)), setup=lambda: time.sleep(0.001 * lib.work(1) ** 2))
    """
    project.write("tests/test_it.py", source)
    project.write_library(factor=4)
    project.shortcuts = []
    assert project.run(FLAG, LOOSE, "-Werror", "--perfguard-budget=1") == 0, project.output
    assert "the result differs from that of the code at main (max abs diff 2); only time is gated" in project.output
    assert project.checks[1]["timing"]["seconds_per_call"][1] < 0.002


def test_a_benchmark_of_new_code_still_gets_its_result(project):
    project.shortcuts = []
    project.write("tests/test_it.py", "import lib\ndef test(benchmark): assert benchmark(lib.added) == 1")
    project.write_library(more="added = lambda: 2")
    assert project.run(FLAG) == 1
    assert "assert 2 == 1" in project.output and "1 check: 1 new" in project.output


@pytest.mark.full_install
@pytest.mark.parametrize("flags", [[], ["--codspeed"]])
def test_with_the_real_codspeed_and_randomly(project, flags):
    source = """
    import lib, random
    def test_setup(benchmark):
        seen = []
        benchmark.pedantic(lambda *a, k: seen.pop() * lib.work(k), (1, 2), {"k": 3}, setup=lambda *a, k: seen.append(k))

    def test_seed(perfguard, benchmark):
        weight = random.random()
        perfguard.track(lambda: lib.work(weight))
    """
    project.write("tests/test_it.py", source)
    project.environment["PYTHONPATH"] += os.pathsep + str(PLUGINS_APART)
    assert project.run(FLAG, LOOSE, *flags) == 0, project.output
    assert "Using --randomly-seed=" in project.output and "codspeed: " in project.output
    assert [
        (check["kind"], bool(check["timing"]), check["max_abs"])
        for check in sorted(project.checks, key=lambda c: c["name"])
    ] == [
        ("pass", True, 0),
        ("pass", True, None),
    ]


ASV = """
from lib import work

def time_function():
    work(1)

class TimeSuite:
    params = [[1, 2], ["a"]]

    def setup(self, number, letter):
        if number == 2:
            raise NotImplementedError
        self.number = number

    def time_method(self, number, letter):
        work(self.number)

class TimeOneList:
    params = [1, 2]

    def time_method(self, number):
        work(number)
"""


def test_the_recipe_for_asv(project):
    (recipe,) = re.findall(r"```py\n(# benchmarks/test_asv.py.*?)```", DOCS, re.S)
    project.write("benchmarks/__init__.py", "")
    project.write("benchmarks/suite.py", ASV)
    project.write("benchmarks/test_asv.py", recipe)
    project.write_library(seconds=0.012)
    assert project.run(FLAG, LOOSE, "benchmarks", "--perfguard-budget=1") == 1
    assert "4 checks: 4 failed" in project.output and "1 skipped" in project.output


EXTENSION = """
#include <Python.h>
static PyObject *count(PyObject *self, PyObject *unused) {
    for (volatile long step = 0; step < %d; step++);
    return PyLong_FromLong(1);
}
static PyMethodDef methods[] = {{"count", count, METH_NOARGS}, {NULL}};
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "_fast", NULL, -1, methods};
PyMODINIT_FUNC PyInit__fast(void) { return PyModule_Create(&module); }
"""
BUILD_SCRIPT = """
import subprocess, sys, sysconfig
target = "src/lib/_fast" + sysconfig.get_config_var("EXT_SUFFIX")
subprocess.run(["cc", "-shared", "-fPIC", "-I", sysconfig.get_path("include"), "fast.c", "-o", target], check=True)
open(sys.argv[1], "a").write("built ")
"""
WITH_FALLBACK = """
import time
try:
    from ._fast import count
except ImportError:
    count = lambda: time.sleep(0.01) or 1
"""


@pytest.mark.skipif(sys.platform != "linux", reason="its compiler flags are for Linux")
def test_a_compiled_extension_is_built_once_for_each_commit(project, tmp_path):
    project.write(".gitignore", "*.so\nreport.json")
    project.write("build.py", BUILD_SCRIPT)
    project.write("fast.c", EXTENSION % 20_000)
    project.write("src/lib/__init__.py", WITH_FALLBACK)
    project.write("tests/test_it.py", "import lib\ndef test(benchmark): benchmark(lib.count)")
    project.commit()
    project.write("fast.c", EXTENSION % 400_000)
    subprocess.run([sys.executable, "build.py", tmp_path / "todays"], cwd=project.root, check=True)
    build = f"python build.py {tmp_path / 'builds'}; true # a shell's own comment"

    assert project.run(FLAG) == 1
    assert "lib._fast is compiled, and the old revision's tree has no build of it" in project.output
    assert project.run(FLAG, "--perfguard-build=true") == 1
    assert "--perfguard-build did not make src/lib/_fast" in project.output
    assert project.run(FLAG, "--perfguard-build=echo no compiler; exit 3") == 1
    assert "ended with status 3" in project.output and "no compiler" in project.output

    assert project.run(FLAG, LOOSE, f"--perfguard-build={build}") == 1
    assert "slower than the code at main" in project.output and "compiled code: +" in project.output
    assert "built as --perfguard-build does it" in project.output
    project.write("pytest.ini", f"[pytest]\nperfguard_build = {build}")
    assert project.run(FLAG, LOOSE) == 1
    assert project.checks[0]["kind"] == "speed"
    assert (tmp_path / "builds").read_text() == "built "
    project.commit()
    assert project.run(FLAG, LOOSE) == 0, project.output
    assert (tmp_path / "builds").read_text() == "built built "
    assert ".perfguard" not in project.git("status", "--porcelain")
    project.write("fast.c", EXTENSION % 4_000_000)
    assert project.run(FLAG, LOOSE) == 1
    assert "fast.c has changed since today's _fast" in project.output
