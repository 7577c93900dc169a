"""``--perfguard-against`` and ``--perfguard-against-python``, in the user's own run."""

import contextlib
import inspect
import os
import shutil
import sys
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from pathlib import Path

import pytest

from ...errors import PerfguardError
from ...findings import SideName
from ...results import Result
from ...revisions.building import Build
from ...revisions.checkout import find_commit
from ...revisions.history import Name
from ...revisions.places import Places
from ...revisions.process import SHARED_DEVICE
from ...revisions.sides import CheckRevisions, GatedCheck
from ...revisions.workspace import PytestRun, Workspace
from ..items import uses_or_is_marked
from ..report_files import runs_no_tests
from ..settings import SETTINGS, path_from_flag
from ..summary import UNGATED_BENCHMARK
from .benchmarks import BENCHMARK_NAMES
from .helper import identity_of

__tracebackhide__ = True


def _find_python(config: pytest.Config, text: str) -> str:
    path = path_from_flag(config, text)  # It is not resolved, since a venv's python is a link out of the venv.
    for candidate in (path, path / "bin/python", path / "Scripts/python.exe", text):
        if found := shutil.which(candidate):
            return str(found)
    raise PerfguardError(
        f"--perfguard-against-python={text!r} is not valid: give a Python executable or a venv's folder."
    )


class Against:
    def __init__(self, config: pytest.Config, cleanup: contextlib.ExitStack) -> None:
        self._config, settings = config, config.stash[SETTINGS]
        self._gate = gate = settings.gate
        self.name = gate.name or ""
        commit = None if gate.ref is None else find_commit(config.rootpath, gate.ref)
        self.commit = commit.sha if commit else None
        python = None if gate.python is None else _find_python(config, gate.python)
        build = None
        if commit and gate.build:
            folder = config.rootpath.resolve().relative_to(commit.top)
            build = Build(gate.build, python or sys.executable, folder, settings.bundles.directory)
        started = config.invocation_params
        arguments = list(map(str, started.args))
        run = PytestRun(
            started.dir, config.rootpath, config.inipath, arguments, self._conftests, self._helper_arguments
        )
        self._workspace = Workspace(run, commit, python, build)
        cleanup.enter_context(self._workspace.cleanup)
        patch = cleanup.enter_context(pytest.MonkeyPatch.context())
        for name in SHARED_DEVICE.keys() - os.environ.keys():  # This process has to leave room for its helpers.
            patch.setenv(name, SHARED_DEVICE[name])
        self._run_started = self._test_started = time.monotonic()
        self._seconds_to_collect = self._longest_setup = 0.0
        self._fixtures: dict[str, set[Callable[..., object]]] = {}  # These have been set up, by name.
        self._requested: set[str] = set()  # These fixtures were set up during this test.
        self._places: Places | None = None

    def _conftests(self) -> list[str]:
        names = (name for name, _ in self._config.pluginmanager.list_name_plugin())
        return [name for name in names if name.endswith("conftest.py")]

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        if isinstance(item, pytest.Function):  # A doctest's file is source.
            self._workspace.test_files.add(item.path)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._seconds_to_collect = time.monotonic() - self._run_started
        gated = ("perfguard", *(BENCHMARK_NAMES if self._gate.takes_benchmarks else ()))
        files = {item.path for item in session.items if uses_or_is_marked(item, *gated)}
        self._workspace.gated_files |= files
        if files and self._workspace.build and not runs_no_tests(self._config.option):
            if terminal := self._config.pluginmanager.get_plugin("terminalreporter"):
                terminal.write_line(f"perfguard: building {self._gate.ref}, unless an earlier run has")
            # The build runs now, when no test's timeout applies. Each check raises the error again.
            with contextlib.suppress(PerfguardError):
                self._workspace.prepare()

    def pytest_runtest_logstart(self) -> None:
        self._test_started, self._requested, self._places = time.monotonic(), set(), None

    @pytest.hookimpl(tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[object]) -> None:
        self._fixtures.setdefault(fixturedef.argname, set()).add(getattr(fixturedef.func, "__func__", fixturedef.func))
        self._requested.add(fixturedef.argname)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.when == "setup":
            self._longest_setup = max(self._longest_setup, report.duration)  # It may have built a shared fixture.
            if uses_or_is_marked(item, *BENCHMARK_NAMES) and not self._gate.takes_benchmarks:
                setattr(report, UNGATED_BENCHMARK, True)
        return report

    def _helper_arguments(self, scratch: Path) -> list[str]:
        config = self._config
        arguments = [f"--basetemp={scratch / 'tmp'}", "--assert=plain"]  # pytest's own loader would come before ours.
        if "perfguard" not in map(str.strip, config.option.plugins):  # Otherwise the user's own -p loads the plugin.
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

    def _definitions(self, item: pytest.Item, function: str) -> Iterator[Name]:
        owner = getattr(item, "cls", None)
        yield Name(item.path, owner.__qualname__.partition(".")[0] if owner else function)
        names = {*getattr(item, "fixturenames", ()), *self._requested}
        fixtures = (each for name in names for each in self._fixtures.get(name, ()))
        test = getattr(item, "function", None)
        for each in filter(None, (test, *fixtures)):
            code = getattr(inspect.unwrap(each), "__code__", None)
            if code and (each is test or self._can_reach(item, Path(code.co_filename))):
                yield Name(Path(code.co_filename), each.__qualname__.partition(".")[0])

    def _can_reach(self, item: pytest.Item, file: Path) -> bool:
        """Another file or folder of tests may have a fixture of the same name."""
        if file.name == "conftest.py":
            return item.path.is_relative_to(file.parent)
        return file == item.path or file not in self._workspace.test_files

    def meet(self, position: int) -> None:
        """Call for each of a test's checks, from within its call."""
        self._places = self._places or Places(str(self._workspace.top), self._workspace.overlay.replaced)
        self._places.meet(position)

    def revisions(self, item: pytest.Item, position: int, earlier_results: Mapping[int, Result]) -> CheckRevisions:
        assert self._places
        seconds = self._seconds_to_collect + self._longest_setup + time.monotonic() - self._test_started
        function, places = getattr(item, "originalname", item.name), self._places.by_position
        identity = identity_of(item, str(self._workspace.top))
        results = {places[number]: result for number, result in earlier_results.items() if number < position}
        gate, definitions = self._gate, list(self._definitions(item, function))
        check = GatedCheck(identity, item.path, function, definitions, places[position], results, seconds)
        old_name = SideName(f"code at {self.name}" if gate.ref else f"code in {gate.python}")
        return CheckRevisions(self._workspace, check, old_name, gate.new_checks_fail, gate.may_overlap)


class Ungated:
    """For a worker of pytest-xdist that cannot gate. An error at its start would end the run with a traceback."""

    def __init__(self, error: PerfguardError) -> None:
        self._error = error

    def meet(self, position: int) -> None:
        raise PerfguardError(
            f"this worker cannot gate: {self._error}\nGive each --tx worker a checkout of its own, or gate with -n."
        )


def gate_for(config: pytest.Config, cleanup: contextlib.ExitStack) -> Against | Ungated:
    try:
        return Against(config, cleanup)
    except PerfguardError as error:
        if not hasattr(config, "workerinput"):
            raise
        return Ungated(error)
