"""The temporary folder that holds another revision, and how to start a helper that runs from it."""

import contextlib
import itertools
import shutil
import sys
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

from ..errors import PerfguardError
from .building import Build, export_built
from .checkout import Commit, export, export_today, ignored_files_beside_source
from .children import loaded_modules
from .history import History
from .janitor import Janitor
from .links import relink
from .messages import HelperSetup
from .overlay import Overlay
from .process import HelperProcess, Launch
from .provenance import Provenance

__tracebackhide__ = True

# The control is today's code, run as the old code is. What fails there too is our doing, not the old code's.
# The past is the revision with its own tests, which is only asked what parameters they had.
Code = Literal["old", "current", "control", "past"]
_HELPER = "pytest_perfguard.plugin.against.helper"
_LEAST_ROOM = 2**20


class PytestRun(NamedTuple):
    """The user's own run, which helpers repeat."""

    folder: Path  # in which it was started
    root: Path
    ini: Path | None
    arguments: Sequence[str]
    conftests: Callable[[], list[str]]  # Their modules share one name, so only pytest knows them all.
    helper_arguments: Callable[[Path], list[str]]  # keep a helper with this scratch folder out of the run's way


class Other(NamedTuple):
    """What the run is against."""

    commit: Commit | None
    python: str | None
    build: Build | None


def _no_room(cause: str) -> PerfguardError:
    return PerfguardError(
        f"the other revision cannot be set up in {tempfile.gettempdir()}: {cause}. If that disk is full, make room, "
        "or set TMPDIR to a folder on another one."
    )


@contextlib.contextmanager
def needing_room() -> Iterator[None]:
    try:
        yield
    except shutil.Error as error:
        raise _no_room(str(error.args[0][0][-1])) from None
    except OSError as error:
        raise _no_room(error.strerror or str(error)) from None


class Workspace:
    def __init__(self, run: PytestRun, other: Other) -> None:
        self._run, self.other = run, other
        self.top = other.commit.top if other.commit else run.root.resolve()
        self.test_files: set[Path] = set()
        self._numbers = itertools.count()
        self._refusal: PerfguardError | None = None
        self.cleanup = contextlib.ExitStack()

    @cached_property
    def _folder(self) -> Path:
        temporary = tempfile.TemporaryDirectory(prefix="perfguard-against-", ignore_cleanup_errors=True)
        return Path(self.cleanup.enter_context(temporary)).resolve()

    @cached_property
    def _janitor(self) -> Janitor:
        return self.cleanup.enter_context(contextlib.closing(Janitor(self._folder)))

    @cached_property
    def _overlay(self) -> Overlay:
        return Overlay(self.top, self.test_files, self._run.ini)

    @cached_property
    def test_parts(self) -> list[str]:
        return self._overlay.replaced

    @cached_property
    def _filled(self) -> Path:
        folder, _, package = self._folder, self._janitor, Path(__file__).parents[1]
        shutil.copytree(package, folder / "plugin" / package.name)
        if commit := self.other.commit:
            self._export(commit, folder / "old")
            self._overlay.lay_over(folder / "old")
            relink(folder / "old", self.top)
        return folder

    def _export(self, commit: Commit, tree: Path) -> None:
        def is_needed(path: Path) -> bool:
            return not self._overlay.holds(path)

        if self.other.build:
            export_built(self.other.build, commit, tree, is_needed, self._janitor)
        else:
            export(commit, tree, is_needed)

    def prepare(self) -> Path:
        """Its folder. What fails once is not tried again."""
        if self._refusal is None:
            try:
                with needing_room():
                    return self._filled
            except PerfguardError as error:
                self._refusal = error
        raise PerfguardError(str(self._refusal))

    def refuse_if_full(self) -> None:
        if shutil.disk_usage(self.prepare()).free < _LEAST_ROOM:
            raise _no_room("no space is left")

    @cached_property
    def _control(self) -> Path:
        tree = self.prepare() / "control"
        shutil.rmtree(tree, ignore_errors=True)
        export_today(self.top, tree, ignored_files_beside_source(self.top) if self.other.build else ())
        self._overlay.lay_over(tree)
        relink(tree, self.top)
        return tree

    @cached_property
    def _past(self) -> Path:
        assert self.other.commit
        tree = self.prepare() / "past"
        shutil.rmtree(tree, ignore_errors=True)
        with needing_room():
            self._export(self.other.commit, tree)
            relink(tree, self.top)
        return tree

    def _tree(self, code: Code) -> Path | None:
        if code == "current" or not self.other.commit:
            return None
        if code == "old":
            return self.prepare() / "old"
        return self._control if code == "control" else self._past

    @cached_property
    def history(self) -> History:
        return History(lambda file: self.located(file, "past"), self._test_file_imported)

    def _test_file_imported(self, importer: Path, name: str, level: int) -> Path | None:
        if level:
            folder = importer.parents[level - 1].joinpath(*name.split("."))
            found = next(filter(Path.is_file, (folder / "__init__.py", folder.with_suffix(".py"))), None)
        else:
            files = loaded_modules()
            found = Path(files[name]) if name in files else None
        return found if found and self.provenance.is_test_file(str(found)) else None

    def _test_modules(self, code: Code) -> list[str]:
        """Today's test files that this run has imported. Only the old code may lack a name that they use."""
        files = (
            {*loaded_modules().values(), *map(str, self.test_files), *self._run.conftests()} if code == "old" else ()
        )
        return [str(self.located(Path(file), code).resolve()) for file in files if self.provenance.is_test_file(file)]

    @cached_property
    def provenance(self) -> Provenance:
        other = self.other
        return Provenance(self.top, self._tree("old"), self._overlay, bool(other.build), bool(other.python))

    def located(self, path: Path, code: Code) -> Path:
        """Where a path of the checkout lies for a helper."""
        if (tree := self._tree(code)) and path.resolve().is_relative_to(self.top):
            return tree / path.resolve().relative_to(self.top)
        return path

    def _located_argument(self, argument: str, code: Code) -> str:
        flag, equals, value = argument.rpartition("=") if argument.startswith("-") else ("", "", argument)
        return flag + equals + str(self.located(Path(value), code)) if Path(value).is_absolute() else argument

    def _arguments(self, code: Code, scratch: Path) -> list[str]:
        """The user's own, so that their plugins and options apply."""
        arguments = [self._located_argument(argument, code) for argument in self._run.arguments]
        added = [*self._run.helper_arguments(scratch), f"--rootdir={self.located(self._run.root, code)}"]
        end = arguments.index("--") if "--" in arguments else len(arguments)
        return [*arguments[:end], *added, *arguments[end:]]

    def start_helper(self, code: Code, files: Collection[Path], hash_seed: str = "1") -> HelperProcess:
        with needing_room():
            scratch = self.prepare() / f"helper-{next(self._numbers)}"
            scratch.mkdir()
            folder, tree = self.located(self._run.folder, code), self._tree(code)
            folder.mkdir(parents=True, exist_ok=True)
            other_python = self.other.python if code in ("old", "past") else None
            setup = HelperSetup(
                arguments=self._arguments(code, scratch),
                files=sorted(str(self.located(file, code)) for file in files),
                test_modules=self._test_modules(code),
                test_parts=self.test_parts,
                checkout=str(self.top),
                tree=str(tree or ("" if other_python else self.top)),
            )
            path = [str(self.prepare() / "plugin")]
            # `python -m pytest` puts the working directory on the path, and `pytest` does not.
            if str(self._run.folder) in sys.path or "" in sys.path:
                path.append(str(folder))
            launch = Launch(other_python or sys.executable, _HELPER, setup, path, folder, scratch / "log", hash_seed)
            # Under `python -B`, the user wants none in the checkout.
            launch = launch._replace(writes_bytecode=bool(tree) or not sys.dont_write_bytecode)
            return HelperProcess(launch, self._janitor)
