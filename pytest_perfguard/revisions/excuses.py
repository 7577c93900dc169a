"""Decide whether a failure of the old side makes a check new, or is an error."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..checks.gate.revisions import CannotGateError
from ..findings import SideName
from .history import Name
from .messages import Trouble
from .places import Identity
from .process import HelperError
from .workspace import Workspace

__tracebackhide__ = True


class GatedTest(NamedTuple):
    identity: Identity
    file: Path
    function: str
    definitions: Sequence[Name]  # of the test, its class and its fixtures


def _has_new_parameters(workspace: Workspace, test: GatedTest, patience: float) -> bool:
    """Parameters may come from a folder of files or from the source, so only the revision's own pytest can tell."""
    if test.identity.id == test.identity.function:
        return False
    with contextlib.closing(workspace.start_helper("past", [test.file])) as helper:
        try:
            earlier: list[Identity] = helper.ask("identities", patience=patience)
        except HelperError:
            return False
    return any(each.function == test.identity.function for each in earlier) and not test.identity.found_among(earlier)


def _is_new_since_commit(workspace: Workspace, test: GatedTest, patience: float) -> bool:
    definitions = [each for each in test.definitions if workspace.provenance.is_test_file(str(each.file))]
    # Values without a name cannot be told apart, so there any change to their list has to count.
    is_changed = workspace.history.has_changed(definitions, test.function, with_parameters=test.identity.is_unnamed)
    return is_changed or _has_new_parameters(workspace, test, patience)


def refuse_unless_excused(
    workspace: Workspace, test: GatedTest, side: SideName, kind: Trouble, reason: str, patience: float
) -> None:
    if kind == "killed":
        advice = "A process that was killed says nothing about the code, so the check does not count as new."
    elif kind == "no file":
        advice = "A missing file does not make a check new. Keep a test's data in its folder of tests."
    elif kind == "not in loop":  # The old code had no trouble, and does not list this value.
        return
    elif not workspace.other.commit:
        if kind in ("no name", "no parameter"):
            return
        advice = "In another environment, only a missing name or a changed signature makes a check new."
    elif _is_new_since_commit(workspace, test, patience):
        return
    elif kind == "stopped":
        advice = (
            "pytest has to start there with today's conftest.py files, plugins and settings. Make them work on both "
            "revisions, or waive the whole run with -o perfguard_max_regression=None."
        )
    else:
        advice = "The test, its parameters and its fixtures are as they were at that revision, so it is not new."
    raise CannotGateError(f"the {side.label} cannot run this check: {reason}", advice)
