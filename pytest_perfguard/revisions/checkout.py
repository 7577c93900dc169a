"""The project's source at another revision."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from ..errors import PerfguardError
from .overlay import COMPILED_SUFFIXES


def _git(folder: Path, *arguments: str, index: Path | None = None) -> subprocess.CompletedProcess[str]:
    environment = {**os.environ, **({"GIT_INDEX_FILE": str(index)} if index else {})}
    try:
        return subprocess.run(
            ["git", *arguments],
            cwd=folder,
            env=environment,
            capture_output=True,
            encoding=sys.getfilesystemencoding(),
            errors="surrogateescape",
        )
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


def _listed(top: Path, *flags: str) -> list[str]:
    return list(filter(None, _git(top, "ls-files", "-z", *flags).stdout.split("\0")))


def _export_files(commit: Commit, target: Path) -> None:
    """Through an index of its own, so that the user's index, checkout and .git stay as they are."""
    plain = ("-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false", "-c", f"core.hooksPath={os.devnull}")
    index = target / ".perfguard-index"
    target.mkdir(parents=True, exist_ok=True)
    for arguments in (("read-tree", commit.sha), ("checkout-index", "--all", f"--prefix={target.as_posix()}/")):
        if (done := _git(commit.top, *plain, *arguments, index=index)).returncode:
            raise OSError(f"git could not export {commit.sha[:10]}: {done.stderr.strip().partition(chr(10))[0]}")
    entries = _git(commit.top, "ls-files", "-z", "--stage", index=index).stdout
    index.unlink()
    for sha, name in re.findall(r"(?:^|\0)160000 (\w+) \d\t([^\0]+)", entries):
        submodule = commit.top / name
        if (submodule / ".git").exists() and not _git(submodule, "cat-file", "-e", sha).returncode:
            _export_files(Commit(submodule, sha), target / name)


def _add_version_files(top: Path, target: Path) -> None:
    """A build writes these and git ignores them, but the package does not import without."""
    for name in _listed(top, "-oi", "--exclude-standard", "--directory"):
        path = target / name
        if path.name in ("_version.py", "version.py") and path.with_name("__init__.py").exists() and not path.exists():
            shutil.copy(top / name, path)


def export(commit: Commit, target: Path) -> None:
    _export_files(commit, target)
    _add_version_files(commit.top, target)


def export_today(top: Path, target: Path, built_files: Iterable[Path]) -> None:
    """What ``export`` would give, and a build add to it, if all of today's work were committed."""
    names = {*_listed(top, "--cached", "--recurse-submodules"), *_listed(top, "--others", "--exclude-standard")}
    environments = tuple(name.removesuffix("pyvenv.cfg") for name in names if name.endswith("/pyvenv.cfg"))
    target.mkdir()
    for name in (*names, *map(str, built_files)):
        if not name.startswith(environments) and ((top / name).is_file() or (top / name).is_symlink()):
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            (target / name).unlink(missing_ok=True)
            shutil.copy(top / name, target / name, follow_symlinks=False)
    _add_version_files(top, target)


def ignored_files_beside_source(top: Path) -> list[Path]:
    """What a build in place leaves: files that git ignores, in folders that it does not."""
    ignored = _listed(top, "-oi", "--exclude-standard", "--directory")
    return [Path(name) for name in ignored if Path(name).suffix in (*COMPILED_SUFFIXES, ".py")]
