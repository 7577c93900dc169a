"""The temporary folder that holds another revision, and the helpers that run from it."""

import contextlib
import functools
import itertools
import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from .checkout import Commit, export, lay_over
from .messages import HelperSetup
from .process import HelperProcess


class PytestRun(NamedTuple):
    """The user's own run, which helpers repeat."""

    folder: Path  # in which it was started
    root: Path
    ini: Path | None
    arguments: Sequence[str]
    helper_arguments: Callable[[Path], list[str]]  # keep a helper with this scratch folder out of the run's way


class Workspace:
    def __init__(self, run: PytestRun, commit: Commit | None, python: str | None) -> None:
        self._run, self._commit, self._python = run, commit, python
        self.test_files: set[Path] = set()
        self._kept: HelperProcess | None = None
        self._numbers = itertools.count()
        self._cleanup = contextlib.ExitStack()

    def close(self) -> None:
        self._cleanup.close()

    @functools.cached_property
    def folder(self) -> Path:
        temporary = tempfile.TemporaryDirectory(prefix="perfguard-against-", ignore_cleanup_errors=True)
        folder = Path(self._cleanup.enter_context(temporary)).resolve()
        package = Path(__file__).parents[1]
        shutil.copytree(package, folder / "plugin" / package.name)
        if self._commit:
            export(self._commit, folder / "old")
            lay_over(self._commit.top, folder / "old", self.test_files, self._run.ini)
        return folder

    def located(self, path: Path, is_old: bool) -> Path:
        """Where a path of the checkout lies for a helper."""
        if is_old and self._commit and path.resolve().is_relative_to(self._commit.top):
            return self.folder / "old" / path.resolve().relative_to(self._commit.top)
        return path

    def _located_argument(self, argument: str, is_old: bool) -> str:
        flag, equals, value = argument.rpartition("=") if argument.startswith("-") else ("", "", argument)
        return flag + equals + str(self.located(Path(value), is_old)) if Path(value).is_absolute() else argument

    def _arguments(self, is_old: bool, scratch: Path) -> list[str]:
        """The user's own, so that their plugins and options apply."""
        arguments = [self._located_argument(argument, is_old) for argument in self._run.arguments]
        added = [*self._run.helper_arguments(scratch), f"--rootdir={self.located(self._run.root, is_old)}"]
        end = arguments.index("--") if "--" in arguments else len(arguments)
        return [*arguments[:end], *added, *arguments[end:]]

    def start_helper(self, is_old: bool) -> HelperProcess:
        scratch = self.folder / f"helper-{next(self._numbers)}"
        scratch.mkdir()
        folder = self.located(self._run.folder, is_old)
        folder.mkdir(parents=True, exist_ok=True)
        setup = HelperSetup(
            arguments=self._arguments(is_old, scratch),
            workspace=str(self.folder),
            checkout=str(self._commit.top) if self._commit else None,
            old_tree=str(self.folder / "old") if is_old and self._commit else None,
            may_be_installed=self._python is not None,
        )
        path = [str(self.folder / "plugin")]
        # `python -m pytest` puts the working directory on the path, and `pytest` does not.
        if str(self._run.folder) in sys.path or "" in sys.path:
            path.append(str(folder))
        python = self._python if is_old and self._python else sys.executable
        return HelperProcess(python, folder, path, setup, scratch / "log")

    def kept_helper(self) -> HelperProcess:
        """The old side's helper that lasts for the run, so that imports and session fixtures are paid once."""
        if self._kept is None or not self._kept.is_usable:
            if self._kept:
                self._kept.close()
            self._kept = self.start_helper(is_old=True)
            self._cleanup.callback(self._kept.close)
        return self._kept
