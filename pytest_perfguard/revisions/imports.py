"""In the helper: import the project from the old tree, and prove that it was."""

import importlib.machinery
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .checkout import TEST_FOLDERS

_OUR_PACKAGE = __name__.partition(".")[0]


def _is_installed(path: Path) -> bool:
    return bool({"site-packages", "dist-packages"} & set(path.parts))


class OldImports:
    """A finder that sends whatever would come from the checkout to the old tree."""

    def __init__(self, top: Path, old: Path, may_be_installed: bool) -> None:
        self._top, self._old, self._may_be_installed = top, old, may_be_installed

    def install(self) -> None:
        sys.path[:] = [str(self._moved(entry) or entry) for entry in sys.path]
        sys.meta_path.insert(0, self)

    def _moved(self, file: str) -> Path | None:
        path = Path(file).resolve()
        homes = [Path(home).resolve() for home in (sys.prefix, sys.base_prefix)]
        in_python = any(path.is_relative_to(home) for home in homes if not self._top.is_relative_to(home))
        if (
            _is_installed(path)
            or in_python
            or path.is_relative_to(self._old.parent)
            or not path.is_relative_to(self._top)
        ):
            return None
        return self._old / path.relative_to(self._top)

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: Any = None) -> Any:
        # An editable install may have a finder of its own. Submodules follow their package.
        if path is not None or name == _OUR_PACKAGE:
            return None
        others = (finder for finder in sys.meta_path if finder is not self and "_pytest" not in type(finder).__module__)
        spec = next(filter(None, (finder.find_spec(name, None) for finder in others)), None)
        if spec is None:
            return None
        location = next(iter(spec.submodule_search_locations or ()), spec.origin if spec.has_location else None)
        if not location or (moved := self._moved(location)) is None:
            return None
        found = importlib.machinery.PathFinder.find_spec(
            name, [str(moved.parent), str(self._old), str(self._old / "src")]
        )
        if found is None:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        return found

    def _loaded(self) -> dict[str, str]:
        files = {name: getattr(module, "__dict__", {}).get("__file__") for name, module in list(sys.modules.items())}
        return {
            name: file
            for name, file in files.items()
            if isinstance(file, str) and Path(file).is_absolute() and name.partition(".")[0] != _OUR_PACKAGE
        }

    def objection(self) -> str | None:
        """Why the code that is loaded is not the old revision's."""
        for name, file in self._loaded().items():
            if _is_installed(Path(file)):
                homes = (self._old / name / "__init__.py", self._old / "src" / name, self._old / "src" / f"{name}.py")
                if (
                    "." not in name
                    and name not in TEST_FOLDERS
                    and not self._may_be_installed
                    and any(map(Path.exists, homes))
                ):
                    return (
                        f"{name} was imported from an installed copy, {file}. Use `pip install -e .`, "
                        "or install the old revision in another environment and use --perfguard-against-python."
                    )
            elif self._moved(file):
                return f"{name} was imported from today's checkout, {file}. Import it by name, or from a relative path."
        return None

    def imported_old_source(self) -> bool:
        paths = [
            Path(file).relative_to(self._old)
            for file in self._loaded().values()
            if Path(file).is_relative_to(self._old)
        ]
        return any(
            TEST_FOLDERS.isdisjoint(path.parts)
            and not path.stem.startswith(("test_", "conftest"))
            and not path.stem.endswith("_test")
            for path in paths
        )
