"""In the helper: import the project from the old tree, or from the other environment."""

import importlib.machinery
import os
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

from .overlay import TEST_FOLDERS

_OUR_PACKAGE = __name__.partition(".")[0]
Spec = importlib.machinery.ModuleSpec


def is_installed(path: Path) -> bool:
    return bool({"site-packages", "dist-packages"} & set(path.parts))


def in_checkout(path: Path, top: Path) -> bool:
    """As opposed to an environment that merely lies inside it. Both paths are resolved."""
    if not path.is_relative_to(top) or is_installed(path.relative_to(top)):
        return False
    homes = (Path(home).resolve() for home in (sys.prefix, sys.base_prefix))
    return not any(path.is_relative_to(home) for home in homes if not top.is_relative_to(home))


def loaded_modules() -> dict[str, str]:
    """The file of each, other than ours."""
    files = {name: getattr(module, "__dict__", {}).get("__file__") for name, module in list(sys.modules.items())}
    return {
        name: file
        for name, file in files.items()
        if isinstance(file, str) and name.partition(".")[0] not in (_OUR_PACKAGE, "__main__")
    }


def _location(spec: Spec | None) -> Path | None:
    found = spec and next(iter(spec.submodule_search_locations or ()), spec.origin if spec.has_location else None)
    return Path(found).resolve() if found else None


def _put_first_for_children(folders: Sequence[str]) -> None:
    """A Python process that the callable starts has none of our finders."""
    if folders:
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*folders, os.environ.get("PYTHONPATH")]))


class _Finder:
    def __init__(self, top: Path) -> None:
        self._top = top

    def _as_others_find(self, name: str, path: Sequence[str] | None = None) -> Spec | None:
        """An editable install may have a finder of its own."""
        others = (
            finder
            for finder in sys.meta_path
            if not isinstance(finder, _Finder) and "_pytest" not in type(finder).__module__
        )
        return next(filter(None, (finder.find_spec(name, path) for finder in others)), None)


class TreeImports(_Finder):
    """Sends whatever would come from the checkout to another tree."""

    def __init__(self, top: Path, tree: Path) -> None:
        super().__init__(top)
        self._tree = tree

    def install(self) -> None:
        sys.path[:] = [str(self._moved(Path(entry).resolve()) or entry) for entry in sys.path]
        for_children = [entry for entry in sys.path if Path(entry).is_relative_to(self._tree)]
        if any("editable" in str(getattr(finder, "__module__", "")) for finder in sys.meta_path):
            for_children += [str(self._tree), str(self._tree / "src")]
        _put_first_for_children(for_children)
        sys.meta_path.insert(0, self)

    def _moved(self, path: Path) -> Path | None:
        if path.is_relative_to(self._tree.parent) or not in_checkout(path, self._top):
            return None
        return self._tree / path.relative_to(self._top)

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None) -> Spec | None:
        # An editable install's finder may know each submodule by name, and so offer today's for an old package.
        if name == _OUR_PACKAGE or (
            path is not None and not any(Path(each).is_relative_to(self._tree) for each in path)
        ):
            return None
        location = _location(self._as_others_find(name, path))
        if location is None or (moved := self._moved(location)) is None:
            return None
        folders = path or [str(moved.parent), str(self._tree), str(self._tree / "src")]
        if (found := importlib.machinery.PathFinder.find_spec(name, folders)) is None:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        return found


class InstalledImports(_Finder):
    """Where the checkout would hide the environment's own copy of a module, takes that copy."""

    def install(self) -> None:
        if os.environ.get("PYTHONPATH"):
            _put_first_for_children([sysconfig.get_path("purelib")])
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None) -> Spec | None:
        if path is not None or name in (_OUR_PACKAGE, "conftest", *TEST_FOLDERS):
            return None
        location = _location(self._as_others_find(name))
        if location is None or not in_checkout(location, self._top):
            return None
        whole = sys.path[:]
        sys.path[:] = [entry for entry in whole if not in_checkout(Path(entry).resolve(), self._top)]
        try:
            return self._as_others_find(name)
        finally:
            sys.path[:] = whole
