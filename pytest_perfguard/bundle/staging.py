"""Build a bundle out of sight, and move it into place in one step."""

import contextlib
import filecmp
import hashlib
import io
import itertools
import json
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any, cast

from ..errors import BundleError, NotCapturedError
from ..redaction import Secrets
from ..wording import size_in_bytes
from .file_names import GIT_ATTRIBUTES, MANIFEST, MODELS, TENSORS, TEXT_SUFFIXES, WORTH_SHARING, file_digest
from .hiding import RefusingSecrets
from .manifest import FileEntry
from .reader import Bundle, read_manifest
from .run_room import Claim
from .store import STORE, make_ignored, partial_folder, remove_abandoned_once, remove_unlinked

Fill = Callable[[IO[bytes]], object]
_MOST_LOST_RACES = 10  # An error that comes this often is not a race with another process.


def _files_if_untouched(folder: Path) -> Mapping[str, FileEntry] | None:
    """The files of a bundle that holds only what we wrote."""
    try:
        bundle = Bundle(folder, read_manifest(folder))
        bundle.verify()
    except (BundleError, OSError):
        return None
    found = {path.relative_to(folder).as_posix() for path in folder.rglob("*") if not path.is_dir()}
    is_ours = not folder.is_symlink() and found <= {*bundle.manifest["files"], MANIFEST, GIT_ATTRIBUTES}
    return bundle.manifest["files"] if is_ours else None


def _created(path: Path) -> IO[bytes]:
    try:
        return path.open("xb")
    except FileNotFoundError:
        path.parent.mkdir(parents=True, exist_ok=True)
    except FileExistsError:
        path.unlink()  # Writing through a link would change another bundle's file.
    return path.open("xb")


def _write_large(path: Path, fill: Fill, digest: str | None) -> FileEntry:
    try:
        with _created(path) as file:
            fill(file)
    except Exception:
        path.unlink(missing_ok=True)
        raise
    return {"size": path.stat().st_size, "sha256": digest or file_digest(path)}


def _write_small(path: Path, fill: Fill) -> FileEntry:
    """Through memory: with thousands of these, the time goes into system calls."""
    buffer = io.BytesIO()
    fill(buffer)
    data = buffer.getvalue()
    with _created(path) as file:
        file.write(data)
    return {"size": len(data), "sha256": hashlib.sha256(data).hexdigest()}


class Staging:
    def __init__(self, directory: Path, cap: int, secrets: Secrets | None = None, why_full: str = "") -> None:
        self.secrets = secrets or Secrets(())
        self._why_full = why_full or f"it does not fit in {size_in_bytes(cap)}; raise perfguard_max_bundle_size"
        self._bundles, self._store = directory / "bundles", directory / STORE
        for folder in (directory, self._bundles, self._store):
            make_ignored(folder)
        remove_abandoned_once(directory)  # This comes first, since abandoned folders may have filled the disk.
        self._cleanup = contextlib.ExitStack()
        self._linked: set[str] = set()  # The digests of this bundle's shared files, and those of one that it replaces.
        self._cleanup.callback(lambda: remove_unlinked(self._store / digest for digest in self._linked))
        self._partial = self._cleanup.enter_context(partial_folder(self._store))
        self.root = self._partial / "new"
        self.root.mkdir()
        self.files: dict[str, FileEntry] = {}
        self.room = cap

    def __enter__(self) -> "Staging":
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def too_large(self) -> NotCapturedError:
        return NotCapturedError(self._why_full)

    def write(self, name: str, size: int, fill: Fill, digest: str | None = None) -> str:
        """Write about ``size`` bytes of the user's, unless they pass the cap or hold a secret. Return the name."""
        if size > self.room:
            raise self.too_large()
        if self.secrets.hide(name) != name:
            raise NotCapturedError(f"the name {self.secrets.hide(name)} holds a secret")
        return self._write(name, size, lambda file: fill(cast(IO[bytes], RefusingSecrets(file, self.secrets))), digest)

    def write_own(self, name: str, data: bytes) -> None:
        """Write a file that every bundle has, however little room is left."""
        self._write(name, len(data), lambda file: file.write(data), None)

    def _write(self, name: str, size: int, fill: Fill, digest: str | None) -> str:
        path = self.root / name
        entry = _write_small(path, fill) if size < WORTH_SHARING else _write_large(path, fill, digest)
        replaced = self.files[name]["size"] if name in self.files else 0
        self.files[name] = entry
        self.room -= entry["size"] - replaced
        # Text is left alone: an edit to a shared file would reach every bundle.
        if entry["size"] >= WORTH_SHARING and path.suffix not in TEXT_SUFFIXES:
            with contextlib.suppress(OSError):  # The file system may have no hard links.
                self._share(path, self._store / entry["sha256"])
                self._linked.add(entry["sha256"])
        return name

    def write_bytes(self, name: str, data: bytes) -> str:
        return self.write(name, len(data), lambda file: file.write(data))

    def write_tensor(self, data: bytes | memoryview) -> str:
        """Named by its content, so that equal weights are one file, whichever model holds them."""
        digest = hashlib.sha256(data).hexdigest()
        name = f"{MODELS}/{TENSORS}/{digest[:32]}"
        return name if name in self.files else self.write(name, len(data), lambda file: file.write(data), digest=digest)

    def write_json(self, name: str, value: Any) -> str:
        return self.write_bytes(name, json.dumps(value, allow_nan=False).encode())

    def copy(self, name: str, source: Path) -> str:
        with source.open("rb") as original:
            return self.write(name, source.stat().st_size, lambda file: shutil.copyfileobj(original, file))

    @contextlib.contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        before = len(self.files)
        try:
            yield
        except Exception:
            while len(self.files) > before:
                self._remove(next(reversed(self.files)))
            raise

    def _remove(self, name: str) -> None:
        (self.root / name).unlink(missing_ok=True)
        self.room += self.files.pop(name)["size"]

    def _share(self, path: Path, stored: Path) -> None:
        if stored.exists() and filecmp.cmp(path, stored, shallow=False):
            link = self.root / "link"
            os.link(stored, link)
            link.replace(path)
        else:
            stored.unlink(missing_ok=True)
            os.link(path, stored)

    def claim(self, is_report_only: bool = False) -> Claim:
        shared = {each["sha256"]: each["size"] for each in self.files.values() if each["sha256"] in self._linked}
        own = sum(each["size"] for each in self.files.values() if each["sha256"] not in shared)
        return Claim(own, shared, is_report_only)

    def _takes_the_place_of(self, bundle: Path) -> bool:
        if (files := _files_if_untouched(bundle)) is None:
            return False
        bundle.rename(self._partial / f"old-{bundle.name}")
        # Each digest has just been verified, so it is no path that leads elsewhere.
        self._linked.update(each["sha256"] for each in files.values() if each["size"] >= WORTH_SHARING)
        return True

    def publish(self, name: str, replaces: bool = True) -> Path:
        """If ``replaces``, a bundle of this name goes, unless someone has changed it. Else take the next name."""
        # git takes any file without a zero byte for text, and would convert what look like line ends in it.
        (self.root / GIT_ATTRIBUTES).write_bytes(b"* -text\n")
        lost_races = 0
        for number in itertools.count(1):
            target = self._bundles / (name if number == 1 else f"{name}-{number}")
            try:
                if not os.path.lexists(target) or (replaces and self._takes_the_place_of(target)):
                    self.root.rename(target)
                    break
            except OSError:  # Another process may just have been quicker.
                if (lost_races := lost_races + 1) >= _MOST_LOST_RACES:
                    raise
        return target
