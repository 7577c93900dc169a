"""``--perfguard-build``: build the old revision's compiled extensions, once for each commit."""

import hashlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ..bundle.store import STORE, make_ignored
from ..errors import PerfguardError
from ..git import environment_without_repository
from .checkout import Commit, export, relink
from .janitor import Janitor

_KEPT_BUILDS = 3  # Each is a whole tree, so only those used last stay.
_SHOWN_LINES = 15


class Build(NamedTuple):
    command: str
    python: str
    folder: Path  # The command runs here, relative to the top of the checkout.
    directory: Path  # Builds are kept in this folder of bundles.


def _key(build: Build, commit: Commit) -> str:
    # A virtual environment that is made anew has another time.
    python = build.python, Path(build.python).resolve(), Path(build.python).lstat().st_mtime
    return f"{commit.sha[:12]}-{hashlib.sha256(repr((build.command, build.folder, python)).encode()).hexdigest()[:8]}"


def _run(build: Build, commit: Commit, tree: Path, janitor: Janitor) -> None:
    environment = {
        **environment_without_repository(),
        "PATH": os.pathsep.join([str(Path(build.python).parent), os.environ.get("PATH", "")]),
        "GIT_CEILING_DIRECTORIES": str(tree.parent),  # Otherwise git would find the user's checkout around it.
    }
    (tree / build.folder).mkdir(parents=True, exist_ok=True)
    # A pipe would stay open for as long as a daemon that the build leaves behind.
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        process = janitor.start(
            build.command,
            environment,
            shell=True,
            cwd=tree / build.folder,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=subprocess.STDOUT,
        )
        try:
            status = process.wait()
        finally:
            janitor.end(process)
        if status:
            log.seek(0)
            headline = f"--perfguard-build ended with status {status} at {commit.sha[:10]}, in {tree}. It printed:"
            raise PerfguardError("\n  ".join([headline, *log.read().strip().splitlines()[-_SHOWN_LINES:]]))


def _remove_oldest(store: Path) -> None:
    marks = {tree: tree.with_suffix(".done") for tree in store.iterdir() if tree.is_dir()}
    by_last_use = sorted(marks, key=lambda tree: marks[tree].stat().st_mtime if marks[tree].exists() else 0)
    for tree in by_last_use[:-_KEPT_BUILDS]:
        marks[tree].unlink(missing_ok=True)
        shutil.rmtree(tree, ignore_errors=True)


def export_built(
    build: Build, commit: Commit, target: Path, is_needed: Callable[[Path], bool], janitor: Janitor
) -> None:
    """The build stays where it ran, since what it made may name that place."""
    import filelock

    store = build.directory / STORE / "builds"
    tree = store / _key(build, commit)
    make_ignored(build.directory)
    make_ignored(build.directory / STORE)
    store.mkdir(exist_ok=True)
    with filelock.FileLock(store / "lock"):
        if not (tree.with_suffix(".done").exists() and tree.is_dir()):
            shutil.rmtree(tree, ignore_errors=True)
            export(commit, tree, is_needed)
            relink(tree, commit.top)
            _run(build, commit, tree, janitor)
        tree.with_suffix(".done").touch()
        shutil.copytree(tree, target, symlinks=True)
        _remove_oldest(store)
