"""Write the bundle for a failed case."""

import io
import json
import sys
import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from ..backends.onnx_model import OnnxModel
from ..caches import cached
from ..checks.check import Conclusion, ExportedModel
from ..checks.gate.findings import OldCode
from ..checks.two_sides import StateNotStored
from ..comparison.outputs import OutputComparison
from ..diagnosis.shrinking import FewestRows
from ..findings import Files
from ..options import PLAIN_OPTIONS
from ..redaction import Secrets
from ..report.account import Account
from ..report.bundle_text import BundleState, bundle_lines, failure_text, how_to_run
from ..report.failure_page import Whereabouts, failure_page
from .capture import Contents
from .environment import describe_environment, requirements
from .file_names import CORE, FORMAT, MANIFEST, Origin, manifest_digest
from .manifest import Manifest, needs_trust
from .old_code import add_old_code
from .onnx_files import write_model
from .run_room import RunRoom
from .staging import Staging

_PACKAGE = Path(__file__).parents[1]
# The same for every bundle: no text of the user's is pasted into a script.
_REPRO = f'''"""Rerun the failure that report.txt describes. This runs the code in this folder.

    pip install -r requirements.txt
    python repro.py

Exit status 1: the failure reproduces. 0: the check passes. 2: it cannot run.
"""

import sys
from pathlib import Path

here = Path(__file__).resolve().parent
sys.path[0] = str(here / "{CORE}")

try:
    from pytest_perfguard.cli import main

    sys.exit(main(["replay", "--trust", str(here)]))
except Exception as error:
    print(f"cannot run: {{error!r}}. Use Python 3.10 or newer, and check {CORE}.", file=sys.stderr)
    sys.exit(2)
'''


class Written(NamedTuple):
    path: Path
    manifest: Manifest

    def notes(self, seen_from: Path) -> list[str]:
        """Lines for the failure message."""
        return bundle_lines(_state_of(self.manifest), self.path, seen_from)


def _state_of(manifest: Manifest) -> BundleState:
    return BundleState(manifest["not_captured"], needs_trust(manifest))


@cached()
def _core() -> bytes:
    """This package without the plugin, so that repro.py judges as the test did."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path in sorted(_PACKAGE.rglob("*.py")):
            name = path.relative_to(_PACKAGE.parent)
            if name.parts[1] != "plugin":  # ZipInfo's fixed date makes the bytes the same each time
                archive.writestr(zipfile.ZipInfo(name.as_posix()), path.read_bytes(), zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def _add_attachments(contents: Contents, staging: Staging, conclusion: Conclusion) -> None:
    """If the cap is reached, the outputs and exports are the first to be left out."""
    bulky = (OutputComparison, ExportedModel)
    for finding in sorted(conclusion.findings, key=lambda finding: isinstance(finding, bulky)):
        if attachment := finding.attachment:
            with contents.trying(attachment.description, needed=False):
                if isinstance(attachment.content, bytes):
                    staging.write_bytes(attachment.path, attachment.content)
                elif isinstance(attachment.content, Files):
                    for name, data in attachment.content.items():
                        staging.write_bytes(f"{attachment.path}/{name}", data)
                elif isinstance(attachment.content, OnnxModel):
                    write_model(staging, attachment.path, attachment.content)
                else:
                    assert isinstance(attachment.content, Mapping)
                    contents.add_values(attachment.path, attachment.content, is_input=False)


def _capture(staging: Staging, account: Account, origin: Origin) -> Manifest:
    """What a replay needs comes first, in case the cap is reached. The manifest lists no files yet."""
    conclusion = account.conclusion
    contents, assertion = Contents(staging), conclusion.assertion
    stored = contents.add_assertion(assertion, conclusion.case)
    if lost := conclusion.find(StateNotStored):
        what = f"the state that the {' and the '.join(side.role for side in lost.sides)} may keep from earlier cases"
        contents.not_captured.append({"what": what, "why": "a side is stored as it is afterwards", "needed": False})
    old = None
    if origin.against and conclusion.fault != "error":  # today's code raises without any help from the old
        old = add_old_code(contents, staging, conclusion.find(OldCode), origin.against)
    _add_attachments(contents, staging, conclusion)
    fewest, secrets = conclusion.find(FewestRows), staging.secrets
    options = {name: getattr(assertion.options, name) for name in (*PLAIN_OPTIONS, "per_output")}
    manifest: Manifest = {
        "format": FORMAT,
        "test": origin.test,
        "position": origin.position,
        "backend": origin.backend,
        "against": origin.against,
        "check": assertion.check,
        "parameters": secrets.hide_in(dict(assertion.parameters)),
        "options": secrets.hide_in({name: value for name, value in options.items() if not callable(value)}),
        **stored,
        "old": old,
        "libraries": sorted({library.partition(".")[0] for library in contents.libraries} - sys.stdlib_module_names),
        "not_captured": secrets.hide_in(contents.not_captured),
        "secrets": contents.marks,
        "smallest_rows": list(fewest.rows) if fewest else None,
        "result": account.record,
        "environment": describe_environment(contents.libraries),
        "files": {},
        "sha256": "",
    }
    as_read_back: Manifest = json.loads(json.dumps(manifest, allow_nan=False, default=int))  # numpy's integers too
    return as_read_back


def _stage(staging: Staging, account: Account, origin: Origin) -> Manifest:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # pickling wakes deprecated corners of other libraries
        manifest = _capture(staging, account, origin)
        state, environment = _state_of(manifest), manifest["environment"]
        where = Whereabouts(origin.test, origin.is_pytests, origin.gate_flags, origin.bundle_name, how_to_run(state))
        texts = {
            "report.txt": staging.secrets.hide(failure_text(origin.test, account, state)),
            "report.html": failure_page(where, account, environment),
            "repro.py": _REPRO,
            "requirements.txt": requirements(environment),
        }
    for name, text in texts.items():
        staging.write_own(name, text.encode(errors="backslashreplace"))
    staging.write_own(CORE, _core())
    manifest["files"] = dict(sorted(staging.files.items()))
    manifest["sha256"] = manifest_digest(manifest)
    staging.write_own(MANIFEST, json.dumps(manifest, indent=1).encode() + b"\n")
    return manifest


def write_bundle(account: Account, origin: Origin, directory: Path, room: RunRoom, replaces: bool = True) -> Written:
    secrets = Secrets()
    origin = origin._replace(test=secrets.hide(origin.test), against=secrets.hide_in(origin.against))
    cap = min(room.max_bundle_size, room.left())
    while True:
        with Staging(directory, cap, secrets, room.why_full() if cap < room.max_bundle_size else "") as staging:
            manifest = _stage(staging, account, origin)
            if room.claim(staging.claim(is_report_only=not cap)):
                return Written(staging.publish(origin.bundle_name, replaces), manifest)
        cap = 0  # The reports have tipped it over, or another worker has taken the room meanwhile.
