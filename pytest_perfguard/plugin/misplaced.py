"""Find our options in a place where pytest does not read them, so that they would silently not apply."""

import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

import pytest

from ..caches import cached
from ..errors import PerfguardError
from ..log import logger
from .settings import HELPER, INI_NAMES

__tracebackhide__ = True

_PYTESTS_FILES = ("pyproject.toml", "pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini", "tox.ini", "setup.cfg")
_OUR_KEY = re.compile(r"perfguard[-_][\w-]+", re.IGNORECASE)
Table = Mapping[str, object]


def _nested_tables(table: Table, name: str = "") -> Iterator[tuple[str, Table]]:
    yield name, table
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _nested_tables(value, f"{name}.{key}" if name else key)


def _tables_in(file: Path) -> dict[str, Table]:
    """Read a file with the parsers that pytest itself depends on."""
    import iniconfig

    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    try:
        text = file.read_text(encoding="utf-8-sig")
        if file.suffix == ".toml":
            return dict(_nested_tables(tomllib.loads(text)))
        return dict(iniconfig.IniConfig(file, text).sections)
    except (OSError, ValueError, iniconfig.ParseError):  # pytest would have stopped, had it needed this file
        logger.debug("%s cannot be read", file, exc_info=True)
        return {}


def _home_in(file: Path) -> str:
    """The table or section from which pytest takes its options."""
    if file.suffix != ".toml":
        return "tool:pytest" if file.suffix == ".cfg" else "pytest"
    if file.name in ("pytest.toml", ".pytest.toml"):
        return "pytest"
    has_own_table = set(_tables_in(file).get("tool.pytest", ())) - {"ini_options", "perfguard"}
    return "tool.pytest" if has_own_table and pytest.version_tuple >= (9,) else "tool.pytest.ini_options"


def _our_keys(name: str, table: Table) -> Iterator[str]:
    """Another project has our name, and may have a table of its own, so only the names of our options count."""
    for key in table:
        option = key.lower().replace("-", "_").removeprefix("perfguard_")
        if option in INI_NAMES and (_OUR_KEY.fullmatch(key) or name.lower().endswith("perfguard")):
            yield f"perfguard_{option}"


def _swallowed_keys(file: Path) -> Iterator[str]:
    """In an ini file, a line that is indented continues the value above it, or begins that value if it is empty."""
    for key, value in _tables_in(file).get(_home_in(file), {}).items() if file.suffix != ".toml" else ():
        for found in re.finditer(rf"(?:^|(\S*)\s*\n\s*)({_OUR_KEY.pattern})\s*[=:]", str(value), re.IGNORECASE):
            if found[1] not in ("-o", "--override-ini"):
                read_as = f"the value of {key}" if found[1] is None else f"part of {key}"
                yield f"{found[2]} in {file.name} is indented, so it is read as {read_as}. Remove its indentation."


def _complaints(folders: tuple[Path, ...], ini: Path | None) -> Iterator[str]:
    files = dict.fromkeys(filter(None, (ini, *(folder / name for folder in folders for name in _PYTESTS_FILES))))
    for file in filter(Path.is_file, files):
        for name, table in _tables_in(file).items():
            if (keys := list(_our_keys(name, table))) and (file, name) != (ini, _home_in(file)):
                home = ini or file
                shown = home.name if home.parent == file.parent else home
                why = f", since pytest takes its options from {shown}" if home != file else ""
                yield (
                    f"{f'[{name}] in' if name else 'the top of'} {file.name} is not read{why}, so its options would "
                    f"not apply. Move them to [{_home_in(home)}] in {shown}, as {', '.join(keys)}."
                )
    if ini and ini.is_file():
        yield from _swallowed_keys(ini)


@cached()
def _first_complaint(folders: tuple[Path, ...], ini: Path | None) -> str | None:
    return next(_complaints(folders, ini), None)


def refuse_misplaced_options(config: pytest.Config) -> None:
    if config.pluginmanager.has_plugin(HELPER):  # Its tree may hold the old revision's files.
        return
    root, started_in = config.rootpath, config.invocation_params.dir
    # A file such as tests/pytest.ini hides the project's own from a run that was started beside that one.
    folders = (root, *(folder for folder in root.parents if folder.is_relative_to(started_in)))
    if complaint := _first_complaint(() if config.getoption("inifilename") else folders, config.inipath):
        raise PerfguardError(complaint)
