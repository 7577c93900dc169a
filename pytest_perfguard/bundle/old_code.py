"""The other revision's side of a gate. Only the process that runs it can store it, so that is done in two steps."""

import json
import shutil
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TypedDict

from ..arrays.cases import Case
from ..checks.check import Assertion
from ..checks.gate.findings import OldCode
from ..errors import NotCapturedError
from ..redaction import Secrets
from ..report.records import Omission
from .capture import Contents
from .file_names import OLD
from .manifest import StoredAssertion
from .reader import Bundle
from .staging import Staging

_CAP = 2**32  # The bundle's own cap applies in the second step.


class _Description(TypedDict):
    assertion: StoredAssertion
    files: list[str]
    libraries: list[str]
    not_captured: list[Omission]
    marks: dict[str, str]


def store_old_code(assertion: Assertion, inputs: Case, folder: Path, in_checkout: Callable[[Path], Path]) -> str:
    """This runs in the helper process, and replaces whatever was in ``folder``."""
    shutil.rmtree(folder, ignore_errors=True)
    with Staging(folder.parent / "data", _CAP, Secrets()) as staging, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        contents = Contents(staging, in_checkout)
        stored = contents.add_assertion(assertion, inputs)
        staging.root.rename(folder)
        description = _Description(
            assertion=stored,
            files=list(staging.files),
            libraries=list(contents.libraries),
            not_captured=contents.not_captured,
            marks=contents.marks,
        )
    return json.dumps(description, default=int)


def add_old_code(contents: Contents, staging: Staging, old: OldCode | None, against: str) -> StoredAssertion | None:
    with contents.trying("the other revision", needed=True):
        advice = f"repeat the test against {against} with --perfguard-replay"
        if old is None:
            raise NotCapturedError(f"it runs from the repository or its own environment: {advice}")
        description: _Description = json.loads(old.description)
        if missing := next((each for each in description["not_captured"] if each["needed"]), None):
            raise NotCapturedError(f"{missing['why']}; {advice}")
        for name in description["files"]:
            staging.copy(f"{OLD}/{name}", old.folder / name)
        contents.libraries.update(description["libraries"])
        contents.marks.update(description["marks"])
        return description["assertion"]
    return None


def old_side_of(bundle: Bundle) -> Bundle:
    """The other revision's part, as if it were a bundle of its own."""
    manifest = bundle.manifest
    assert manifest["old"]
    files = {
        name.removeprefix(f"{OLD}/"): entry for name, entry in manifest["files"].items() if name.startswith(f"{OLD}/")
    }
    return Bundle(bundle.root / OLD, {**manifest, **manifest["old"], "files": files}, bundle.size)
