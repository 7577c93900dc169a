"""``--perfguard-build``: build the old revision's compiled extensions, once for each commit."""

import hashlib
import os
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from ..bundle.store import STORE, make_ignored
from ..errors import PerfguardError
from .checkout import Commit, export

_KEPT_BUILDS = 3
_SHOWN_LINES = 15


class Build(NamedTuple):
    command: str
    python: str
    folder: Path  # in which the command runs, relative to the top of the checkout
    directory: Path  # that of the bundles

    @property
    def store(self) -> Path:
        return self.directory / STORE / "builds"


def _key(build: Build, commit: Commit) -> str:
    # A virtual environment that is made anew has another time.
    python = build.python, Path(build.python).resolve(), Path(build.python).lstat().st_mtime
    return f"{commit.sha[:12]}-{hashlib.sha256(repr((build.command, build.folder, python)).encode()).hexdigest()[:8]}"


def _run(build: Build, commit: Commit, tree: Path) -> None:
    environment = {
        **os.environ,
        "PATH": os.pathsep.join([str(Path(build.python).parent), os.environ.get("PATH", "")]),
        "GIT_CEILING_DIRECTORIES": str(tree.parent),  # or git would find the user's own checkout around it
    }
    (tree / build.folder).mkdir(parents=True, exist_ok=True)
    done = subprocess.run(
        build.command,
        shell=True,
        cwd=tree / build.folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    if done.returncode:
        headline = f"--perfguard-build ended with status {done.returncode} at {commit.sha[:10]}, in {tree}. It printed:"
        raise PerfguardError("\n  ".join([headline, *done.stdout.strip().splitlines()[-_SHOWN_LINES:]]))


def _remove_oldest(store: Path) -> None:
    marks = {tree: tree.with_suffix(".done") for tree in store.iterdir() if tree.is_dir()}
    by_last_use = sorted(marks, key=lambda tree: marks[tree].stat().st_mtime if marks[tree].exists() else 0)
    for tree in by_last_use[:-_KEPT_BUILDS]:
        marks[tree].unlink(missing_ok=True)
        shutil.rmtree(tree, ignore_errors=True)


def export_built(build: Build, commit: Commit, target: Path) -> None:
    """The build stays where it ran, since what it made may name that place."""
    import filelock

    tree = build.store / _key(build, commit)
    make_ignored(build.directory)
    make_ignored(build.directory / STORE)
    build.store.mkdir(exist_ok=True)
    with filelock.FileLock(build.store / "lock"):
        if not (tree.with_suffix(".done").exists() and tree.is_dir()):
            shutil.rmtree(tree, ignore_errors=True)
            export(commit, tree)
            _run(build, commit, tree)
        tree.with_suffix(".done").touch()
        shutil.copytree(tree, target, symlinks=True)
        _remove_oldest(build.store)
