"""A report file is whole, and of this run, or it is not there."""

import argparse
import contextlib
import os
from pathlib import Path

import pytest

from ..errors import PerfguardError
from ..log import logger
from .settings import HELPER, report_paths

_RUNS_NO_TESTS = (
    *("collectonly", "setuponly", "setupplan", "help", "version"),
    *("markers", "showfixtures", "show_fixtures_per_test", "cacheshow"),
)


def runs_no_tests(flags: argparse.Namespace) -> bool:
    return any(getattr(flags, name, None) for name in _RUNS_NO_TESTS)


def _is_stream(path: Path) -> bool:
    """Such as /dev/stdout, also where that leads to a file."""
    return path.is_relative_to("/dev/fd") or path.parent == Path("/dev") or (path.exists() and not path.is_file())


def remove_stale_reports(config: pytest.Config, flags: argparse.Namespace) -> None:
    if runs_no_tests(flags) or config.pluginmanager.has_plugin(HELPER):
        return
    try:
        paths = report_paths(config, flags)
    except PerfguardError:  # reported once pytest is configured
        return
    for path in paths.values():
        with contextlib.suppress(OSError):  # writing it will fail too, and say why
            if not _is_stream(path) and path.is_file():
                os.truncate(path, 0)  # this much works in a folder that we cannot change
                path.resolve().unlink()


def _write(path: Path, text: str) -> None:
    path.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_report(path: Path, text: str) -> None:
    if _is_stream(path):
        _write(path, text)
        return
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".perfguard-{os.getpid()}.partial")
    try:
        _write(partial, text)
        partial.replace(target)
    except OSError:
        if not target.is_file():
            raise
        logger.debug("%s cannot be replaced, as a mounted file cannot", target, exc_info=True)
        _write(target, text)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()
