"""The folder in which bundles are built, and which holds one copy of each large file. Imports no numpy."""

import contextlib
import os
import platform
import re
import shutil
import time
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..caches import cached
from ..log import logger

STORE = "perfguard-store"
_LOCK, _OWNER = "lock", "owner"
_ABANDONED_AFTER = 24 * 3600  # Where no lock can tell, a folder this many seconds old is abandoned.


def _this_machine() -> bytes:
    name = os.fsencode(platform.node())
    try:
        return name + b" " + Path("/etc/machine-id").read_bytes()  # Many machines are called localhost.
    except OSError:
        return name


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[bool]:
    """Whether the folder's lock could be used. If a process holds it, raises ``TimeoutError``."""
    import filelock

    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(filelock.FileLock(folder / _LOCK, timeout=0))
            is_held = True
        except TimeoutError:
            raise
        except (OSError, NotImplementedError):
            logger.debug("%s cannot be locked", folder, exc_info=True)
            is_held = False
        yield is_held


def _remove(folder: Path) -> None:
    # The owner's name goes last, so that the next run can finish a removal that was cut short.
    for inner in folder.glob("*/"):
        shutil.rmtree(inner, ignore_errors=True)
    shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def partial_folder(store: Path) -> Iterator[Path]:
    """A folder to work in. Its lock ends with this process, however that ends."""
    folder = store / f"partial-{uuid.uuid4().hex}"
    folder.mkdir()
    try:
        with _locked(folder) as is_held:
            if is_held:  # The owner is written only now, or another run could find the lock still free.
                (folder / _OWNER).write_bytes(_this_machine())
            yield folder
    finally:
        _remove(folder)


def _is_abandoned(folder: Path) -> bool:
    owner = folder / _OWNER
    is_old = folder.stat().st_mtime < time.time() - _ABANDONED_AFTER
    if not owner.exists():
        return is_old
    # Not every shared file system shows one machine the locks of another.
    if not is_old and owner.read_bytes() != _this_machine():
        return False
    with _locked(folder) as is_held:
        return is_held


def _paths_named(store: Path, pattern: str) -> list[Path]:
    try:
        return [path for path in store.iterdir() if re.fullmatch(pattern, path.name) and not path.is_symlink()]
    except OSError:  # No bundle was ever written here.
        return []


def remove_abandoned(directory: Path) -> None:
    """Remove what dead processes left in ``directory``'s store, and the files that no bundle links to any more."""
    for folder in _paths_named(directory / STORE, "partial-[0-9a-f]{32}"):
        with contextlib.suppress(OSError):  # The folder is in use, or another run was quicker.
            if _is_abandoned(folder):
                _remove(folder)
    remove_unlinked(_paths_named(directory / STORE, "[0-9a-f]{64}"))


@cached()
def remove_abandoned_once(directory: Path) -> None:
    """Going through the store takes ever longer as a run fills it."""
    remove_abandoned(directory)


def remove_unlinked(stored_files: Iterable[Path]) -> None:
    for file in stored_files:
        with contextlib.suppress(OSError):
            if file.stat().st_nlink == 1:
                file.unlink()


def make_ignored(folder: Path) -> None:
    """Create the folder, and keep it out of git if it is new and no folder of ours above does."""
    if not folder.is_dir():
        folder.mkdir(parents=True, exist_ok=True)
        above = folder.parent / ".gitignore"
        if not (above.is_file() and above.read_bytes().split() == [b"*"]):
            (folder / ".gitignore").write_text("*\n")
