"""``--perfguard-against`` and ``--perfguard-against-python``, in the user's own run."""

import shutil
from collections.abc import Mapping
from pathlib import Path

import pytest

from ...errors import PerfguardError
from ...findings import SideName
from ...results import Result
from ...revisions.checkout import find_commit
from ...revisions.sides import CheckAddress, CheckRevisions
from ...revisions.workspace import PytestRun, Workspace
from ..settings import path_from_flag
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
        ref, python = config.getoption("perfguard_against"), config.getoption("perfguard_against_python")
        self._config = config
        self.name = " in ".join(filter(None, [ref, python]))
        self._old_name = SideName(f"code at {self.name}" if ref else f"code in {python}")
        started = config.invocation_params
        self._workspace = Workspace(
            PytestRun(
                started.dir, config.rootpath, config.inipath, list(map(str, started.args)), self._helper_arguments
            ),
            commit=None if ref is None else find_commit(config.rootpath, ref),
            python=None if python is None else _find_python(config, python),
        )
        config.add_cleanup(self._workspace.close)

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        if isinstance(item, pytest.Function):  # a doctest's file is source
            self._workspace.test_files.add(item.path)

    def _helper_arguments(self, scratch: Path) -> list[str]:
        config = self._config
        arguments = ["-pno:perfguard", "-ppytest_perfguard.plugin", f"--basetemp={scratch / 'tmp'}"]
        if hasattr(config, "workerinput"):
            arguments.append("-n0")
        if config.getoption("cov_source", None):
            arguments.append("--no-cov")
        if config.pluginmanager.has_plugin("cacheprovider"):
            arguments += ["-o", f"cache_dir={scratch / 'cache'}"]
        return arguments

    def revisions(self, item: pytest.Item, position: int, earlier_results: Mapping[int, Result]) -> CheckRevisions:
        address = CheckAddress(item.nodeid, described(item), item.path, position)
        return CheckRevisions(self._workspace, self._old_name, address, earlier_results)
