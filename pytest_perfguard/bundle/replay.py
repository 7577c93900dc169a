"""Run a bundle's check again, and say how that compares with the record."""

import contextlib
import sys
from collections.abc import Iterator
from importlib import import_module
from typing import NamedTuple

from ..backends import registry
from ..backends.state import use_settings
from ..checks.case import Case, Outcome, Runtime
from ..checks.catalog import CHECKS
from ..checks.outputs import given_tolerances
from ..equivalence.api import judge
from ..equivalence.tolerance import GivenTolerances
from ..errors import BundleError, PerfguardError
from ..report.tracebacks import user_traceback
from ..results import diff_lines, difference_text
from .environment import describe_environment, differences
from .layout import MODULES
from .reader import Bundle, refusing
from .restore import needs_trust, restore_case

REPRODUCED, PASSED, CANNOT_RUN = 1, 0, 2


class Replay(NamedTuple):
    status: int
    lines: list[str]


def _refuse_if_unable(bundle: Bundle, trusted: bool) -> None:
    manifest = bundle.manifest
    if missing := [f"{each['what']} ({each['why']})" for each in manifest["not_captured"] if each["needed"]]:
        raise BundleError(f"not captured: {'; '.join(missing)}. In the project, use pytest --perfguard-replay=BUNDLE.")
    if manifest["check"] not in CHECKS:
        raise BundleError(f"this release has no check named {manifest['check']!r}. Run the bundle's own repro.py.")
    for name in dict.fromkeys(manifest["result"]["backends"]):
        if reason := registry.why_unavailable(name):
            raise BundleError(f"the check ran on {name}, which is unavailable here: {reason}")
    if needs_trust(manifest) and not trusted:
        raise BundleError(
            "the bundle holds Python code, which could do anything. If you trust its source, add --trust."
        )


@contextlib.contextmanager
def _carried_modules(bundle: Bundle, trusted: bool) -> Iterator[None]:
    path, writes_bytecode = sys.path[:], sys.dont_write_bytecode
    if trusted:
        sys.path.insert(0, str(bundle.root / MODULES))
    sys.dont_write_bytecode = True  # leave the bundle as it is
    try:
        yield
    finally:
        sys.path[:], sys.dont_write_bytecode = path, writes_bytecode


def _against_saved(bundle: Bundle, case: Case, outcome: Outcome) -> Iterator[str]:
    saved = bundle.read("outputs") or {}
    for (role, output), label in zip(outcome.outputs.items(), outcome.labels, strict=False):
        try:
            exact = judge(saved[role], output, GivenTolerances(0.0, 0.0), explain=False)
            is_close = judge(saved[role], output, given_tolerances(case.options), explain=False).ok
            gap = f" (max abs diff {difference_text(exact.max_abs)})" if exact.max_abs else ""
            how = "equals" if exact.ok else "is within tolerance of" if is_close else "DIFFERS from"
            yield f"the output of the {label} {how} the saved one{gap}"
        except (KeyError, PerfguardError):
            yield f"the output of the {label} could not be compared with a saved one"


def _conclusion(bundle: Bundle, outcome: Outcome) -> tuple[int, str]:
    recorded = bundle.manifest["result"]
    if outcome.error is not None and type(outcome.error).__name__ != recorded["error"]:
        return (
            CANNOT_RUN,
            "cannot run: this error is not the recorded failure. A file or a library may be missing.",
        )
    if not outcome.failed:
        return PASSED, "The failure did not reproduce: the check passes here."
    if outcome.kind != recorded["kind"]:
        return REPRODUCED, f"The check fails, but not as recorded: {recorded['message'].splitlines()[0]}"
    return REPRODUCED, "The failure reproduces."


def replay(bundle: Bundle, trusted: bool) -> Replay:
    manifest = bundle.manifest
    _refuse_if_unable(bundle, trusted)
    with refusing("the case"):
        # Their settings must be in force before any of their arrays is rebuilt.
        for library in {"torch", "jax"}.intersection(manifest["libraries"]):
            import_module(library)
    with _carried_modules(bundle, trusted), use_settings(manifest["environment"]["settings"]):
        case = restore_case(bundle, trusted)
        with use_settings(manifest["environment"]["settings"]):  # for thread pools that loaded with the case
            outcome = CHECKS[case.check](case, Runtime())
            environment = describe_environment(manifest["libraries"])
    lines, against_saved = [manifest["test"], ""], list(_against_saved(bundle, case, outcome))
    if outcome.error is not None:
        lines.append(user_traceback(outcome.error))
    if outcome.message:
        lines.append(outcome.message)
    elif outcome.diff is not None:
        lines.append("\n  ".join([f"{outcome.labels[1]} matches {outcome.labels[0]}", *diff_lines(outcome.diff)]))
    lines += [
        *(f"warning: {warning}" for warning in outcome.warnings),
        "",
        *against_saved,
    ]
    changes = [f"  {change}" for change in differences(manifest["environment"], environment)]
    lines += [
        "the environment differs from the recorded one:" if changes else "the environment is as recorded",
        *changes,
    ]
    status, sentence = _conclusion(bundle, outcome)
    if any("DIFFERS" in line for line in against_saved):
        lines.append(
            "if the environment does not explain the other output, the callable depends on something that a bundle "
            "does not hold: a random seed, a variable, a patched module, or its own state before the check"
        )
    lines += [f"not captured: {each['what']} ({each['why']})" for each in manifest["not_captured"]]
    return Replay(status, [*lines, "", sentence])
