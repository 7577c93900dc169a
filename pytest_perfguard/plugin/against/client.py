"""``--perfguard-against`` and ``--perfguard-against-python``, in the user's own run."""

import contextlib
import functools
import itertools
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest

from ...bundle.encoding import Encoder
from ...bundle.staging import Staging
from ...checks.case import Inputs
from ...checks.regression import CannotRunThereError
from ...errors import PerfguardError
from ...results import Result
from ..settings import path_from_flag
from .checkout import export, find_commit, lay_over
from .helper import described
from .process import HelperProcess, HelperSide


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
        self._commit = None if ref is None else find_commit(config.rootpath, ref)
        self._python = None if python is None else _find_python(config, python)
        self.name = " in ".join(filter(None, [ref, python]))
        self.role = f"code at {self.name}" if ref else f"code in {python}"
        self._test_files: set[Path] = set()
        self._kept: HelperProcess | None = None
        self._numbers = itertools.count()
        self._cleanup = contextlib.ExitStack()
        config.add_cleanup(self._cleanup.close)

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        if isinstance(item, pytest.Function):  # a doctest's file is source
            self._test_files.add(item.path)

    @functools.cached_property
    def workspace(self) -> Path:
        temporary = tempfile.TemporaryDirectory(prefix="perfguard-against-", ignore_cleanup_errors=True)
        folder = Path(self._cleanup.enter_context(temporary)).resolve()
        package = Path(__file__).parents[2]
        shutil.copytree(package, folder / "plugin" / package.name)
        if self._commit:
            export(self._commit, folder / "old")
            lay_over(self._commit.top, folder / "old", self._test_files, self._config.inipath)
        return folder

    def located(self, path: Path, is_old: bool) -> Path:
        """Where a path of the checkout lies for a helper."""
        if is_old and self._commit and path.resolve().is_relative_to(self._commit.top):
            return self.workspace / "old" / path.resolve().relative_to(self._commit.top)
        return path

    def _arguments(self, is_old: bool, scratch: Path) -> list[str]:
        """The user's own, so that their plugins and options apply, less what would collide with their run."""
        config, arguments = self._config, []
        for argument in map(str, config.invocation_params.args):
            flag, equals, value = argument.rpartition("=") if argument.startswith("-") else ("", "", argument)
            arguments.append(
                flag + equals + str(self.located(Path(value), is_old)) if Path(value).is_absolute() else argument
            )
        added = ["-pno:perfguard", "-ppytest_perfguard.plugin", f"--basetemp={scratch / 'tmp'}"]
        added.append(f"--rootdir={self.located(config.rootpath, is_old)}")
        added += ["-n0"] if hasattr(config, "workerinput") else []
        added += ["--no-cov"] if config.getoption("cov_source", None) else []
        added += ["-o", f"cache_dir={scratch / 'cache'}"] if config.pluginmanager.has_plugin("cacheprovider") else []
        end = arguments.index("--") if "--" in arguments else len(arguments)
        return [*arguments[:end], *added, *arguments[end:]]

    def start(self, is_old: bool) -> HelperProcess:
        scratch = self.workspace / f"helper-{next(self._numbers)}"
        scratch.mkdir()
        start = self._config.invocation_params.dir
        folder = self.located(start, is_old)
        folder.mkdir(parents=True, exist_ok=True)
        setup = {
            "arguments": self._arguments(is_old, scratch),
            "workspace": str(self.workspace),
            "top": self._commit and str(self._commit.top),
            "old": is_old and self._commit and str(self.workspace / "old"),
            "may_be_installed": self._python is not None,
        }
        # `python -m pytest` puts the working directory on the path, and `pytest` does not.
        path = [str(self.workspace / "plugin"), *[str(folder)] * (str(start) in sys.path or "" in sys.path)]
        return HelperProcess((is_old and self._python) or sys.executable, folder, path, setup, scratch / "log")

    def kept(self) -> HelperProcess:
        """The old side's helper that lasts for the run, so that imports and session fixtures are paid once."""
        if self._kept is None or not self._kept.is_usable:
            if self._kept:
                self._kept.close()
            self._kept = self.start(is_old=True)
            self._cleanup.callback(self._kept.close)
        return self._kept

    def revisions(self, item: pytest.Item, position: int, results: dict[int, Result]) -> "CheckRevisions":
        return CheckRevisions(self, item, position, results)


class CheckRevisions:
    """One check's candidate, in helpers."""

    def __init__(self, against: Against, item: pytest.Item, position: int, results: dict[int, Result]) -> None:
        self._against, self._item, self._position, self._results = against, item, position, results
        self.note: str | None = None

    def old(self, inputs: Inputs, fresh: bool = False) -> contextlib.AbstractContextManager[HelperSide]:
        return self._side(inputs, is_old=True, fresh=fresh)

    def current(self, inputs: Inputs) -> contextlib.AbstractContextManager[HelperSide]:
        return self._side(inputs, is_old=False, fresh=True)

    @contextlib.contextmanager
    def _side(self, inputs: Inputs, is_old: bool, fresh: bool) -> Iterator[HelperSide]:
        __tracebackhide__ = True
        against = self._against
        with contextlib.ExitStack() as stack:
            process = stack.enter_context(contextlib.closing(against.start(is_old))) if fresh else against.kept()
            # The helper gets this run's very inputs, since its own may be drawn without a seed.
            staging = stack.enter_context(Staging(against.workspace / "data", sys.maxsize))
            request = {
                "test": self._item.nodeid,
                "described": described(self._item),
                "file": str(against.located(self._item.path, is_old)),
                "position": self._position,
                "results": self._results,
                "folder": str(staging.root),
                "inputs": Encoder(staging, "inputs", keep=lambda _: "").encode(inputs),
            }
            process.ask("run", request)
            try:
                yield HelperSide(process, against.role if is_old else "current code")
                if not process.ask("imported_old_source"):
                    self.note = "no module of the project was imported, so both revisions ran the same Python code"
            finally:
                if process.is_usable:
                    with contextlib.suppress(CannotRunThereError):
                        process.ask("done")
