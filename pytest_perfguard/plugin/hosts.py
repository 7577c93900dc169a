"""A pytest test as the host of its checks."""

import contextlib
from collections.abc import Iterator, Mapping

import pytest

from ..api.examples import in_example, is_searching
from ..api.finishing import deliver, finish
from ..api.host import Host
from ..api.standalone import StandaloneHost
from ..arrays.libraries import imported_libraries
from ..bundle.file_names import Origin
from ..checks.catalog import CHECKS
from ..checks.check import Assertion, Check, Conclusion
from ..checks.gate.findings import NewCheck
from ..checks.gate.regression import regression
from ..errors import NoValuesError, PerfguardWarning
from ..options import Options
from ..results import Result
from ..running.runtime import DiagnosisTime, Runtime
from .markers import plan_of
from .misplaced import refuse_misplaced_options
from .progress import Progress
from .recording import environment_for_reports, record_check
from .settings import AGAINST, HELPER, REPLAY, SETTINGS

__tracebackhide__ = True

_DIAGNOSIS_SECONDS = pytest.StashKey[float]()


def _is_expected_to_fail(item: pytest.Item) -> bool:
    """A condition that is given as text counts as true."""
    if item.config.getoption("runxfail", False):
        return False
    return any(any(mark.args or [mark.kwargs.get("condition", True)]) for mark in item.iter_markers("xfail"))


def host_outside_tests(config: pytest.Config) -> Host:
    """For a check at import time, or in a fixture that several tests share. No one test's marker is for it."""
    refuse_misplaced_options(config)
    settings = config.stash[SETTINGS]
    return StandaloneHost(settings.bundles, settings.flags, settings.ini, timing=not settings.timing_off_by)


class ItemHost:
    def __init__(self, item: pytest.Item) -> None:
        self._item, self._plan = item, plan_of(item)
        self.backend = self._plan.backend

    def warm_up(self) -> None:
        """Hypothesis would hold our first imports against the test's deadline."""
        imported_libraries()
        environment_for_reports(self._plan)

    def options_for(self, check: Check, given: Mapping[str, object]) -> Options:
        refuse_misplaced_options(self._item.config)
        return self._plan.options_for(check, given)

    def run(self, assertion: Assertion) -> Result:
        try:
            return self._run(assertion, Origin(self._item.nodeid, self._plan.positions.next(), self.backend))
        except NoValuesError as error:
            if not in_example():
                raise
            self._plan.uncompared = error
            return Result("pass")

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
        with self._runtime() as runtime:
            if not (against and check.only_gates):
                self._settle(assertion, check.run(assertion, runtime), origin)
            if against and check.candidate:
                revisions = against.revisions(self._item, origin.position, plan.results)
                conclusion = regression(assertion, revisions, runtime)
                if check.only_gates and (new := conclusion.find(NewCheck)) and not new.fault:
                    plan.skip_after = f"new: {new.reason}"
                self._settle(assertion, conclusion, origin._replace(against=against.name))
        return plan.results[origin.position]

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
        is_replay = self._item.config.pluginmanager.has_plugin(REPLAY)  # which leaves its bundle as it is
        account = finish(conclusion, origin, None if is_replay else plan.settings.bundles)
        record_check(self._item, plan, assertion.check, account, origin)
        if not origin.against or CHECKS[assertion.check].only_gates:  # a check's own result, if it has two
            plan.results[origin.position] = account.result
        has_own_limit = bool(conclusion.limits) and not origin.against
        would_time = CHECKS[assertion.check].always_times or assertion.options.measure or has_own_limit
        if plan.settings.skips_timed_tests and would_time:
            plan.skip_after = "outputs were checked, but not speed (--benchmark-skip)"
        try:
            deliver(account, pytest.skip)
        except PerfguardWarning as warning:  # under -W error it fails the test, and so the check
            plan.records[-1].update({"kind": "warning", "message": str(warning)})
            raise
