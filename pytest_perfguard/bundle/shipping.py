"""Carry a bundle from one machine to another, as text."""

import base64
import shutil
import sys
import tempfile
from pathlib import Path

from ..errors import NotCapturedError
from .file_names import MANIFEST, Origin
from .reader import open_bundle
from .run_room import RunRoom
from .staging import Staging


def packed(bundle: Path) -> str:
    with tempfile.TemporaryDirectory() as folder:
        return base64.b64encode(Path(shutil.make_archive(f"{folder}/bundle", "zip", bundle)).read_bytes()).decode()


def receive(text: str, directory: Path, room: RunRoom) -> Path:
    """Check the bundle, and put it among this machine's own."""
    with tempfile.TemporaryDirectory() as folder:
        archive = Path(folder, "bundle.zip")
        archive.write_bytes(base64.b64decode(text))
        with open_bundle(archive) as bundle, Staging(directory, sys.maxsize) as staging:
            for name in bundle.manifest["files"]:
                staging.copy(name, bundle.file(name))
            staging.copy(MANIFEST, bundle.root / MANIFEST)
            if not room.claim(staging.claim()):
                raise NotCapturedError(room.why_full())
            return staging.publish(Origin(bundle.manifest["test"], bundle.manifest["position"], None).bundle_name)
