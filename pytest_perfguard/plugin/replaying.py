"""``--perfguard-replay``: run a bundle's test, as it is today, on the saved inputs."""

import contextlib
from collections.abc import Generator
from dataclasses import replace
from pathlib import Path

import pytest

from ..backends.sides import Recorded
from ..bundle.reader import open_bundle
from ..bundle.restore import inputs_like, recording_in, restore_random_state
from ..checks.catalog import CHECKS
from ..checks.check import Assertion
from ..checks.two_sides import VARIED
from ..redaction import Secrets

__tracebackhide__ = True


class Replaying:
    def __init__(self, path: Path, cleanup: contextlib.ExitStack) -> None:
        self._bundle = cleanup.enter_context(open_bundle(path))
        self._manifest = self._bundle.manifest
        self._was_reached = self._ended = False

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> None:
        test, hide = self._manifest["test"], Secrets().hide
        chosen = [item for item in items if test in (item.nodeid, hide(item.nodeid))]
        if not chosen:
            unset = self._bundle.secrets(trusted=True).unset
            raise pytest.UsageError(
                f"perfguard: the bundle is of {test}, which is not among the collected tests. "
                "Run pytest from the same root directory, and name the test's file if it is not a default one."
                + (f" The test's id may hold the secret in {', '.join(unset)}, so set that too." if unset else "")
            )
        config.hook.pytest_deselected(items=[item for item in items if item not in chosen])
        items[:] = chosen

    def substitute(self, assertion: Assertion, position: int) -> Assertion:
        """The case with the saved inputs, if it is the test's check that wrote the bundle."""
        kinds = (assertion.check, CHECKS[assertion.check].bundled_as)
        if position != self._manifest["position"] or self._manifest["check"] not in kinds:
            return assertion
        self._was_reached = True
        varied = {name: value for name, value in self._manifest["parameters"].items() if name == VARIED}
        saved = assertion.with_case(inputs_like(self._bundle, assertion))
        restore_random_state(self._bundle, trusted=True)
        if isinstance(saved.callables.get("reference"), Recorded) and (recording := recording_in(self._bundle, True)):
            saved = replace(saved, callables={**saved.callables, "reference": recording})
        return replace(saved, parameters={**assertion.parameters, **varied})

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        is_last_chance = report.skipped or (report.passed and call.when == "teardown" and not self._ended)
        self._ended |= not report.passed
        if is_last_chance and not self._was_reached:
            reason = f" It skipped: {report.longrepr[2]}" if isinstance(report.longrepr, tuple) else ""
            report.outcome = "failed"
            report.longrepr = (
                f"the saved inputs were not used: the test did not reach its check number "
                f"{self._manifest['position']}, a {self._manifest['check']}().{reason}"
            )
        return report
