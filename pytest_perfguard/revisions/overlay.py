"""Tell tests and their support files from the source under test, and lay today's over an old tree."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

from .imports import TEST_FOLDERS

_TEST_WORD = re.compile(r"(^|[-_.])(tests?|bench|benches|benchmarks?|benchmarking|perf|performance|e2e)($|[-_.])", re.I)
COMPILED_SUFFIXES = (".so", ".pyd", ".dylib", ".dll")
_SOURCE_FOLDERS = ("src", "lib", "python")
_UNWANTED = shutil.ignore_patterns("__pycache__", ".perfguard", ".*_cache", ".venv", ".git")


def _is_package(folder: Path) -> bool:
    return (folder / "__init__.py").exists()


def _test_folder(top: Path, test: Path) -> Path | None:
    """The nearest folder above a test file that holds tests and no source, which a package's `testing` does."""
    for folder in test.parents:
        if folder.name in (("test", "tests") if _is_package(top / folder.parent) else TEST_FOLDERS):
            return folder
    return None


def _has_source_beside_its_tests(folder: Path) -> bool:
    """True if, for example, test_parser.py lies beside parser.py."""
    stems = {file.stem for file in folder.glob("*.py")}
    return any(f"test_{stem}" in stems or f"{stem}_test" in stems for stem in stems)


def _support_folder(top: Path, test: Path) -> Path | None:
    """A folder of tests under a name of the project's own choice."""
    folders = list(test.parents)[:-1]
    if not folders or _has_source_beside_its_tests(top / test.parent):
        return None
    if named := next((folder for folder in folders if _TEST_WORD.search(folder.name)), None):
        return named
    may_be_source = any(_is_package(top / folder) or folder.name in _SOURCE_FOLDERS for folder in folders)
    return None if may_be_source else test.parent


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


def _files_under(top: Path, folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(top / folder):
        unwanted = _UNWANTED(parent, folders)
        folders[:] = [
            name for name in folders if name not in unwanted and not Path(parent, name, "pyvenv.cfg").exists()
        ]
        yield from (Path(parent, name).relative_to(top) for name in files)


class Overlay:
    """Paths are relative to the top of the checkout."""

    def __init__(self, top: Path, test_files: Iterable[Path], ini: Path | None) -> None:
        def inside(paths: Iterable[Path]) -> set[Path]:
            return {path.resolve().relative_to(top) for path in paths if path.resolve().is_relative_to(top)}

        self._top, tests = top, inside(test_files)
        self._replaced = {_test_folder(top, test) or test for test in tests} | inside([ini] if ini else [])
        self._replaced |= {folder / "conftest.py" for test in tests for folder in test.parents}
        self._filled_up = set(filter(None, (_support_folder(top, test) for test in tests & self._replaced)))
        self._carried: set[Path] = set()

    @cached_property
    def replaced(self) -> list[str]:
        return sorted(map(str, self._replaced))

    def holds(self, path: Path) -> bool:
        """Whether both revisions run today's version of this file."""
        return path in self._carried or not self._replaced.isdisjoint((path, *path.parents))

    def _copy(self, part: Path, target: Path) -> None:
        if not (target / part).parent.resolve().is_relative_to(target):
            return  # The part lies behind a link, through which we would write elsewhere.
        _remove(target / part)
        source = self._top / part
        if source.is_dir() and not source.is_symlink():
            shutil.copytree(source, target / part, symlinks=True, ignore=_UNWANTED)
        elif os.path.lexists(source):
            (target / part).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, target / part, follow_symlinks=False)

    def lay_over(self, target: Path) -> None:
        """Put today's tests and pytest's settings in place of the old ones, and add the support files it lacks."""
        for part in sorted(self._replaced):
            if self._replaced.isdisjoint(part.parents):
                self._copy(part, target)
        for file in (file for folder in self._filled_up for file in _files_under(self._top, folder)):
            if not os.path.lexists(target / file) and file.suffix not in COMPILED_SUFFIXES:
                self._copy(file, target)
                self._carried.add(file)
