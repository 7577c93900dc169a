"""Import the project from the old tree or from the other environment, in a helper and in all that it starts.

A copy of this file is the ``sitecustomize`` of those processes. Their start may be what is timed, so it imports only
what Python has loaded by then.
"""
# ruff: noqa: PTH100, PTH118, PTH120, PTH123

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from types import ModuleType

TEST_FOLDERS = frozenset({"test", "tests", "testing", "benchmark", "benchmarks"})
# The checkout, the tree that stands for it, and the file that children note their imports in, on a line each.
VARIABLE = "PERFGUARD_IMPORTS"
MENDED = "PERFGUARD_MENDED"  # The test files in which the helper met a name that the old code lacks.
OUR_PACKAGE = "pytest_perfguard"


def _is_under(path: str, folder: str) -> bool:
    return (path + os.sep).startswith(os.path.join(folder, ""))


def is_installed(path: str) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(path.split(os.sep))  # noqa: PTH206


def in_checkout(path: str, top: str) -> bool:
    """As opposed to an environment that merely lies inside it. Both paths are resolved."""
    if not _is_under(path, top) or is_installed(path[len(top) :]):
        return False
    homes = (os.path.realpath(home) for home in (sys.prefix, sys.base_prefix))
    return not any(_is_under(path, home) for home in homes if not _is_under(top, home))


def _location(spec: ModuleSpec | None) -> str | None:
    found = spec and next(iter(spec.submodule_search_locations or ()), spec.origin if spec.has_location else None)
    return os.path.realpath(found) if found else None


def _mended(spec: ModuleSpec | None) -> ModuleSpec | None:
    """A worker of multiprocessing imports the test's file again, if the function that it is to run lies there."""
    if spec is None or spec.origin not in os.environ.get(MENDED, "").split(os.pathsep):
        return None
    __import__(name := f"{OUR_PACKAGE}.revisions.missing_names")  # This file may run outside its package.
    mended: ModuleSpec = sys.modules[name].MissingNames([spec.origin]).mended(spec)
    return mended


class Redirection:
    """Sends whatever would come from the checkout to ``tree`` or, with no tree, to the environment's own copy.

    Today's side has the checkout as its tree, so that an import costs both sides the same.
    """

    is_ours = True

    def __init__(self, top: str, tree: str, log: str | None = None) -> None:
        self._top, self._tree, self._log = top, tree, log

    def install(self) -> None:
        if self._tree:
            sys.path[:] = [self._moved(os.path.realpath(entry)) or entry if entry else "" for entry in sys.path]
        sys.meta_path.insert(0, self)

    def note_imports_in(self, log: str) -> None:
        self._log = log

    def _moved(self, path: str) -> str | None:
        # The temporary folder may lie in the checkout.
        is_moved = self._tree != self._top and _is_under(path, os.path.dirname(self._tree))
        return None if is_moved or not in_checkout(path, self._top) else self._tree + path[len(self._top) :]

    def _as_others_find(self, name: str, path: Sequence[str] | None = None) -> ModuleSpec | None:
        """An editable install may have a finder of its own."""
        others = (
            finder
            for finder in sys.meta_path
            if not hasattr(finder, "is_ours") and "_pytest" not in type(finder).__module__
        )
        return next(filter(None, (finder.find_spec(name, path) for finder in others)), None)

    def _in_tree(self, name: str, path: Sequence[str] | None, location: str) -> ModuleSpec | None:
        if (moved := self._moved(location)) is None or moved == location:
            return None
        folders = path or [os.path.dirname(moved), self._tree, os.path.join(self._tree, "src")]
        if (found := PathFinder.find_spec(name, folders)) is None:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        return found

    def _installed(self, name: str, location: str) -> ModuleSpec | None:
        if name in ("conftest", *TEST_FOLDERS) or not in_checkout(location, self._top):
            return None
        whole = sys.path[:]
        sys.path[:] = [entry for entry in whole if not in_checkout(os.path.realpath(entry), self._top)]
        try:
            return self._as_others_find(name)
        finally:
            sys.path[:] = whole

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        # An editable install's finder may know each submodule by name, and so offer today's for an old package.
        is_of_the_project = path is None or (self._tree and any(_is_under(each, self._tree) for each in path))
        if name == OUR_PACKAGE or name in sys.stdlib_module_names or not is_of_the_project:
            return None
        usual = self._as_others_find(name, path)
        if (location := _location(usual)) is None:
            return None
        found = self._in_tree(name, path, location) if self._tree else self._installed(name, location)
        if self._log and path is None and (spec := found or usual) and spec.has_location:
            with open(self._log, "ab") as log:
                log.write(os.fsencode(f"{name}\0{spec.origin}\0"))
        return _mended(found or usual) or found


def _start_child() -> None:
    """Run the ``sitecustomize`` that this one hides, and then redirect."""
    ours, whole = sys.modules.pop(__name__), sys.path[:]
    sys.path[:] = [entry for entry in whole if os.path.abspath(entry) != os.path.dirname(__file__)]
    try:
        if PathFinder.find_spec(__name__):
            __import__(__name__)
    finally:
        sys.modules.setdefault(__name__, ours)
        if hasattr(sys, "stdlib_module_names"):  # An older Python is some tool's, and cannot run the project.
            Redirection(*os.environ[VARIABLE].split("\n")).install()


if __name__ == "sitecustomize" and VARIABLE in os.environ:
    _start_child()
