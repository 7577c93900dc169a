"""Prove, from the files of the modules that each side has loaded, that it ran its own revision."""

import filecmp
import importlib.metadata
import json
import os
import sys
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import urlsplit
from urllib.request import url2pathname

from ..caches import cached
from ..checks.gate.findings import Imported
from ..errors import PerfguardError
from .imports import TEST_FOLDERS, in_checkout, is_installed
from .overlay import COMPILED_SUFFIXES, Overlay

__tracebackhide__ = True

Modules = Mapping[str, str]  # This gives each module's file.
_NATIVE_SOURCES = frozenset({".c", ".cc", ".cpp", ".cxx", ".cu", ".pyx", ".rs", ".f", ".f90", ".zig"})
_NATIVE_HEADERS = frozenset({".h", ".hpp", ".cuh", ".pxd", ".pxi"})
_NO_SOURCE = frozenset({"conftest", "setup", "sitecustomize", *TEST_FOLDERS, *sys.stdlib_module_names})
_BUILD_ADVICE = 'Give the command that builds it in place, as in --perfguard-build="python setup.py build_ext -i".'


class _Place(NamedTuple):
    tree: Literal["old", "checkout", "elsewhere"]
    path: Path  # It is relative to that tree.
    is_source: bool  # True for a file of the project that is no test.


class Provenance:
    def __init__(self, top: Path, old: Path | None, overlay: Overlay, is_built: bool, has_own_python: bool) -> None:
        self._top, self._old, self._overlay = top, old, overlay
        self._is_built, self._has_own_python = is_built, has_own_python

    @cached()
    def _place(self, file: str) -> _Place:
        path = Path(file).resolve()
        if self._old and path.is_relative_to(self._old):
            relative = path.relative_to(self._old)
            return _Place("old", relative, not self._overlay.holds(relative))
        if Path(file).is_absolute() and in_checkout(str(path), str(self._top)):
            relative = path.relative_to(self._top)
            return _Place("checkout", relative, not self._overlay.holds(relative))
        return _Place("elsewhere", path, False)

    def relative_path(self, file: str) -> str | None:
        place = self._place(file)
        return None if place.tree == "elsewhere" else place.path.as_posix()

    def is_test_file(self, file: str) -> bool:
        """Whether it is one of today's files that both revisions run."""
        place = self._place(file)
        return place.tree == "checkout" and not place.is_source

    @cached_property
    def _installed_from_checkout(self) -> set[str]:
        """Top-level modules of the packages that pip built from this checkout, whatever its layout."""
        names = set()
        for distribution in importlib.metadata.distributions():
            origin = json.loads(distribution.read_text("direct_url.json") or "{}")
            is_copy = "dir_info" in origin and not origin["dir_info"].get("editable")
            if is_copy and in_checkout(os.path.realpath(url2pathname(urlsplit(origin["url"]).path)), str(self._top)):
                names |= {file.parts[0].partition(".")[0] for file in distribution.files or ()}
        return names

    @cached()
    def _lies_in_tree(self, name: str) -> bool:
        homes = (f"{name}/__init__.py", f"{name}.py", f"src/{name}", f"src/{name}.py")
        return any(((self._old or self._top) / home).exists() for home in homes)

    def _project_names(self, modules: Modules) -> set[str]:
        """The top-level modules that the repository has source for, wherever they were imported from."""
        names = {name for name in modules if "." not in name} - _NO_SOURCE
        # Beside source that does come from the tree, an installed part of a large repository is just a library.
        has_source = any(self._place(file).is_source for file in modules.values())
        return set(filter(self._lies_in_tree, names)) | (set() if has_source else names & self._installed_from_checkout)

    def _wrong_imports(self, old: Modules, current: Modules) -> Iterator[str]:
        project_names = self._project_names(old)
        for name, file in old.items():
            place = self._place(file)
            if place.tree == "checkout":
                yield f"{name} was imported from today's checkout, {file}. Import it by name, or from a relative path."
            elif self._has_own_python or "." in name:
                continue
            elif place.tree == "elsewhere" and name in project_names:
                yield (
                    f"{name} was imported from {'an installed' if is_installed(str(place.path)) else 'another'} copy, "
                    f"{file}. Use `pip install -e .`, or install the old revision in another environment and use "
                    "--perfguard-against-python."
                )
            elif place.is_source and name in current and self._place(current[name]).tree != "checkout":
                yield f"today's {name} was imported from {current[name]}, not the checkout. Use `pip install -e .`."

    @cached_property
    def _old_native_files(self) -> list[Path]:
        """The files of the old tree that a compiler reads, relative to its top."""
        assert self._old
        found = (path for path in self._old.rglob("*") if path.suffix in _NATIVE_SOURCES | _NATIVE_HEADERS)
        return [path.relative_to(self._old) for path in found if path.is_file()]

    def _missing_extensions(self, old: Modules, current: Modules) -> Iterator[str]:
        """Without its extensions the old side fails and seems new, or falls back to Python and hides a regression."""
        assert self._old
        compiled = {name: self._place(file) for name, file in current.items() if file.endswith(COMPILED_SUFFIXES)}
        ours = {name: place.path for name, place in compiled.items() if place.is_source}
        missing = [
            name
            for name, path in ours.items()
            if not (self._old / path).exists() and not old.get(name, "").endswith(COMPILED_SUFFIXES)
        ]
        if not missing or (self._is_built and len(missing) < len(ours)):
            return
        has_sources = any(path.suffix in _NATIVE_SOURCES for path in self._old_native_files)
        if not self._is_built and (missing[0] in old or has_sources):
            yield f"{missing[0]} is compiled, and the old revision's tree has no build of it. {_BUILD_ADVICE}"
        elif self._is_built and has_sources:
            beside_source = (self._old / ours[missing[0]].parent).glob("*")
            if not any(path.suffix in COMPILED_SUFFIXES for path in beside_source):
                yield f"--perfguard-build did not make {ours[missing[0]].as_posix()}. {_BUILD_ADVICE}"

    def _extensions(self, modules: Modules) -> list[Path]:
        return [
            Path(file) for file in modules.values() if file.endswith(COMPILED_SUFFIXES) and self._place(file).is_source
        ]

    def _stale_extensions(self, current: Modules) -> Iterator[str]:
        """A build from before the change would run the old code on both sides."""
        assert self._old
        if not (extensions := self._extensions(current)):
            return
        built = (each for loaded in extensions for each in loaded.parent.iterdir() if each.suffix in COMPILED_SUFFIXES)
        last_build = max(each.stat().st_mtime for each in built)
        for source in self._old_native_files:
            old, today = self._old / source, self._top / source
            if today.is_file() and today.stat().st_mtime > last_build and not filecmp.cmp(old, today, shallow=False):
                yield (
                    f"{source.as_posix()} has changed since today's {extensions[0].name} was built. "
                    "Build your checkout again; --perfguard-build builds only the old revision."
                )

    def refuse_wrong_source(self, old: Modules, current: Modules) -> None:
        if self._old is None:  # The other environment may well run today's source.
            return
        objections = (
            self._wrong_imports(old, current),
            self._missing_extensions(old, current),
            self._stale_extensions(current),
        )
        if objection := next((text for texts in objections for text in texts), None):
            raise PerfguardError(f"the two sides are not the two revisions: {objection}")

    def _project_files(self, modules: Modules, names: set[str]) -> dict[str, str]:
        """The first file of each top-level package."""
        found: dict[str, str] = {}
        for name in sorted(modules):
            top, place = name.partition(".")[0], self._place(modules[name])
            if place.is_source or (top in names and place.tree == "elsewhere"):
                found.setdefault(top, modules[name])
        return found

    def imported(self, old: Modules, current: Modules) -> Imported:
        todays = self._project_files(current, self._project_names(current))
        return Imported(self._project_files(old, {*todays}), todays, self._is_built and bool(self._extensions(current)))
