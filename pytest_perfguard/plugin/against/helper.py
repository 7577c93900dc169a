"""The helper process: run a test as far as one check, then run that check's candidate on request."""

from __future__ import annotations

import json
import os
import sys
import traceback
from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import pytest

from ...log import logger
from ...results import Result
from ...revisions.channel import Channel
from ...revisions.imports import InstalledImports, TreeImports
from ...revisions.messages import CheckRequest, HelperSetup, ReplyKind
from ...timing.garbage import peak_bytes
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


def _reason(error: BaseException) -> tuple[ReplyKind, str]:
    if isinstance(error, pytest.FixtureLookupError):
        return "no fixture", f"fixture {error.argname!r} not found"
    without_path, _, _ = error_line(error.__cause__ or error).partition(" (/")  # an ImportError ends in one
    return "raised", without_path


class Helper:
    __name__ = HELPER  # pytest registers a plugin object under this

    def __init__(self, setup: HelperSetup) -> None:
        self._setup, self.channel = setup, Channel()
        if setup.tree:
            TreeImports(Path(setup.checkout), Path(setup.tree)).install()
        elif setup.prefers_installed:
            InstalledImports(Path(setup.checkout)).install()
        self._items: dict[str, pytest.Item] = {}
        self._uncollected: dict[Path, str] = {}  # files and folders, and why
        self._unserved: CheckRequest | None = None
        self._trouble: tuple[ReplyKind, str] | None = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> None:
        vars(config.option).update({name: off for name, off in _OPTIONS_OFF.items() if hasattr(config.option, name)})

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> bool:
        try:
            session.perform_collect(self._setup.files)
        except pytest.UsageError as error:
            self._uncollected.setdefault(session.config.rootpath, str(error))
        return True

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._items[item.nodeid] = item  # before any plugin deselects it

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if report.skipped and isinstance(report.longrepr, tuple):
            self._uncollected.setdefault(collector.path, report.longrepr[2])
        return report

    def pytest_exception_interact(self, node: pytest.Item | pytest.Collector, call: pytest.CallInfo[Any]) -> None:
        if call.excinfo and call.when == "collect":
            self._uncollected.setdefault(node.path, _reason(call.excinfo.value)[1])
        elif call.excinfo:
            self._trouble = self._trouble or _reason(call.excinfo.value)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.skipped and isinstance(report.longrepr, tuple):
            self._trouble = self._trouble or ("raised", report.longrepr[2])
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> NoReturn:
        self.channel.reply("ok")
        for _, (request,) in self.channel.requests_until("quit"):
            self.channel.reply(*self._run(session, request))  # only now, so that no teardown runs beside a timing
        # Tear down session fixtures, but let no plugin write its report over the user's.
        session.config.pluginmanager.getplugin("runner").pytest_sessionfinish(session)
        self.channel.reply("ok")
        os._exit(0)

    def _run(self, session: pytest.Session, request: CheckRequest) -> tuple[ReplyKind, object]:
        item = self._items.get(request.test) or self._same_but_for_paths(request.described)
        if item is None:
            file = Path(request.file)
            why = next(filter(None, map(self._uncollected.get, (file, *file.parents))), None)
            has_others = any(other.path == file for other in self._items.values())
            return "uncollected" if why and not has_others else "raised", why or "it has no such test"
        self._unserved, self._trouble = request, None
        # With the session as the next item, only session fixtures stay up.
        item.ihook.pytest_runtest_protocol(item=item, nextitem=session)
        if self._unserved:
            return self._trouble or ("raised", "the test ends before this check")
        return "ok", peak_bytes()

    def _same_but_for_paths(self, wanted: str) -> pytest.Item | None:
        """A parameter may hold a path, which is another one here, and so is the id."""
        checkout, tree = self._setup.checkout, self._setup.tree
        if not (tree and checkout in wanted):
            return None
        found = [item for item in self._items.values() if described(item) == wanted.replace(checkout, tree)]
        return found[0] if len(found) == 1 else None

    def handle_check(self, case: Case, position: int) -> Result:
        """Called for each of the test's checks. Earlier ones return what they gave in the user's run."""
        from ...revisions.serving import requested_inputs, run_for_its_effects, serve

        if request := self._unserved:
            if position < request.position:
                run_for_its_effects(case)
                return request.earlier_results.get(position) or Result("fail")
            inputs = requested_inputs(case, request)
            self._unserved = None
            serve(case, inputs, self.channel, until="done", in_checkout=self._setup.in_checkout)
        pytest.skip("served")


def main() -> None:
    setup = HelperSetup(*json.loads(Path(sys.argv[1]).read_text()))
    helper = Helper(setup)
    try:
        status = pytest.main(setup.arguments, plugins=[helper])
    except Exception:
        logger.debug("pytest cannot start", exc_info=True)
        traceback.print_exc(limit=-2)
        status = pytest.ExitCode.INTERNAL_ERROR
    sys.stdout.flush()
    sys.stderr.flush()
    helper.channel.reply("stopped", int(status))
    os._exit(status)  # so that the cause is the last thing in the log
