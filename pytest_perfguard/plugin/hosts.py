"""A pytest test as the host of its checks: it runs each, and keeps its record and its JUnit properties."""

import contextlib
import inspect
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import pytest

from ..api.examples import in_example, is_searching
from ..api.finishing import deliver, finish
from ..api.host import Host
from ..api.recording_places import RecordingPlace, file_in
from ..api.recordings import with_recording
from ..api.standalone import StandaloneHost
from ..arrays.libraries import imported_libraries
from ..backends.onnx.exports import take_export_seconds
from ..bundle.file_names import Origin
from ..checks.catalog import CHECKS
from ..checks.check import Assertion, Check, Conclusion
from ..checks.gate.findings import NewCheck
from ..checks.gate.regression import regression
from ..errors import NoValuesError, PerfguardWarning
from ..log import logger
from ..options import Options
from ..report.account import Account
from ..report.records import CheckRecord, Environment, json_number
from ..report.summary import name_suffix
from ..results import Result
from ..running.broken_device import BrokenDevice, is_broken
from ..running.runtime import DiagnosisTime, Runtime
from .items import callspec_of, place_in_grid
from .markers import plan_of
from .misplaced import refuse_misplaced_options
from .progress import Progress
from .recordings import RECORDINGS, folder_of_test
from .settings import AGAINST, HELPER, REPLAY, SETTINGS
from .summary import is_remote_worker

__tracebackhide__ = True

_DIAGNOSIS_SECONDS = pytest.StashKey[float]()
_REPORTED_LIBRARIES = ("torch", "jax", "jaxlib", "onnx", "onnxruntime", "cupy", "sklearn", "pandas")
_LONGEST_PARAM = 100  # A longer string is a test's data, and no name to group results by.


def _is_expected_to_fail(item: pytest.Item) -> bool:
    """A condition that is given as text counts as true."""
    if item.config.getoption("runxfail", False):
        return False
    return any(any(mark.args or [mark.kwargs.get("condition", True)]) for mark in item.iter_markers("xfail"))


def _params(item: pytest.Item) -> dict[str, object]:
    """The test's parameters as JSON. A value that is not plain is named by its position, as in pytest's ids."""

    def plain(name: str, value: object) -> object:
        if type(value) in (bool, int, type(None)) or (isinstance(value, str) and len(value) <= _LONGEST_PARAM):
            return str(value) if isinstance(value, str) else value
        if isinstance(value, float | np.integer | np.floating):
            return json_number(int(value) if isinstance(value, np.integer) else float(value))
        return value.__name__ if inspect.isroutine(value) or inspect.isclass(value) else f"{name}{indices[name]}"

    params, indices = callspec_of(item).params, callspec_of(item).indices
    return {name: plain(name, value) for name, value in params.items()}


def _add_properties(item: pytest.Item, record: CheckRecord) -> None:
    values = {name: record.get(name) for name in ("verdict", "backend", "limit", "max_abs", "found", "new", "bundle")}
    if timing := record["timing"]:
        low, high = timing["interval"] or (None, None)
        values.update(speedup=timing["speedup"], low=low, high=high, seconds=timing["seconds_per_call"][-1])
    prefix = f"perfguard.{record['position']}{'.against' if record['against'] else ''}"
    if record["examples"]:
        item.user_properties[:] = [each for each in item.user_properties if each[0].rpartition(".")[0] != prefix]
    item.user_properties += [(f"{prefix}.{name}", value) for name, value in values.items() if value not in (None, "")]


def host_outside_tests(config: pytest.Config) -> Host:
    """The host of a check at import time, or in a fixture that tests share. No test's marker applies to it."""
    refuse_misplaced_options(config)
    settings = config.stash[SETTINGS]
    place_of = config.stash[RECORDINGS].place_of
    return StandaloneHost(settings.bundles, settings.flags, settings.ini, not settings.timing_off_by, None, place_of)


class ItemHost:
    def __init__(self, item: pytest.Item) -> None:
        self._item, self._plan = item, plan_of(item)
        self.backend = self._plan.backend

    def warm_up(self) -> None:
        """Hypothesis would hold our first imports against the test's deadline."""
        imported_libraries()
        self._environment()

    def options_for(self, check: Check, given: Mapping[str, object]) -> Options:
        refuse_misplaced_options(self._item.config)
        return self._plan.options_for(check, given)

    def run(self, assertion: Assertion) -> Result:
        try:
            origin = Origin(self._item.nodeid, self._plan.positions.next(), self.backend, is_pytests=True)
            return self._run(assertion, origin)
        except NoValuesError as error:
            if not in_example():
                raise
            self._plan.uncompared = error
            return Result("pass")
        except Exception as error:
            if is_broken(error):  # The original of a recording raises outside any conclusion.
                self._stop_for_broken_device()
            raise

    def _stop_for_broken_device(self) -> None:
        """Each later test on it would fail for this one's fault."""
        self._item.session.shouldfail = f"{self._item.name} has broken the GPU for this process"

    def _run(self, assertion: Assertion, origin: Origin) -> Result:
        plan, plugins = self._plan, self._item.config.pluginmanager
        if helper := plugins.get_plugin(HELPER):
            served: Result = helper.handle_check(assertion, origin.position)
            return served
        if replaying := plugins.get_plugin(REPLAY):
            assertion = replaying.substitute(assertion, origin.position)
        check, against = CHECKS[assertion.check], plugins.get_plugin(AGAINST)
        if against:
            against.meet(origin.position)
            if assertion.cases:
                assertion.cases.keep("the gate")
        with self._runtime() as runtime:
            if not (against and check.only_gates):
                with with_recording(assertion, self._recording_place) as ready:
                    self._settle(ready, check.run(ready, runtime), origin)
            if against and check.candidate:
                revisions = against.revisions(self._item, origin.position, plan.results)
                conclusion = regression(assertion, revisions, runtime)
                if check.only_gates and (new := conclusion.find(NewCheck)) and not new.fault:
                    plan.skip_after = f"new: {new.reason}"
                flags = tuple(plan.settings.gate.flags_for(against.commit))
                self._settle(assertion, conclusion, origin._replace(against=against.name, gate_flags=flags))
        return plan.results[origin.position]

    def _recording_place(self, folder: Path | None) -> RecordingPlace:
        file = file_in(folder) if folder else file_in(folder_of_test(self._item), self._plan.recordings.next())
        return self._item.config.stash[RECORDINGS].place_of(file, self._item, self._plan.positions.last)

    @contextlib.contextmanager
    def _runtime(self) -> Iterator[Runtime]:
        stash, timing = self._item.config.stash, not self._plan.settings.timing_off_by
        diagnosis = DiagnosisTime(earlier=stash.get(_DIAGNOSIS_SECONDS, 0.0))
        with contextlib.closing(Progress(self._item.config)) as progress:
            try:
                yield Runtime(
                    timing, not (is_searching() or _is_expected_to_fail(self._item)), diagnosis, progress=progress
                )
            finally:
                stash[_DIAGNOSIS_SECONDS] = diagnosis.earlier + diagnosis.spent
                if diagnosis.was_interrupted:  # The test still fails with its message, and no other starts.
                    self._item.session.shouldstop = "Ctrl-C during a diagnosis"

    def _settle(self, assertion: Assertion, conclusion: Conclusion, origin: Origin) -> None:
        plan = self._plan
        is_replay = self._item.config.pluginmanager.has_plugin(REPLAY)  # A replay leaves its bundle as it is.
        account = finish(conclusion, origin, None if is_replay else plan.settings.bundles)
        self._record(assertion.check, account, origin)
        if conclusion.find(BrokenDevice):
            self._stop_for_broken_device()
        if not origin.against or CHECKS[assertion.check].only_gates:  # Of two results, the test gets the check's own.
            plan.results[origin.position] = account.result
        has_own_limit = bool(conclusion.limits) and not origin.against
        would_time = CHECKS[assertion.check].always_times or assertion.options.measure or has_own_limit
        if plan.settings.skips_timed_tests and would_time:
            plan.skip_after = "outputs were checked, but not speed (--benchmark-skip)"
        try:
            deliver(account, pytest.skip)
        except Exception as error:
            plan.raised = error
            if isinstance(error, PerfguardWarning):  # Under -W error, a warning fails the test, and so the check.
                plan.records[-1].update({"kind": "warning", "message": str(error)})
            raise

    def _environment(self) -> Environment | None:
        if self._plan.settings.reports.keys().isdisjoint({"json", "html"}):
            return None
        from ..bundle.environment import describe_environment

        return describe_environment(name for name in _REPORTED_LIBRARIES if name in sys.modules)

    def _record(self, check: str, account: Account, origin: Origin) -> None:
        item, plan, conclusion = self._item, self._plan, account.conclusion
        suffix = name_suffix(origin.position, origin.against)
        record: CheckRecord = {
            **place_in_grid(item),
            "name": item.nodeid.partition("::")[2] + suffix,
            "suffix": suffix,
            "check": check,
            "position": origin.position,
            "against": origin.against,
            "backend": plan.backend or next(reversed(conclusion.backends), None),
            "measured_only": not (conclusion.is_comparison or conclusion.limits),
            **account.record,
            "note": "; ".join(account.notes) or None,
            "bundle": str(account.bundle) if account.bundle else None,
            "expected_to_fail": False,  # pytest tells this and the next only once the test has ended.
            "caught": False,
            "export_seconds": take_export_seconds(),
            "examples": int(in_example()),
            "group": None,
            "extra_info": {},
            "params": _params(item),
            "environment": self._environment(),
        }
        if account.bundle and is_remote_worker(item.config):
            from ..bundle.shipping import packed

            try:
                plan.packed_bundles[str(account.bundle)] = packed(account.bundle)
            except OSError:  # Trouble with a bundle must not hide the failure.
                logger.warning("%s stays on this worker", account.bundle, exc_info=True)
        # The last of Hypothesis's examples stands for all. If the test fails, that is the smallest failing one.
        examples = (each for each in plan.records if record["examples"] and each["examples"])
        for earlier in [each for each in examples if each["name"] == record["name"]]:
            plan.records.remove(earlier)
            record["examples"] += earlier["examples"]
            record["export_seconds"] += earlier["export_seconds"]
        plan.records.append(record)
        _add_properties(item, record)
