"""Tell the user's own modules from installed libraries, and find the files that they need."""

import ast
import contextlib
import importlib.machinery
import importlib.metadata
import importlib.util
import json
import sys
import sysconfig
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any
from urllib.parse import urlsplit

from ..caches import cached
from .file_names import is_inside
from .our_objects import PACKAGE

_LONGEST_FILE_NAME = 100  # A longer string in the source is taken for text, and is not looked up.


@cached()
def _distributions() -> dict[str, list[importlib.metadata.Distribution]]:
    """The distributions of each top-level module. On Python 3.10, importlib's own mapping leaves out numpy."""
    found: dict[str, list[importlib.metadata.Distribution]] = {}
    for distribution in importlib.metadata.distributions():
        files = (distribution.read_text("RECORD") or distribution.read_text("top_level.txt") or "").splitlines()
        for top in {line.partition("/")[0].partition(".")[0] for line in files}:
            found.setdefault(top, []).append(distribution)
    return found


@cached()
def distributions_of(module: str) -> list[importlib.metadata.Distribution]:
    found = _distributions().get(module.partition(".")[0], []) if module else []
    names = [each.name for each in found]  # Names are read only now, as each is parsed from its package's metadata.
    return [importlib.metadata.distribution(name) for name in dict.fromkeys(names) if name]


@cached()
def _source_url(top: str) -> str | None:
    """A pure-Python package from a folder or a repository, as tox installs it, is on no index."""
    for distribution in distributions_of(top):
        origin = json.loads(distribution.read_text("direct_url.json") or "{}")
        if origin and "Root-Is-Purelib: true" in (distribution.read_text("WHEEL") or ""):
            return str(origin["url"])
    return None


def _is_installed(path: Path) -> bool:
    return bool({"site-packages", "dist-packages"} & set(path.parts))


def in_source_folder(name: str, path: Path) -> Path | None:
    """Where the user keeps this file. For an installed one, that is in the folder which it was built from, if any."""
    if not _is_installed(path):
        return path
    url = urlsplit(_source_url(name.partition("/")[0].removesuffix(".py")) or "")
    if url.scheme != "file":
        return None
    from urllib.request import url2pathname  # It is slow to import.

    folder = Path(url2pathname(url.path))
    return next((each for each in (folder / name, folder / "src" / name) if each.exists()), None)


def is_project_file(file: str | None, module: str = "") -> bool:
    top = module.partition(".")[0]
    if not file or top == PACKAGE or not Path(file).is_file():
        return False
    path = Path(file)
    if _is_installed(path):
        return bool(top and _source_url(top))
    homes = (
        sysconfig.get_path("stdlib"),
        sysconfig.get_path("platstdlib"),
        Path(sys.base_prefix, "DLLs"),
        Path(__file__).parents[1],
    )
    return not any(path.is_relative_to(home) for home in homes)


def file_of(module: ModuleType | None) -> str | None:
    file = getattr(module, "__dict__", {}).get("__file__")  # getattr would make a lazy module load.
    return file if isinstance(file, str) else None


def is_test_module(module: ModuleType) -> bool:
    """Importing one of these needs pytest and runs its set-up, so its objects are stored by value."""
    if not is_project_file(file_of(module), module.__name__):
        return False
    names = vars(module)
    if module.__name__ == "__main__" or any(value is sys.modules.get("pytest", names) for value in names.values()):
        return True
    # pytest also rewrites installed plugins and registered helpers, which import well enough.
    stem = Path(names["__file__"]).stem
    is_rewritten = "@pytest_ar" in names or "_pytest" in type(names.get("__loader__")).__module__
    return stem == "conftest" or (is_rewritten and "__path__" not in names)


def _locate(name: str) -> tuple[str | None, list[str] | None] | None:
    """A module's file and, for a package, its folders. Nothing is imported."""
    if (module := sys.modules.get(name)) is not None:
        folders = getattr(module, "__dict__", {}).get("__path__")
        return file_of(module), None if folders is None else list(folders)
    parent = name.rpartition(".")[0]
    try:
        if not parent:
            spec = importlib.util.find_spec(name)
        elif (above := _locate(parent)) and above[1]:
            spec = importlib.machinery.PathFinder.find_spec(name, above[1])
        else:
            return None
    except (ImportError, ValueError, KeyError):
        return None
    if spec is None:
        return None
    folders = spec.submodule_search_locations
    return spec.origin if spec.has_location else None, None if folders is None else list(folders)


def imports_in(tree: ast.AST, package: str) -> Iterator[str]:
    """Every name that the code may import as a module, wherever the statement stands."""
    depth = len(package.split(".")) if package else 0
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= depth:
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield base
            yield from (f"{base}.{alias.name}" for alias in node.names)


def _named_data_files(tree: ast.AST, folder: Path) -> Iterator[str]:
    """Files beside or under a module that its source names. Hidden ones may hold secrets."""
    texts = {node.value for node in ast.walk(tree) if isinstance(node, ast.Constant) and isinstance(node.value, str)}
    names = {text for text in texts if len(text) < _LONGEST_FILE_NAME and text.isprintable() and is_inside(text)}
    names = {name for name in names if not any(part.startswith(".") for part in name.split("/"))}
    for subfolder in ["", *(f"{name}/" for name in names if (folder / name).is_dir())]:
        yield from (subfolder + name for name in names if "." in name and (folder / subfolder / name).is_file())


def needed_files(modules: Iterable[str]) -> tuple[dict[str, Path], set[str]]:
    """The project's files that these modules reach, by their path under an import root; and the libraries."""
    files: dict[str, Path] = {}
    libraries, seen, pending = set(), set(), list(modules)
    while pending:
        name = pending.pop()
        top = name.partition(".")[0]
        if name in seen or top in (PACKAGE, "__main__", "") or not (found := _locate(name)):
            continue
        seen.add(name)
        file, folders = found
        if not is_project_file(file, name):
            libraries.update([top] if file else [])
            continue
        path, parts = Path(file or ""), name.split(".")
        package = parts if folders is not None else parts[:-1]
        is_plain_module = path.suffix == ".py" and folders is None
        files["/".join([*package, f"{parts[-1]}.py" if is_plain_module else path.name])] = path
        pending.append(".".join(parts[:-1]))
        if path.suffix != ".py":
            continue
        source = path.read_bytes()
        tree = ast.parse(source)
        pending += imports_in(tree, ".".join(package))
        if b"import_module" in source or b"__import__" in source:
            pending += [loaded for loaded in sys.modules if loaded.startswith(f"{top}.")]
        files.update({"/".join([*package, data]): path.parent / data for data in _named_data_files(tree, path.parent)})
    return files, libraries


def _was_changed(node: ast.stmt, names: dict[str, Any]) -> str | None:
    if isinstance(node, ast.FunctionDef) and not node.decorator_list and node.name in names:
        code = getattr(names[node.name], "__code__", None)
        return node.name if code is None or code.co_name != node.name else None
    if isinstance(node, ast.Assign) and isinstance(target := node.targets[0], ast.Name) and target.id in names:
        with contextlib.suppress(ValueError, TypeError):
            written = ast.literal_eval(node.value)
            # An empty value is a cache or a registry, which the module fills again by itself.
            is_placeholder = written is None or written in ({}, [])
            return target.id if not is_placeholder and bool(written != names[target.id]) else None
    return None


def changed_globals(files: dict[str, Path]) -> Iterator[str]:
    """Functions and literal values that are no longer what the source says, as after monkeypatch.setattr."""
    for name, path in files.items():
        module = name.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        if name.endswith(".py") and module in sys.modules:
            tree = ast.parse(path.read_bytes())
            stores = Counter(
                each.id for each in ast.walk(tree) if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)
            )
            for node in tree.body:
                # A name that the module itself assigns again is not the test's doing.
                own_stores = 1 if isinstance(node, ast.Assign) else 0
                if (found := _was_changed(node, vars(sys.modules[module]))) and stores[found] <= own_stores:
                    yield f"{module}.{found}"
