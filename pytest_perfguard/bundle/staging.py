"""Build a bundle out of sight, and move it into place in one step."""

import contextlib
import filecmp
import hashlib
import io
import itertools
import json
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, cast

from ..errors import BundleError, NotCapturedError
from ..redaction import Secrets
from ..wording import size_in_bytes
from .hiding import RefusingSecrets
from .layout import MODELS, TENSORS, TEXT_SUFFIXES, WORTH_SHARING, file_digest
from .manifest import FileEntry
from .reader import Bundle, read_manifest
from .store import STORE, make_ignored, partial_folder, remove_abandoned

Fill = Callable[[IO[bytes]], object]


def _is_untouched(folder: Path) -> bool:
    """Whether the folder is a bundle that holds only what we wrote."""
    try:
        bundle = Bundle(folder, read_manifest(folder))
        bundle.verify()
    except (BundleError, OSError):
        return False
    found = {path.relative_to(folder).as_posix() for path in folder.rglob("*") if not path.is_dir()}
    return not folder.is_symlink() and len(found - set(bundle.manifest["files"])) == 1  # the manifest


def _created(path: Path) -> IO[bytes]:
    try:
        return path.open("xb")
    except FileNotFoundError:
        path.parent.mkdir(parents=True, exist_ok=True)
    except FileExistsError:
        path.unlink()  # never write through a link to another bundle's file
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
    def __init__(self, directory: Path, cap: int, secrets: Secrets | None = None) -> None:
        self.secrets = secrets or Secrets(())
        self._bundles, self._store = directory / "bundles", directory / STORE
        for folder in (directory, self._bundles, self._store):
            make_ignored(folder)
        remove_abandoned(directory)  # first, since the disk may be full of it
        self._cleanup = contextlib.ExitStack()
        self._cleanup.callback(remove_abandoned, directory)  # also frees the files of a bundle that was replaced
        self._partial = self._cleanup.enter_context(partial_folder(self._store))
        self.root = self._partial / "new"
        self.root.mkdir()
        self.files: dict[str, FileEntry] = {}
        self._cap = self.room = cap

    def __enter__(self) -> "Staging":
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def too_large(self) -> NotCapturedError:
        return NotCapturedError(f"it does not fit in {size_in_bytes(self._cap)}; raise perfguard_max_bundle_size")

    def refuse_secrets_in(self, data: bytes) -> None:
        RefusingSecrets(io.BytesIO(), self.secrets).check(data)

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
            with contextlib.suppress(OSError):  # no hard links here
                self._share(path, self._store / entry["sha256"])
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

    def publish(self, name: str) -> Path:
        """Replace the bundle of this name. If someone has changed or added to that one, take the next name."""
        for number in itertools.count(1):
            target = self._bundles / (name if number == 1 else f"{name}-{number}")
            try:
                if os.path.lexists(target):
                    if not _is_untouched(target):
                        continue
                    target.rename(self._partial / f"old-{number}")
                self.root.rename(target)
                break
            except OSError:
                if number >= 10:  # before that, another process may just have been quicker
                    raise
        return target
