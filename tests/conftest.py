import gc
import os
import tarfile
import textwrap
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import bundle_of, compare_assertion, import_everything
from projects import OTHER_PLUGINS, Project
from recording import Studio

from pytest_perfguard import load_bundle
from pytest_perfguard.timing import blocks, starving, stopwatch

os.environ.update(OPENVINO_TELEMETRY_OPTOUT="1", ORT_DISABLE_TELEMETRY="1")  # before either is imported


@pytest.fixture(scope="session")
def everything_imported():
    """pytester forgets the modules that were imported during a test, and these cannot be imported twice."""
    import_everything()


@pytest.fixture
def run_tests(pytester, everything_imported):
    """Write a test module and run pytest on it."""

    def run(source, *arguments, subprocess=False):
        pytester.makepyfile(test_it="import numpy as np\nimport pytest\n" + textwrap.dedent(source))
        runner = pytester.runpytest_subprocess if subprocess else pytester.runpytest_inprocess
        return runner(*OTHER_PLUGINS, "-rs", *arguments)

    return run


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def studio(tmp_path):
    return Studio(tmp_path)


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    """For inner runs: a wide terminal, and no sign that the outer one uses pytest-xdist."""
    monkeypatch.setenv("COLUMNS", "200")
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)


@pytest.fixture(autouse=True)
def idle_machine(monkeypatch):
    """What else runs here must not make a check unmeasurable. The tests of starved threads bring their own cause."""
    monkeypatch.setattr(starving, "_busy_seconds", lambda: 0.0)
    monkeypatch.setattr(starving, "_has_all_cores", lambda: True)
    monkeypatch.setattr(starving, "_quota_files", list)


@pytest.fixture
def pretend(monkeypatch):
    """Makes callables that take their time on a fake clock."""
    clock = {"perf_counter": 0.0, "thread_time": 0.0, "process_time": 0.0}
    fake = SimpleNamespace(sleep=lambda _: None, **{name: lambda name=name: clock[name] for name in clock})
    monkeypatch.setattr(stopwatch, "time", fake)
    monkeypatch.setattr(blocks, "time", fake)

    def make(seconds, cores=1):
        def call():
            for name in clock:
                clock[name] += seconds * (cores if name == "process_time" else 1)
            return 1

        return call

    return make


@pytest.fixture
def round_trip(tmp_path):
    """Store a value as a bundle's input, and read it back."""

    def run(value):
        written = bundle_of(compare_assertion(id, abs, value), tmp_path)
        assert written.manifest["not_captured"] == []
        assert written.manifest["inputs_need_code"] is False
        return load_bundle(written.path).args[0]

    return run


@pytest.fixture(scope="session")
def released_bundles(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    for path in (Path(__file__).parent / "data").glob("bundles-*.tar.xz"):
        with tarfile.open(path) as archive:
            archive.extractall(folder, filter="data")
    return folder


def pytest_runtest_setup():
    # The frameworks' millions of objects would make each full collection take most of a second.
    gc.collect(1)
    gc.freeze()
