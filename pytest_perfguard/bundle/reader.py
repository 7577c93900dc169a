"""Open a bundle, check that it is whole, and read its data."""

import codecs
import contextlib
import hashlib
import json
import os
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import BundleError, PerfguardError
from ..wording import error_line, some
from .archive import unpack
from .decoding import Decoder, Lookup
from .layout import FORMAT, MANIFEST, TEXT_SUFFIXES, file_digest, is_inside, manifest_digest
from .manifest import Manifest

_LARGEST_MANIFEST = 2**26
_FETCH_AGAIN = "Fetch the bundle again, or rerun its test."
_REQUIRED_KEYS = (
    "files",
    "test",
    "position",
    "check",
    "options",
    "callables",
    "code",
    "result",
    "environment",
)


def read_manifest(root: Path) -> Manifest:
    path = root / MANIFEST
    try:
        if path.stat().st_size > _LARGEST_MANIFEST:
            raise ValueError("it is far too large")
        manifest: Manifest = json.loads(path.read_bytes())  # detects a BOM, and UTF-16
        version = manifest["format"]
        if type(version) is not int or version < 1:
            raise ValueError(f"its format is {version!r}")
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
    if manifest.get("sha256") != manifest_digest(manifest) or not set(_REQUIRED_KEYS) <= set(manifest):
        raise BundleError(f"{MANIFEST} has been edited. {_FETCH_AGAIN}")
    return manifest


@dataclass(frozen=True)
class Bundle:
    root: Path
    manifest: Manifest

    def file(self, name: str) -> Path:
        """The path of a file that the manifest lists."""
        path = self.root / name
        if not is_inside(name) or not path.resolve().is_relative_to(self.root.resolve()):
            raise BundleError(f"{name!r} points outside the bundle.")
        if name not in self.manifest["files"] or not path.is_file():
            raise BundleError(f"{name} is missing from the bundle. {_FETCH_AGAIN}")
        return path

    def verify(self) -> None:
        with refusing(MANIFEST):
            for name, entry in self.manifest["files"].items():
                path = self.file(name)
                size = path.stat().st_size
                if size == entry["size"] and file_digest(path) == entry["sha256"]:
                    continue
                if path.suffix in TEXT_SUFFIXES and size <= 2 * entry["size"] + len(codecs.BOM_UTF8):
                    # Windows tools and git change line endings.
                    text = path.read_bytes().removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")
                    if hashlib.sha256(text).hexdigest() == entry["sha256"]:
                        continue
                how = "is cut short" if size < entry["size"] else "has been changed"
                raise BundleError(f"{name} {how}: it does not match its hash in {MANIFEST}. {_FETCH_AGAIN}")

    def read(self, part: str, lookup: Lookup | None = None, exact: bool = False) -> Any:
        """The values in ``inputs``, ``outputs`` or ``smallest``; ``None`` if they were left out."""
        name = f"{part}/tree.json"
        if name not in self.manifest["files"]:
            return None
        with refusing(name):
            return Decoder(self.file, lookup, exact).decode(json.loads(self.file(name).read_bytes()))


@contextlib.contextmanager
def refusing(name: str) -> Iterator[None]:
    """Turn whatever goes wrong with a file into a refusal that names it."""
    try:
        yield
    except PerfguardError:
        raise
    except ImportError as error:
        raise BundleError(f"{name} needs {error.name or error}: pip install -r the bundle's requirements.txt") from None
    except Exception as error:
        raise BundleError(f"{name} cannot be read ({error_line(error)}).") from None


def _find_root(folder: Path, given: Path) -> Path:
    for depth in range(4):  # zip tools add folders on top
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
        if not folder.is_dir():
            folder = Path(
                stack.enter_context(tempfile.TemporaryDirectory(prefix="perfguard-", ignore_cleanup_errors=True))
            )
            unpack(given, folder)
        root = _find_root(folder, given).absolute()
        bundle = Bundle(root, read_manifest(root))
        bundle.verify()
        yield bundle


@dataclass(frozen=True)
class BundleData:
    """A bundle's values. A part that was left out is ``None``."""

    args: tuple[Any, ...] | None
    kwargs: dict[str, Any] | None
    reference: Any  # the outputs, before ``post``
    candidate: Any
    smallest: tuple[tuple[Any, ...], dict[str, Any]] | None  # args and kwargs of the fewest rows that fail
    manifest: Mapping[str, Any]


def load_bundle(path: str | os.PathLike[str]) -> BundleData:
    """The inputs and outputs of a bundle's folder or zip. No code from the bundle runs.

    Args:
        path: The bundle's folder, or a zip of it.

    Returns:
        A record with ``args``, ``kwargs``, the outputs ``reference`` and ``candidate``, ``smallest`` and ``manifest``.

    Example:
        >>> from pytest_perfguard import PerfguardFailure, compare, load_bundle
        >>> try:
        ...     compare(abs, lambda x: x, -2.0)
        ... except PerfguardFailure as failure:
        ...     data = load_bundle(failure.result.bundle)
        >>> data.args, data.reference, data.candidate
        ((-2.0,), 2.0, -2.0)
    """
    __tracebackhide__ = True
    with open_bundle(path) as bundle:
        inputs, outputs, smallest = (bundle.read(part) or {} for part in ("inputs", "outputs", "smallest"))
        return BundleData(
            inputs.get("args"),
            inputs.get("kwargs"),
            outputs.get("reference"),
            outputs.get("candidate"),
            (smallest["args"], smallest["kwargs"]) if smallest else None,
            bundle.manifest,
        )
