"""The project's source at another revision, with today's tests laid over it."""

import os
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from ..errors import PerfguardError

TEST_FOLDERS = frozenset({"test", "tests", "testing", "benchmark", "benchmarks"})


def _git(folder: Path, *arguments: str, index: Path | None = None) -> subprocess.CompletedProcess[str]:
    environment = {**os.environ, **({"GIT_INDEX_FILE": str(index)} if index else {})}
    try:
        return subprocess.run(["git", *arguments], cwd=folder, env=environment, capture_output=True, text=True)
    except FileNotFoundError:
        raise PerfguardError("--perfguard-against needs git, which is not on the PATH.") from None


class Commit(NamedTuple):
    top: Path  # of the user's checkout
    sha: str


def find_commit(root: Path, ref: str) -> Commit:
    top = _git(root, "rev-parse", "--show-toplevel")
    if top.returncode:
        raise PerfguardError(f"--perfguard-against needs a git checkout, but git says: {top.stderr.strip()}")
    found = _git(root, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")
    if not found.returncode:
        return Commit(Path(top.stdout.rstrip("\n")).resolve(), found.stdout.strip())
    problem = f"git does not know {ref!r}, given in --perfguard-against."
    if not _git(root, "rev-parse", "--verify", "--quiet", f"refs/remotes/origin/{ref}").returncode:
        raise PerfguardError(f"{problem} Did you mean 'origin/{ref}'?")
    is_shallow = _git(root, "rev-parse", "--is-shallow-repository").stdout.strip() == "true"
    # A clone of one branch, as CI makes, fetches no other unless told to.
    fetch = f"git fetch {'--unshallow ' if is_shallow else ''}--tags origin '+refs/heads/*:refs/remotes/origin/*'"
    cause = "This is a shallow clone, so run" if is_shallow else "Check its spelling, or run"
    raise PerfguardError(f"{problem} {cause}: {fetch}")


def export(commit: Commit, target: Path) -> None:
    """Through an index of its own, so that the user's index, checkout and .git stay as they are."""
    index = target.with_name("index")
    plain = ("-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false", "-c", f"core.hooksPath={os.devnull}")
    target.mkdir()
    for arguments in (("read-tree", commit.sha), ("checkout-index", "--all", f"--prefix={target.as_posix()}/")):
        if (done := _git(commit.top, *plain, *arguments, index=index)).returncode:
            raise PerfguardError(f"git could not export {commit.sha[:10]}: {done.stderr.strip()}")
    # A build writes these and git ignores them, but the package does not import without.
    for name in _git(commit.top, "ls-files", "-zoi", "--exclude-standard", "--directory").stdout.split("\0"):
        path = target / name
        if path.name in ("_version.py", "version.py") and path.with_name("__init__.py").exists() and not path.exists():
            shutil.copy(commit.top / name, path)


def _test_folder(top: Path, relative: Path) -> Path | None:
    """The nearest folder above a test file that holds tests and no source, which a package's `testing` does."""
    for folder in relative.parents:
        is_in_package = (top / folder.parent / "__init__.py").exists()
        if folder.name in (("test", "tests") if is_in_package else TEST_FOLDERS):
            return folder
    return None


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


def lay_over(top: Path, target: Path, test_files: Iterable[Path], ini: Path | None) -> None:
    """Put today's tests, their helpers and data, and pytest's settings in place of the old ones."""
    tests = {path.resolve().relative_to(top) for path in test_files if path.resolve().is_relative_to(top)}
    parts = {_test_folder(top, test) or test for test in tests}
    parts |= {folder / "conftest.py" for test in tests for folder in test.parents}
    parts |= {ini.resolve().relative_to(top)} if ini and ini.resolve().is_relative_to(top) else set()
    for part in sorted(parts):
        if not parts.isdisjoint(part.parents) or not (target / part).parent.resolve().is_relative_to(target):
            continue  # copied with its folder; or behind a link, through which we would write elsewhere
        _remove(target / part)
        if (top / part).is_dir():
            unwanted = shutil.ignore_patterns("__pycache__", ".perfguard", ".*_cache", ".venv")
            shutil.copytree(top / part, target / part, ignore=unwanted, ignore_dangling_symlinks=True)
        elif (top / part).exists():
            (target / part).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(top / part, target / part)
