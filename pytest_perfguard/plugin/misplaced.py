"""Find our options in a table or section that pytest does not read, where they would silently not apply."""

import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from ..caches import cached
from ..errors import PerfguardError
from ..log import logger
from .settings import INI_NAMES

# Where pytest reads its options in each of its files.
_HOMES = {
    "pyproject.toml": "tool.pytest.ini_options",
    "pytest.toml": "pytest",
    ".pytest.toml": "pytest",
    "pytest.ini": "pytest",
    ".pytest.ini": "pytest",
    "tox.ini": "pytest",
    "setup.cfg": "tool:pytest",
}
Tables = Iterator[tuple[str, Mapping[str, object]]]


def _nested_tables(table: Mapping[str, object], prefix: str = "") -> Tables:
    for name, value in table.items():
        if isinstance(value, dict):
            yield prefix + name, value
            yield from _nested_tables(value, f"{prefix}{name}.")


def _tables_in(file: Path) -> dict[str, Mapping[str, object]]:
    """With the parsers that pytest itself depends on."""
    import iniconfig

    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    try:
        if file.suffix == ".toml":
            return dict(_nested_tables(tomllib.loads(file.read_text(encoding="utf-8"))))
        return dict(iniconfig.IniConfig(file).sections)
    except (OSError, ValueError, iniconfig.ParseError):  # pytest would have stopped, had it needed this file
        logger.debug("%s cannot be read", file, exc_info=True)
        return {}


def _option_in(key: str) -> str | None:
    name = key.lower().replace("-", "_").removeprefix("perfguard_")
    return name if name in INI_NAMES else None


def _home_in(file: Path) -> str:
    if file.name == "pyproject.toml" and set(_tables_in(file).get("tool.pytest", ())) - {"ini_options", "perfguard"}:
        return "tool.pytest"  # pytest refuses a file that has both
    return _HOMES.get(file.name, "tool.pytest.ini_options" if file.suffix == ".toml" else "pytest")


@cached()
def _complaint(root: Path, ini: Path | None) -> str | None:
    files = dict.fromkeys(filter(None, (ini, *(root / name for name in _HOMES))))
    for file in filter(Path.is_file, files):
        for table, values in _tables_in(file).items():
            # Another project has our name, and may have a table of its own.
            found = list(filter(None, map(_option_in, values))) if table.lower().endswith("perfguard") else []
            if found:
                home = ini or file
                return (
                    f"[{table}] in {file.name} is not read, so its options would not apply. Move them to "
                    f"[{_home_in(home)}] in {home.name}, as {', '.join(f'perfguard_{name}' for name in found)}."
                )
    return None


def refuse_misplaced_options(root: Path, ini: Path | None) -> None:
    __tracebackhide__ = True
    if complaint := _complaint(root, ini):
        raise PerfguardError(complaint)
