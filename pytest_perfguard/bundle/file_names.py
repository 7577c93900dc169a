"""The names, limits and digests that writer and reader agree on."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

FORMAT = 1
MANIFEST = "manifest.json"
CORE = "perfguard-core.zip"
GIT_ATTRIBUTES = ".gitattributes"  # The manifest does not list it, since uploads often drop hidden files.
PICKLE = "code/objects.pkl"
MODULES = "code/modules"
MODELS = "models"
TENSORS = "tensors"  # inside MODELS, since a runtime looks for weights only beside or below a model
WORTH_SHARING = 2**16
OLD = "old"
TEXT_SUFFIXES = (".py", ".txt", ".html", ".json")


def is_inside(name: str) -> bool:
    """Whether a relative path stays in its folder on every system."""
    path = PurePosixPath(name.replace("\\", "/"))
    return bool(path.parts) and not path.is_absolute() and ".." not in path.parts and not {":", "\0"} & set(name)


def file_digest(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()


def manifest_digest(manifest: Mapping[str, object]) -> str:
    """Of the content, so that line endings and indentation do not count."""
    content = {key: value for key, value in manifest.items() if key != "sha256"}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
