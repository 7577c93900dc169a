"""``--perfguard-against`` and ``--perfguard-against-python``, in the user's own run."""

import contextlib
import shutil
import sys
import time
from collections.abc import Generator, Mapping
from pathlib import Path

import pytest

from ...errors import PerfguardError
from ...findings import SideName
from ...results import Result
from ...revisions.building import Build
from ...revisions.checkout import find_commit
from ...revisions.pool import Pool
from ...revisions.sides import CheckAddress, CheckRevisions
from ...revisions.workspace import Other, PytestRun, Workspace
from ..payload import UNGATED_BENCHMARK
from ..report_files import runs_no_tests
from ..settings import SETTINGS, path_from_flag
from .benchmarks import is_benchmark
from .helper import described


def _find_python(config: pytest.Config, text: str) -> str:
    path = path_from_flag(config, text)  # not resolved: a venv's python is a link out of it
    for candidate in (path, path / "bin/python", path / "Scripts/python.exe", text):
        if found := shutil.which(candidate):
            return str(found)
    raise PerfguardError(
        f"--perfguard-against-python={text!r} is not valid: give a Python executable or a venv's folder."
    )


class Against:
    def __init__(self, config: pytest.Config) -> None:
        self._config, settings = config, config.stash[SETTINGS]
        self._gate = gate = settings.gate
        self.name = gate.name or ""
        self._old_name = SideName(f"code at {self.name}" if gate.ref else f"code in {gate.python}")
        commit = None if gate.ref is None else find_commit(config.rootpath, gate.ref)
        python = None if gate.python is None else _find_python(config, gate.python)
        build = None
        if commit and gate.build:
            folder = config.rootpath.resolve().relative_to(commit.top)
            build = Build(gate.build, python or sys.executable, folder, settings.bundles.directory)
        started = config.invocation_params
        run = PytestRun(
            started.dir, config.rootpath, config.inipath, list(map(str, started.args)), self._helper_arguments
        )
        self._pool = Pool(Workspace(run, Other(commit, python, build)))
        config.add_cleanup(self._pool.workspace.cleanup.close)
        self._run_started = self._test_started = time.monotonic()
        self._seconds_to_collect = self._longest_setup = 0.0

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        if isinstance(item, pytest.Function):  # a doctest's file is source
            self._pool.workspace.test_files.add(item.path)

    def _may_be_gated(self, item: pytest.Item) -> bool:
        has_ours = "perfguard" in getattr(item, "fixturenames", ()) or item.get_closest_marker("perfguard")
        return bool(has_ours or (self._gate.takes_benchmarks and is_benchmark(item)))

    @pytest.hookimpl(trylast=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._seconds_to_collect = time.monotonic() - self._run_started
        files = {item.path for item in session.items if self._may_be_gated(item)}
        self._pool.expect(files)
        workspace = self._pool.workspace
        if files and workspace.other.build and not runs_no_tests(self._config.option):
            if terminal := self._config.pluginmanager.get_plugin("terminalreporter"):
                terminal.write_line(f"perfguard: building {self._gate.ref}, unless an earlier run has")
            # Now, where no test's timeout applies. Each check raises the error again.
            with contextlib.suppress(PerfguardError):
                workspace.prepare()

    def pytest_runtest_logstart(self) -> None:
        self._test_started = time.monotonic()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.when == "setup":
            self._longest_setup = max(self._longest_setup, report.duration)  # it may have built a shared fixture
            if is_benchmark(item) and not self._gate.takes_benchmarks:
                setattr(report, UNGATED_BENCHMARK, True)
        return report

    def _helper_arguments(self, scratch: Path) -> list[str]:
        config = self._config
        arguments = [f"--basetemp={scratch / 'tmp'}"]
        if "perfguard" not in map(str.strip, config.option.plugins):  # or the user's own -p loads it
            arguments += ["-pno:perfguard", "-ppytest_perfguard.plugin"]
        if hasattr(config, "workerinput"):
            arguments.append("-n0")
        if config.getoption("cov_source", None):
            arguments.append("--no-cov")
        if config.pluginmanager.has_plugin("randomly"):  # It has drawn its seed by now.
            arguments.append(f"--randomly-seed={config.getoption('randomly_seed')}")
        if config.pluginmanager.has_plugin("cacheprovider"):
            arguments += ["-o", f"cache_dir={scratch / 'cache'}"]
        return arguments

    def revisions(self, item: pytest.Item, position: int, earlier_results: Mapping[int, Result]) -> CheckRevisions:
        seconds = self._seconds_to_collect + self._longest_setup + time.monotonic() - self._test_started
        address = CheckAddress(item.nodeid, described(item), item.path, position, earlier_results, seconds)
        return CheckRevisions(self._pool, self._old_name, address, self._gate.new_checks_fail)
