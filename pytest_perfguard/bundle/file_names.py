"""The names, limits and digests that writer and reader agree on. This module imports no numpy."""

import hashlib
import json
import re
import unicodedata
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import NamedTuple

FORMAT = 1
MANIFEST = "manifest.json"
CORE = "perfguard-core.zip"
GIT_ATTRIBUTES = ".gitattributes"  # The manifest does not list it, since uploads often drop hidden files.
PICKLE = "code/objects.pkl"
MODULES = "code/modules"
MODELS = "models"
TENSORS = "tensors"  # It lies in MODELS, since a runtime looks for weights only beside or below a model.
WORTH_SHARING = 2**16  # From this many bytes on, data is stored once and linked into each bundle.
OLD = "old"
RECORDING = "reference.recording"
TEXT_SUFFIXES = (".py", ".txt", ".html", ".json")
LONGEST_NAME = 60  # Windows limits a whole path to 260 characters.


def is_inside(name: str) -> bool:
    """Whether a relative path stays in its folder on every system."""
    path = PurePosixPath(name.replace("\\", "/"))
    return bool(path.parts) and not path.is_absolute() and ".." not in path.parts and not {":", "\0"} & set(name)


def is_reserved_on_windows(stem: str) -> bool:
    return bool(re.fullmatch(r"con|prn|aux|nul|(com|lpt)\d", stem))


def slug_of(test: str) -> str:
    letters = unicodedata.normalize("NFKD", test).encode("ascii", "ignore").decode()
    return re.sub(r"[^A-Za-z0-9_]+", "-", letters)[:LONGEST_NAME].strip("-") or "test"


def file_digest(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()


def manifest_digest(manifest: Mapping[str, object]) -> str:
    """The digest covers the parsed content, so that line endings and indentation do not count."""
    content = {key: value for key, value in manifest.items() if key != "sha256"}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


class Origin(NamedTuple):
    """The check that a bundle comes from, which gives the bundle its name."""

    test: str
    position: int  # The test's checks are counted from 1.
    backend: str | None
    against: str | None = None  # This is the other revision, if the failure is relative to one.
    is_pytests: bool = False  # True if pytest selects the test by that name.
    gate_flags: tuple[str, ...] = ()  # With these, pytest repeats the gate against that revision.

    @property
    def bundle_name(self) -> str:
        """The name is short, safe on every file system, and the same for each run of one check."""
        slug = slug_of(self.test.partition("::")[2] or self.test)
        identity = json.dumps([self.test, self.position])
        return f"{slug}-{hashlib.sha256(identity.encode()).hexdigest()[:8]}"
