"""A report file is whole, and of this run, or it is not there. No other file is removed or emptied."""

import argparse
import contextlib
import os
import re
from pathlib import Path

import pytest

from ..errors import PerfguardError
from ..log import logger
from .settings import HELPER, report_paths

_RUNS_NO_TESTS = (
    *("collectonly", "setuponly", "setupplan", "help", "version"),
    *("markers", "showfixtures", "show_fixtures_per_test", "cacheshow"),
)
# How the JSON, the Markdown and the HTML report begin.
_OUR_START = re.compile(
    rb'\{"format": \d+, "exit_status": |### perfguard: |\s*<!doctype html>.*<title>perfguard: ', re.S
)
_START_BYTES = 1024  # The HTML report's title lies within these.


def runs_no_tests(flags: argparse.Namespace) -> bool:
    return any(getattr(flags, name, None) for name in _RUNS_NO_TESTS)


def _is_shared(path: Path) -> bool:
    """Whether others write to it too, as to /dev/stdout or to the summary of a GitHub job."""
    if path.is_relative_to("/dev/fd") or path.is_relative_to("/proc") or path.parent == Path("/dev"):
        return True
    summary = os.environ.get("GITHUB_STEP_SUMMARY")
    return (path.exists() and not path.is_file()) or bool(summary and Path(summary).resolve() == path.resolve())


def _is_our_report(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(_OUR_START.match(file.read(_START_BYTES)))


def _has_one_name(path: Path) -> bool:
    """Writing into a file also changes it under every other name that a hard link gives it."""
    return path.is_file() and path.stat().st_nlink == 1


def _remove(path: Path) -> None:
    try:
        path.resolve().unlink()
    except OSError:  # It is mounted, or we cannot change its folder.
        if _has_one_name(path):
            os.truncate(path, 0)


def remove_stale_reports(config: pytest.Config, flags: argparse.Namespace) -> None:
    if runs_no_tests(flags) or config.pluginmanager.has_plugin(HELPER):
        return
    try:
        paths = report_paths(config, flags)
    except PerfguardError:  # The error is reported once pytest is configured.
        return
    for path in paths.values():
        with contextlib.suppress(OSError):  # Writing the report will fail too, and say why.
            if not _is_shared(path) and _is_our_report(path):
                _remove(path)


def write_report(path: Path, text: str) -> None:
    if _is_shared(path):
        # The blank line ends a table or a paragraph that is already there.
        gap = "\n\n" if path.is_file() and path.stat().st_size else ""
        with path.open("a", encoding="utf-8", errors="backslashreplace") as file:
            file.write(gap + text)
        return
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".perfguard-{os.getpid()}.partial")
    try:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")
        partial.replace(target)
    except OSError:
        if not _has_one_name(target):
            raise
        logger.debug("%s cannot be replaced, as a mounted file cannot", target, exc_info=True)
        target.write_text(text, encoding="utf-8", errors="backslashreplace")
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()
