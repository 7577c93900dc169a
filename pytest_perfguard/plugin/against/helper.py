"""The helper process: run a test as far as one check, then run that check's candidate on request."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import pytest

from ...results import Result
from ...revisions.channel import Channel
from ...revisions.imports import OldImports
from ...revisions.messages import CheckRequest, HelperSetup
from ...wording import error_line
from ..markers import place_in_grid
from ..settings import HELPER

if TYPE_CHECKING:
    from ...checks.common.check import Case

# What the user's own run has asked for, and a helper must not do again.
_OPTIONS_OFF = {
    **dict.fromkeys(("keyword", "markexpr"), ""),
    **dict.fromkeys(("usepdb", "trace", "lf", "failedfirst", "stepwise"), False),
    **dict.fromkeys(("xmlpath", "deselect", "report_log", "htmlpath"), None),
    **dict.fromkeys(("reruns", "timeout", "maxfail"), 0),
    "log_file": os.devnull,
}


def described(item: pytest.Item) -> str:
    """The test's function, and those of its parameters that are text or paths or numbers."""
    parameters = getattr(getattr(item, "callspec", None), "params", {})
    plain = [f"{name}={value}" for name, value in parameters.items() if isinstance(value, str | Path | int | float)]
    return " ".join([place_in_grid(item)["function"], *plain])


class Helper:
    __name__ = HELPER  # pytest registers a plugin object under this

    def __init__(self, setup: HelperSetup) -> None:
        self._setup, self.channel = setup, Channel(setup.workspace)
        self._imports: OldImports | None = None
        if setup.checkout and setup.old_tree:
            self._imports = OldImports(Path(setup.checkout), Path(setup.old_tree), setup.may_be_installed)
            self._imports.install()
        self._items: dict[str, pytest.Item] = {}
        self._unserved: CheckRequest | None = None
        self._trouble: str | None = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> None:
        vars(config.option).update({name: off for name, off in _OPTIONS_OFF.items() if hasattr(config.option, name)})

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> bool:
        return True  # a file is collected when one of its tests is asked for

    def pytest_exception_interact(self, call: pytest.CallInfo[Any]) -> None:
        if call.excinfo:
            error = call.excinfo.value
            without_path, _, _ = error_line(error.__cause__ or error).partition(" (/")  # an ImportError ends in one
            self._trouble = self._trouble or without_path

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.skipped and isinstance(report.longrepr, tuple):
            self._trouble = self._trouble or report.longrepr[2]
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> NoReturn:
        self.channel.reply("ok")
        for _, (request,) in self.channel.requests_until("quit"):
            self._unserved, self._trouble = request, None
            if item := self._find_item(session, request):
                # With the session as the next item, only session fixtures stay up.
                item.ihook.pytest_runtest_protocol(item=item, nextitem=session)
            if self._unserved:
                reason = "the test ends before this check" if item else "it has no such test"
                self.channel.reply("cannot", self._trouble or reason)
            else:
                self.channel.reply("ok")  # only now, so that teardown does not run beside the next timing
        # Tear down session fixtures, but let no plugin write its report over the user's.
        session.config.pluginmanager.getplugin("runner").pytest_sessionfinish(session)
        os._exit(0)

    def _find_item(self, session: pytest.Session, request: CheckRequest) -> pytest.Item | None:
        if request.test not in self._items:
            try:
                self._items.update({item.nodeid: item for item in session.perform_collect([request.file])})
            except pytest.UsageError as error:
                self._trouble = self._trouble or str(error)
        return self._items.get(request.test) or self._same_but_for_paths(request.described)

    def _same_but_for_paths(self, wanted: str) -> pytest.Item | None:
        """A parameter may hold a path, which is another one here, and so is the id."""
        checkout, old_tree = self._setup.checkout, self._setup.old_tree
        if not (checkout and old_tree and checkout in wanted):
            return None
        found = [item for item in self._items.values() if described(item) == wanted.replace(checkout, old_tree)]
        return found[0] if len(found) == 1 else None

    def handle_check(self, case: Case, position: int) -> Result:
        """Called for each of the test's checks. Earlier ones return what they gave in the user's run."""
        from ...checks.regression import candidate_of
        from ...revisions.serving import requested_inputs, run_for_its_effects, serve
        from ...running.side import Side

        if request := self._unserved:
            if position < request.position:
                run_for_its_effects(case)
                return request.earlier_results.get(position) or Result("fail")
            inputs, side = requested_inputs(case, request), Side("helper", candidate_of(case), case.options)
            self._unserved = None
            serve(side, inputs, case.options.threads, self.channel, self._imports)
        pytest.skip("served")


def main() -> None:
    setup = HelperSetup(*json.loads(sys.argv[1]))
    helper = Helper(setup)
    status = pytest.main(setup.arguments, plugins=[helper])
    helper.channel.reply("stopped", int(status))
