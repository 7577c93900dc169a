"""The temporary folder that holds another revision, and the helpers that run from it."""

import contextlib
import itertools
import shutil
import sys
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

from ..caches import cached
from ..checks.gate.revisions import Process
from ..errors import PerfguardError
from .building import Build, export_built
from .checkout import Commit, export, export_today, relink
from .children import loaded_modules
from .history import History
from .janitor import Janitor
from .messages import HelperSetup
from .overlay import Overlay
from .process import HelperProcess
from .provenance import Provenance

__tracebackhide__ = True

# The control is today's code, run as the old code is. What fails there too is our doing, not the old code's.
# The past is the revision with its own tests, which is only asked what parameters they had.
Code = Literal["old", "current", "control", "past"]
_HELPER = "pytest_perfguard.plugin.against.helper"
_LEAST_ROOM = 2**20  # With fewer bytes free, a helper's failure is put down to the disk.
# Helpers last from check to check, so that imports and session fixtures are paid once. These bound their memory.
_MOST_KEPT_PAIRS, _LARGEST_KEPT = 4, 512 * 2**20


class PytestRun(NamedTuple):
    """The user's own run, which helpers repeat."""

    folder: Path  # The run was started here.
    root: Path
    ini: Path | None
    arguments: Sequence[str]
    conftests: Callable[[], list[str]]  # Their modules share one name, so only pytest knows them all.
    helper_arguments: Callable[[Path], list[str]]  # These keep a helper's own files in its scratch folder.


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


def copy_package(package: Path, target: Path) -> None:
    """Another process may be writing bytecode there, through temporary files that are gone a moment later."""
    shutil.copytree(package, target, ignore=shutil.ignore_patterns("*.pyc.*"))


class Workspace:
    """The run is against ``commit``, or the environment of ``python``, or both."""

    def __init__(self, run: PytestRun, commit: Commit | None, python: str | None, build: Build | None) -> None:
        self._run, self.commit, self.python, self.build = run, commit, python, build
        self.top = commit.top if commit else run.root.resolve()
        self.test_files: set[Path] = set()
        self.gated_files: set[Path] = set()  # A helper that is kept collects all of these.
        self.cleanup = contextlib.ExitStack()
        self._numbers = itertools.count()
        self._refusal: PerfguardError | None = None
        self._kept: dict[Process, tuple[HelperProcess, frozenset[Path]]] = {}

    @cached_property
    def _folder(self) -> Path:
        temporary = tempfile.TemporaryDirectory(prefix="perfguard-against-", ignore_cleanup_errors=True)
        return Path(self.cleanup.enter_context(temporary)).resolve()

    @cached_property
    def _janitor(self) -> Janitor:
        return self.cleanup.enter_context(contextlib.closing(Janitor(self._folder)))

    @cached_property
    def overlay(self) -> Overlay:
        return Overlay(self.top, self.test_files, self._run.ini)

    @cached()
    def _exported(self, code: Code) -> Path:
        """Make the tree of the old code, the control or the past."""
        assert self.commit
        tree, janitor = self._folder / code, self._janitor
        shutil.rmtree(tree, ignore_errors=True)  # An earlier attempt may have been cut short.

        def is_needed(path: Path) -> bool:
            return not self.overlay.holds(path)

        with needing_room():
            if code == "control":
                export_today(self.top, tree, is_built=bool(self.build))
            elif self.build:
                export_built(self.build, self.commit, tree, is_needed, janitor)
            else:
                export(self.commit, tree, is_needed)
            if code != "past":
                self.overlay.lay_over(tree)
            relink(tree, self.top)
        return tree

    @cached_property
    def _filled(self) -> Path:
        folder, _, package = self._folder, self._janitor, Path(__file__).parents[1]
        copy_package(package, folder / "plugin" / package.name)
        if self.commit:
            self._exported("old")
        return folder

    def prepare(self) -> Path:
        """Fill the folder, and return it. What fails once is not tried again."""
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

    def _tree(self, code: Code) -> Path | None:
        if code == "current" or not self.commit:
            return None
        self.prepare()
        return self._exported(code)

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

    def _test_modules(self) -> list[str]:
        """Today's test files that this run has imported. Only the old code may lack a name that they use."""
        files = {*loaded_modules().values(), *map(str, self.test_files), *self._run.conftests()}
        return [str(self.located(Path(file), "old").resolve()) for file in files if self.provenance.is_test_file(file)]

    @cached_property
    def provenance(self) -> Provenance:
        return Provenance(self.top, self._tree("old"), self.overlay, bool(self.build), bool(self.python))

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
            folder, tree = self.located(self._run.folder, code), self._tree(code)
            folder.mkdir(parents=True, exist_ok=True)
            other_python = self.python if code in ("old", "past") else None
            setup = HelperSetup(
                arguments=self._arguments(code, scratch),
                files=sorted(str(self.located(file, code)) for file in files),
                test_modules=self._test_modules() if code == "old" else [],
                test_parts=self.overlay.replaced,
                checkout=str(self.top),
                tree=str(tree or ("" if other_python else self.top)),
            )
            path = [self.prepare() / "plugin"]
            # `python -m pytest` puts the working directory on the path, and `pytest` does not.
            if str(self._run.folder) in sys.path or "" in sys.path:
                path.append(folder)
            python = [other_python or sys.executable]
            if sys.dont_write_bytecode and not tree:  # The user wants no bytecode in the checkout.
                python.append("-B")
            return HelperProcess(self._janitor, scratch, _HELPER, setup, path, hash_seed, python, folder)

    @contextlib.contextmanager
    def helper(self, process: Process, file: Path) -> Iterator[HelperProcess]:
        """Lend a helper that has collected ``file``. One of the first few pairs is kept for later checks."""
        self.gated_files.add(file)
        helper, files = self._kept.get(process, (None, frozenset[Path]()))
        if not (helper and helper.is_usable and file in files):
            if helper:  # It cannot collect again, as pytest would then lose a conftest.py's fixtures.
                helper.close()
            files = frozenset([file] if process.pair is None else self.gated_files)
            helper = self.start_helper(process.code, files, process.hash_seed)
            self.cleanup.callback(helper.close)
        if process.pair is not None and process.pair < _MOST_KEPT_PAIRS:
            self._kept[process] = helper, files
            yield helper
        else:
            with contextlib.closing(helper):
                yield helper

    def make_room_for(self, processes: Collection[Process]) -> None:
        """Of large helpers, only those of one pair stay."""
        wanted = {process.pair for process in processes}
        for process, (helper, _) in self._kept.items():
            if wanted != {None} and process.pair not in wanted and helper.peak_bytes > _LARGEST_KEPT:
                helper.close()
