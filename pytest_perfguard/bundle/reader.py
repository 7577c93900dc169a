"""Open a bundle, check that it is whole, and read its data."""

import codecs
import contextlib
import hashlib
import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..errors import BundleError
from ..redaction import Replacer
from ..wording import error_line, some
from .allowance import Allowance, Names
from .archive import unpack
from .array_files import arrays_in
from .decoding import Decoder, Lookup
from .file_names import FORMAT, MANIFEST, MODULES, TEXT_SUFFIXES, file_digest, is_inside, manifest_digest
from .hiding import LookedUp
from .manifest import FileEntry, Manifest, check_form
from .refusals import exactly, refusing

_LARGEST_MANIFEST = 2**26  # A manifest is parsed whole, and no real one comes near this size.
_FETCH_AGAIN = "Fetch the bundle again, or rerun its test."
_MOST_TOP_FOLDERS = 3  # Zip tools and CI systems put folders around a bundle.


def read_manifest(root: Path, allowance: Allowance | None = None) -> Manifest:
    path = root / MANIFEST
    try:
        if not path.is_file():  # A device or a pipe has no end.
            raise ValueError("it is not a file")
        if path.stat().st_size > _LARGEST_MANIFEST:
            raise ValueError("it is far too large")
        manifest: Manifest = (allowance or Allowance()).parse_json(path.read_bytes())
        version = manifest["format"]
        if type(version) is not int or version < 1:
            raise ValueError(f"its format is {version!r}")
        digest = manifest_digest(manifest)
    except (OSError, ValueError, TypeError, KeyError, RecursionError) as error:
        raise BundleError(f"{MANIFEST} is damaged, or not a bundle's ({error_line(error)}). {_FETCH_AGAIN}") from None
    if version > FORMAT:
        raise BundleError(
            f"{MANIFEST} has format {version}, and this release reads up to {FORMAT}. "
            "Upgrade pytest-perfguard, or run the bundle's own repro.py."
        )
    files = manifest.get("files")
    for name in files if isinstance(files, dict) else ():
        if not is_inside(name):
            raise BundleError(f"{MANIFEST} names {name!r}, which points outside the bundle.")
    if manifest.get("sha256") != digest:
        raise BundleError(f"{MANIFEST} has been edited. {_FETCH_AGAIN}")
    with refusing(MANIFEST, "has been edited"):
        check_form(manifest)
    return manifest


def _matches_as_text(name: str, path: Path, entry: FileEntry) -> bool:
    """Windows tools and git change line ends, either way. A project's data file may be text under any suffix."""
    may_be_text = path.suffix in TEXT_SUFFIXES or f"/{MODULES}/" in f"/{name}"
    if not may_be_text or path.stat().st_size > 2 * entry["size"] + len(codecs.BOM_UTF8):
        return False
    text = path.read_bytes().removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")
    forms = (start + each for each in (text, text.replace(b"\n", b"\r\n")) for start in (b"", codecs.BOM_UTF8))
    return b"\0" not in text and any(hashlib.sha256(form).hexdigest() == entry["sha256"] for form in forms)


@dataclass(frozen=True)
class Bundle:
    root: Path
    manifest: Manifest
    size: int = 0  # This is the size of the zip, or else of the files.
    _folders_inside: set[Path] = field(default_factory=set, init=False, repr=False, compare=False)

    def _leads_outside(self, path: Path) -> bool:
        """Resolving is slow, and thousands of files can share one folder."""
        if path.parent in self._folders_inside and not path.is_symlink():
            return False
        if path.parent.resolve().is_relative_to(self.root.resolve()):
            self._folders_inside.add(path.parent)
        return not path.resolve().is_relative_to(self.root.resolve())

    def file(self, name: str) -> Path:
        """The path of a file that the manifest lists."""
        path = self.root / name
        exists = name in self.manifest["files"] and os.path.isfile(path)  # noqa: PTH113  (Path's raises for long names)
        if not is_inside(name) or (exists and self._leads_outside(path)):
            raise BundleError(f"{name!r} points outside the bundle.")
        if not exists:
            raise BundleError(f"{name} is missing from the bundle. {_FETCH_AGAIN}")
        return path

    def verify(self) -> int:
        """Check every hash, and return the size of the files."""
        names, total = Names(), 0
        verified: set[tuple[object, ...]] = set()  # A file is hashed once, however many names it has.
        with refusing(MANIFEST):
            for name, entry in self.manifest["files"].items():
                path = self.file(name)
                status = path.stat()
                total += status.st_size if names.is_new(status) else 0
                claim = status.st_dev, status.st_ino or name, entry["sha256"]
                if claim in verified:
                    continue
                is_equal = status.st_size == entry["size"] and file_digest(path) == entry["sha256"]
                if not (is_equal or _matches_as_text(name, path, entry)):
                    how = "is cut short" if status.st_size < entry["size"] else "has been changed"
                    raise BundleError(f"{name} {how}: it does not match its hash in {MANIFEST}. {_FETCH_AGAIN}")
                verified.add(claim)
        return total

    def allowance(self, trusted: bool = False) -> Allowance:
        return Allowance() if trusted else Allowance(self.size)

    def secrets(self, trusted: bool) -> LookedUp:
        """Nothing is looked up for a bundle that is not trusted."""
        return LookedUp.of(self.manifest.get("secrets", {}), os.environ if trusted else {})

    def read(
        self,
        part: str,
        allowance: Allowance,
        lookup: Lookup | None = None,
        exact: bool = False,
        reveal: Replacer | None = None,
    ) -> dict[str, Any] | None:
        """The values in ``inputs``, ``outputs``, ``smallest`` or ``random``; ``None`` if they were left out."""
        name = f"{part}/tree.json"
        if name not in self.manifest["files"]:
            return None
        with refusing(name):
            tree = allowance.parse_json(self.file(name).read_bytes())
            values = exactly(dict, Decoder(arrays_in(self.file), lookup, exact, allowance, reveal).decode(tree))
            if part in ("inputs", "smallest"):
                exactly(tuple, values["args"])
                exactly(dict, values["kwargs"])
        return values


def _find_root(folder: Path, given: Path) -> Path:
    for depth in range(_MOST_TOP_FOLDERS + 1):
        found = [path.parent for path in folder.glob("*/" * depth + MANIFEST) if "__MACOSX" not in path.parts]
        if len(found) == 1:
            return found[0]
        if found:
            names = sorted(path.relative_to(folder).as_posix() for path in found)
            raise BundleError(f"{given} holds {len(found)} bundles ({some(names, 3)}). Give the folder of one.")
    raise BundleError(f"{given} is not a bundle: it has no {MANIFEST}.")


@contextlib.contextmanager
def open_bundle(path: str | os.PathLike[str]) -> Iterator[Bundle]:
    """A folder or a zip, checked against its hashes."""
    given = Path(path).expanduser()
    if not given.exists():
        raise BundleError(f"{given} does not exist. Give a bundle's folder or its zip, as under .perfguard/bundles/.")
    with contextlib.ExitStack() as stack:
        folder = given.parent if given.name == MANIFEST else given
        zip_size = None if folder.is_dir() else given.stat().st_size
        if zip_size is not None:
            folder = Path(
                stack.enter_context(tempfile.TemporaryDirectory(prefix="perfguard-", ignore_cleanup_errors=True))
            )
            unpack(given, folder)
        root = _find_root(folder, given).absolute()
        manifest = read_manifest(root, Allowance(zip_size) if zip_size else None)
        size = Bundle(root, manifest).verify()
        yield Bundle(root, manifest, zip_size or size)
