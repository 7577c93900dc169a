"""Run a bundle's check again, and say how that compares with the record."""

import contextlib
from collections.abc import Callable, Iterator
from importlib import import_module

from ..arrays.changes import as_plain
from ..backends import registry
from ..backends.state import use_settings
from ..backends.telemetry import decline_telemetry
from ..checks.catalog import CHECKS
from ..checks.check import Assertion, Conclusion
from ..comparison.outputs import OutputComparison
from ..equivalence.api import diff_values
from ..equivalence.tolerance import GivenTolerances
from ..errors import BundleError, PerfguardError
from ..findings import Raised, SideName
from ..report.bundle_text import omission_text
from ..report.records import ResultRecord
from ..report.replay_text import AgainstSaved, Ending, Replayed, what_is_missing
from ..running.runtime import Runtime
from ..wording import brief
from .carried_modules import importable
from .environment import describe_environment
from .file_names import MANIFEST, MODULES
from .manifest import Manifest, needs_trust
from .reader import Bundle
from .refusals import refusing
from .restore import restore_assertion, restore_random_state

_MOST_THREADS = 4096
GateRunner = Callable[[Bundle, Assertion], Conclusion]  # for a bundle that holds another revision too


def _thread_counts(manifest: Manifest) -> Iterator[object]:
    settings = manifest["environment"]["settings"]
    yield manifest["options"].get("threads")
    yield from settings.get("threadpools", {}).values()
    yield from (library.get("threads") for library in settings.values())
    for entry in manifest["callables"].values():
        if entry and "session" in entry:
            yield from (value for name, value in entry["session"]["options"].items() if name.endswith("_threads"))


def _refuse_if_unable(bundle: Bundle, trusted: bool) -> None:
    manifest = bundle.manifest
    if missing := [omission_text(each) for each in manifest["not_captured"] if each["needed"]]:
        raise BundleError(f"not captured: {'; '.join(missing)}. In the project, use pytest --perfguard-replay=BUNDLE.")
    if manifest["check"] not in CHECKS:
        raise BundleError(f"this release has no check named {manifest['check']!r}. Run the bundle's own repro.py.")
    for name in dict.fromkeys(manifest["result"]["backends"]):
        if reason := registry.why_unavailable(name):
            raise BundleError(f"the check ran on {name}, which is unavailable here: {reason}")
    for threads in _thread_counts(manifest):  # a library that cannot start them ends the process
        if threads is not None and not (isinstance(threads, int) and 0 <= threads <= _MOST_THREADS):
            raise BundleError(f"{MANIFEST} asks for {brief(threads)} threads; a replay takes up to {_MOST_THREADS:,}.")
    if needs_trust(manifest) and not trusted:
        raise BundleError(
            "the bundle holds Python code, which could do anything. If you trust its source, add --trust."
        )


def _against_saved(side: SideName, saved: object, today: object, tolerances: GivenTolerances) -> AgainstSaved:
    try:
        exact = diff_values(saved, today, GivenTolerances(0.0, 0.0), explain=False)
        is_close = diff_values(saved, today, tolerances._replace(per_output=()), explain=False).ok
    except PerfguardError:
        return AgainstSaved(side, "unknown")
    if exact.ok:
        return AgainstSaved(side, "equal")
    return AgainstSaved(side, "close" if is_close else "different", exact.max_abs)


def _outputs_against_saved(bundle: Bundle, trusted: bool, conclusion: Conclusion) -> Iterator[AgainstSaved]:
    reveal = bundle.secrets(trusted).reveal if trusted else None
    saved = bundle.read("outputs", bundle.allowance(trusted), reveal=reveal) or {}
    today = conclusion.find(OutputComparison)
    if today is None or today.score is None:
        return
    for role, side, output in zip(("reference", "candidate"), today.sides, today.score.outputs, strict=True):
        if role in saved:
            yield _against_saved(side, saved[role], as_plain(output), today.score.rules.tolerances)
        else:
            yield AgainstSaved(side, "unknown")


def _ending(recorded: ResultRecord, conclusion: Conclusion, has_its_secrets: bool) -> Ending:
    raised = conclusion.find(Raised)
    if raised and type(raised.error).__name__ != recorded["error"]:
        return "another error"
    if not conclusion.fault:
        return "passed" if has_its_secrets else "passed without secrets"
    return "reproduced" if conclusion.fault == recorded["kind"] else "failed otherwise"


@contextlib.contextmanager
def restored(bundle: Bundle, trusted: bool) -> Iterator[Assertion]:
    """The case, with the recorded settings in force."""
    manifest = bundle.manifest
    decline_telemetry()  # Unpickling imports whatever the bundle's code uses.
    with refusing("the case"):
        # Their settings must be in force before any of their arrays is rebuilt.
        for library in {"torch", "jax"}.intersection(manifest["libraries"]):
            import_module(library)
    modules = importable(bundle.root / MODULES, bundle.secrets(trusted).reveal) if trusted else contextlib.nullcontext()
    with modules, use_settings(manifest["environment"]["settings"]):
        assertion = restore_assertion(bundle, trusted)
        with use_settings(manifest["environment"]["settings"]):  # for thread pools that loaded with the case
            restore_random_state(bundle, trusted)
            yield assertion


def _replayed(bundle: Bundle, trusted: bool, run_gate: GateRunner) -> Replayed:
    manifest, unset = bundle.manifest, bundle.secrets(trusted).unset
    with restored(bundle, trusted) as assertion:
        conclusion = (
            run_gate(bundle, assertion) if manifest.get("old") else CHECKS[assertion.check].run(assertion, Runtime())
        )
        environment = describe_environment(manifest["libraries"])
    return Replayed(
        test=manifest["test"],
        ending=_ending(manifest["result"], conclusion, has_its_secrets=not unset),
        conclusion=conclusion,
        outputs=tuple(_outputs_against_saved(bundle, trusted, conclusion)),
        environment=environment,
        recorded_environment=manifest["environment"],
        recorded_message=manifest["result"]["message"],
        omissions=manifest["not_captured"],
        unset_secrets=unset,
        ran_code=needs_trust(manifest),
    )


def replay(bundle: Bundle, trusted: bool, run_gate: GateRunner) -> Replayed:
    # What a side raises is a finding. Anything else comes from a case that no test could have recorded.
    trouble = "describes a check that cannot run"
    with refusing(MANIFEST, trouble):
        _refuse_if_unable(bundle, trusted)
    try:
        with refusing(MANIFEST, trouble):
            return _replayed(bundle, trusted, run_gate)
    except BundleError as error:
        missing = what_is_missing(bundle.manifest["not_captured"], bundle.secrets(trusted).unset)
        raise BundleError("\n".join([str(error), *missing])) from None
