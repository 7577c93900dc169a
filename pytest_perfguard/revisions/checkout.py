"""The project's source at another revision, as git itself checks it out."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ..bundle.ignored import why_private
from ..errors import PerfguardError
from ..git import run_git
from .overlay import COMPILED_SUFFIXES

_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_IGNORED = ("--others", "--ignored", "--exclude-standard", "--directory")
# The user's own checkout may be partial or watched, and their hooks are not meant for this one.
_PLAIN = {
    "core.sparseCheckout": "false",
    "core.splitIndex": "false",
    "core.fsmonitor": "false",
    "core.longpaths": "true",
    "submodule.recurse": "false",
}


def _git(folder: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
    try:
        return run_git(folder, *arguments)
    except FileNotFoundError:
        raise PerfguardError("--perfguard-against needs git, which is not on the PATH.") from None


class Commit(NamedTuple):
    top: Path  # This is the top of the user's checkout.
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


def _store_of(checkout: Path) -> Path:
    """The folder that holds a checkout's objects and settings."""
    return (checkout / _git(checkout, "rev-parse", "--git-common-dir").stdout.rstrip("\n")).resolve()


def _is_lfs_pointer(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_LFS_POINTER)) == _LFS_POINTER


class _Export:
    """One repository's files. Its HEAD and index lie in a folder of ours, so the user's .git stays as it is."""

    def __init__(self, store: Path, sha: str, today: Path, target: Path, scratch: Path) -> None:
        self._store, self._sha, self._today, self._target = store, sha, today, target
        self._scratch, self._git_dir = scratch, Path(tempfile.mkdtemp(dir=scratch))
        (self._git_dir / "HEAD").write_text(f"{sha}\n")
        (self._git_dir / "commondir").write_bytes(bytes(store) + b"\n")
        target.mkdir(parents=True, exist_ok=True)

    def _git(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        settings = {**_PLAIN, "core.hooksPath": self._git_dir / "hooks"}
        flags = [flag for name, value in settings.items() for flag in ("-c", f"{name}={value}")]
        return _git(self._target, f"--git-dir={self._git_dir}", f"--work-tree={self._target}", *flags, *arguments)

    def _mend_with(self, *arguments: str) -> str:
        place = ["-C", str(self._today)] if (self._today / ".git").exists() else [f"--git-dir={self._store}"]
        return shlex.join(["git", *place, *arguments])

    def run(self, is_needed: Callable[[Path], bool]) -> None:
        if self._git("cat-file", "-e", self._sha).returncode:
            raise PerfguardError(
                f"the old revision needs commit {self._sha[:10]} of the submodule {self._today.name}, which was not "
                f"fetched. Run: {self._mend_with('fetch', 'origin', self._sha)}"
            )
        if (done := self._git("read-tree", "-u", "--reset", self._sha)).returncode:
            raise PerfguardError(f"git cannot check out {self._sha[:10]} in {self._target}: {done.stderr.strip()}")
        self._fill_lfs_files(is_needed)
        entries = self._git("ls-files", "-z", "--stage").stdout
        for sha, path in re.findall(r"(?:^|\0)160000 (\w+) \d\t([^\0]+)", entries):
            if is_needed(self._today / path) and (store := self._store_of_submodule(path)):
                _Export(store, sha, self._today / path, self._target / path, self._scratch).run(is_needed)

    def _fill_lfs_files(self, is_needed: Callable[[Path], bool]) -> None:
        """A file that is a pointer in the user's checkout too may stay one."""
        names = filter(None, self._git("ls-files", "-z", ":(attr:filter=lfs)").stdout.split("\0"))
        needed = [name for name in names if is_needed(self._today / name) and not _is_lfs_pointer(self._today / name)]
        if any(_is_lfs_pointer(self._target / name) for name in needed):
            self._git("lfs", "checkout")  # It takes what has been fetched, and downloads nothing.
        if name := next((name for name in needed if _is_lfs_pointer(self._target / name)), None):
            raise PerfguardError(
                f"the old revision's {name} is kept in git LFS, and was not fetched. "
                f"Run: {self._mend_with('lfs', 'fetch', 'origin', self._sha)}"
            )

    def _store_of_submodule(self, path: str) -> Path | None:
        """Return ``None`` for a submodule that the user has chosen not to check out."""
        if (self._today / path / ".git").exists():
            return _store_of(self._today / path)
        if any(entry.startswith("160000") for entry in _listed(self._today, "--stage", "--", f":(literal){path}")):
            return None
        listed = self._git("config", "-z", "--file", ".gitmodules", "--list").stdout
        settings = dict(entry.partition("\n")[::2] for entry in listed.split("\0"))
        key = next((key for key, value in settings.items() if key.endswith(".path") and value == path), None)
        if key is None:  # git leaves such a folder empty too.
            return None
        store = self._store / "modules" / key.removeprefix("submodule.").removesuffix(".path")
        if not store.is_dir():
            clone = shlex.join(["git", "clone", "--bare", settings.get(f"{key[:-4]}url", "URL"), str(store)])
            raise PerfguardError(f"the old revision has the submodule {path}, which was not fetched. Run: {clone}")
        return store


def _add_version_files(top: Path, target: Path) -> None:
    """A build writes these and git ignores them, but the package does not import without."""
    for name in _listed(top, *_IGNORED):
        path = target / name
        if path.name in ("_version.py", "version.py") and path.with_name("__init__.py").exists() and not path.exists():
            shutil.copy(top / name, path)


def export(commit: Commit, target: Path, is_needed: Callable[[Path], bool]) -> None:
    """``is_needed`` gets a path relative to the top. It is an error if such a submodule or LFS file is missing."""
    target.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        root = _Export(_store_of(commit.top), commit.sha, commit.top, target, Path(scratch))
        root.run(lambda path: is_needed(path.relative_to(commit.top)))
    _add_version_files(commit.top, target)


def export_today(top: Path, target: Path, is_built: bool) -> None:
    """What ``export`` would give, and a build add to it, if all of today's work were committed."""
    names = {*_listed(top, "--cached", "--recurse-submodules"), *_listed(top, "--others", "--exclude-standard")}
    if is_built:  # A build in place leaves files that git ignores, in folders that it does not.
        names |= {name for name in _listed(top, *_IGNORED) if Path(name).suffix in (*COMPILED_SUFFIXES, ".py")}
    environments = tuple(name.removesuffix("pyvenv.cfg") for name in names if name.endswith("/pyvenv.cfg"))
    target.mkdir()
    for name in names:
        if not name.startswith(environments) and ((top / name).is_file() or (top / name).is_symlink()):
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            (target / name).unlink(missing_ok=True)
            shutil.copy(top / name, target / name, follow_symlinks=False)
    _add_version_files(top, target)


def _destination(link: Path, tree: Path, top: Path) -> Path:
    """Where the link would lead if it lay in the checkout."""
    path = Path(os.path.normpath(top / link.parent.relative_to(tree) / link.readlink()))
    return path if path.is_relative_to(top) else path.resolve()


def relink(tree: Path, top: Path) -> None:
    """Make the links in an exported tree lead to that tree's source, and to the user's own data."""
    paths = (Path(parent, name) for parent, folders, files in os.walk(tree) for name in (*folders, *files))
    destinations = {link: _destination(link, tree, top) for link in paths if link.is_symlink()}
    in_tree = {link: tree / path.relative_to(top) for link, path in destinations.items() if path.is_relative_to(top)}
    # What git ignores, such as downloaded data, belongs to no revision.
    ignored = why_private(destinations[link] for link, path in in_tree.items() if not os.path.lexists(path))
    for link, path in destinations.items():
        link.unlink()
        is_ours = link in in_tree and path not in ignored
        link.symlink_to(os.path.relpath(in_tree[link], link.parent) if is_ours else path, path.is_dir())
