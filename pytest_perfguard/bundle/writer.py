"""Write the bundle for a failed case."""

import io
import json
import os
import re
import shlex
import subprocess
import sys
import warnings
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

from ..caches import cached
from ..checks.case import Case, Inputs, Outcome
from ..options import PLAIN_OPTIONS
from ..report.failure_page import failure_page
from ..report.record import record_of
from ..report.tracebacks import user_traceback
from ..results import labelled
from .capture import Contents
from .environment import describe_environment, requirements
from .layout import CORE, FORMAT, MANIFEST, manifest_digest
from .origin import Origin
from .restore import needs_trust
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
    manifest: dict[str, Any]

    def notes(self, start: Path) -> list[str]:
        """Lines for the failure message, with the path as seen from ``start``."""
        path = self.path.relative_to(start) if self.path.is_relative_to(start) else self.path
        quoted = subprocess.list2cmdline([path]) if os.name == "nt" else shlex.quote(re.sub("^-", "./-", str(path)))
        command = _command(self.manifest, quoted)
        return [
            *_omissions(self.manifest),
            labelled("replay" if _can_replay(self.manifest) else "data", command),
        ]


def _can_replay(manifest: dict[str, Any]) -> bool:
    return not any(entry["needed"] for entry in manifest["not_captured"])


def _command(manifest: dict[str, Any], path: str) -> str:
    if not _can_replay(manifest):
        return f"perfguard show {path}"
    return f"perfguard replay {'--trust ' * needs_trust(manifest)}{path}"


def _omissions(manifest: dict[str, Any]) -> list[str]:
    return [labelled("bundle", f"not captured: {each['what']} ({each['why']})") for each in manifest["not_captured"]]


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


def _named(inputs: Inputs) -> dict[str, Any]:
    return {"args": inputs[0], "kwargs": dict(inputs[1])}


def _plain(value: Any) -> Any:
    return json.loads(json.dumps(value, allow_nan=False, default=int))  # numpy's integers too


def _fill(staging: Staging, case: Case, outcome: Outcome, origin: Origin) -> dict[str, Any]:
    """What a replay needs comes first, in case the cap is reached."""
    contents, options = Contents(staging), case.options
    with contents.trying("the inputs", needed=True):
        contents.add_values("inputs", _named(outcome.inputs), is_input=True)
    if origin.against:
        why = f"it runs from the repository: repeat the test against {origin.against} with --perfguard-replay"
        contents.not_captured.append({"what": "the other revision", "why": why, "needed": True})
    hooks = {name: hook for name in ("post", "check") if callable(hook := getattr(options, name))}
    callables = {name: contents.add_callable(name, value) for name, value in {**case.callables, **hooks}.items()}
    code = contents.add_code()
    if outcome.smallest:
        with contents.trying("the fewest failing rows", needed=False):
            contents.add_values("smallest", _named(outcome.smallest[1]), is_input=False)
    if outcome.outputs:
        with contents.trying("the outputs", needed=False):
            contents.add_values("outputs", outcome.outputs, is_input=False)
    if outcome.profile:
        with contents.trying("the profile", needed=False):
            staging.write_bytes("profile.prof", outcome.profile)
    for role, data in outcome.exports.items():
        with contents.trying(f"the {role}'s ONNX export", needed=False):
            staging.write_bytes(f"models/{role}-export.onnx", data)
    manifest = {
        "format": FORMAT,
        **origin._asdict(),
        "check": case.check,
        "parameters": dict(case.parameters),
        "options": {name: getattr(options, name) for name in PLAIN_OPTIONS if name not in hooks},
        "callables": callables,
        "code": code,
        "inputs_need_code": contents.inputs_need_code,
        "libraries": sorted({library.partition(".")[0] for library in contents.libraries} - sys.stdlib_module_names),
        "not_captured": contents.not_captured,
        "smallest_rows": outcome.smallest and outcome.smallest[0],
        "result": record_of(outcome),
        "environment": describe_environment(contents.libraries),
    }
    return dict(_plain(manifest))


def write_bundle(case: Case, outcome: Outcome, origin: Origin, directory: Path, cap: int) -> Written:
    with Staging(directory, cap) as staging, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # pickling wakes deprecated corners of other libraries
        manifest = _fill(staging, case, outcome, origin)
        how_to_run = _omissions(manifest)
        if _can_replay(manifest):
            how_to_run += [
                "In the bundle's folder:",
                "  pip install -r requirements.txt",
                "  python repro.py",
            ]
            how_to_run += [f"or, with pytest-perfguard installed: {_command(manifest, '.')}"]
        raised = user_traceback(outcome.error) if outcome.error else ""
        report = [origin.test, "", outcome.message, *outcome.warnings, raised, *how_to_run, ""]
        texts = {
            "report.txt": "\n".join(report),
            "report.html": failure_page(case, outcome, manifest, how_to_run),
            "repro.py": _REPRO,
            "requirements.txt": requirements(manifest["environment"]),
        }
        for name, text in texts.items():
            staging.write_text(name, text, capped=False)
        staging.write_bytes(CORE, _core(), capped=False)
        manifest["files"] = dict(sorted(staging.files.items()))
        manifest["sha256"] = manifest_digest(manifest)
        (staging.root / MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n", encoding="ascii")
        return Written(staging.publish(origin.bundle_name), manifest)
