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
from ...revisions.children import Children
from ...revisions.failures import failure_of
from ...revisions.messages import Channel, CheckRequest, Failure, HelperSetup, ReplyKind
from ...revisions.missing_names import MissingNames
from ...revisions.places import Identity, Places, label_of
from ...timing.garbage import peak_bytes
from ..items import callspec_of, place_in_grid
from ..settings import HELPER

if TYPE_CHECKING:
    from ...checks.check import Assertion

# What the user's own run has asked for, and a helper must not do again.
_OPTIONS_OFF = {
    **dict.fromkeys(("keyword", "markexpr"), ""),
    **dict.fromkeys(("usepdb", "trace", "lf", "failedfirst", "stepwise"), False),
    **dict.fromkeys(("xmlpath", "deselect", "report_log", "htmlpath"), None),
    **dict.fromkeys(("reruns", "timeout", "maxfail"), 0),
    "log_file": os.devnull,
}


def identity_of(item: pytest.Item, root: str) -> Identity:
    """Name a test alike in the user's run and in each helper. ``root`` is the top of this process's tree."""
    labels = " ".join(f"{name}={label_of(value)}" for name, value in callspec_of(item).params.items())
    id_, function = item.nodeid, place_in_grid(item)["function"]
    if not id_.endswith(item.name):  # pytest-xdist's loadgroup has added "@group".
        id_ = id_[: id_.rindex(item.name) + len(item.name)] if item.name in id_ else id_
        function = id_.removesuffix(item.name) + getattr(item, "originalname", item.name)
    # pytest escapes a path in an id.
    for spelling in (root, root.encode("unicode_escape").decode()):
        id_, labels = id_.replace(spelling, ""), labels.replace(spelling, "")
    return Identity(id_, function, labels)


def _failure(error: BaseException) -> Failure:
    if isinstance(error, pytest.FixtureLookupError):
        return Failure("no fixture", f"fixture {error.argname!r} not found")
    return failure_of(error.__cause__ or error if isinstance(error, pytest.Collector.CollectError) else error)


class Helper:
    __name__ = HELPER  # pytest registers a plugin object under this name.

    def __init__(self, setup: HelperSetup, scratch: Path) -> None:
        self._setup, self.channel = setup, Channel()
        self._children = Children(setup.checkout, setup.tree, scratch)
        self._missing_names = MissingNames(setup.test_modules)
        sys.meta_path.insert(0, self._missing_names)
        self._items: dict[Identity, pytest.Item] = {}
        self._uncollected: dict[Path, Failure] = {}  # The keys are files and folders.
        self._unserved: CheckRequest | None = None
        self._places: Places | None = None
        self._failures: list[Failure] = []

    @pytest.hookimpl(tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> None:
        vars(config.option).update({name: off for name, off in _OPTIONS_OFF.items() if hasattr(config.option, name)})

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> bool:
        try:
            session.perform_collect(self._setup.files)
        except pytest.UsageError as error:
            self._uncollected.setdefault(session.config.rootpath, Failure("raised", str(error)))
        return True

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._items.setdefault(identity_of(item, self._setup.root), item)  # No plugin has deselected it yet.

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if report.skipped and isinstance(report.longrepr, tuple):
            self._uncollected.setdefault(collector.path, Failure("raised", report.longrepr[2]))
        return report

    def pytest_exception_interact(self, node: pytest.Item | pytest.Collector, call: pytest.CallInfo[Any]) -> None:
        if call.excinfo and call.when == "collect":
            self._uncollected.setdefault(node.path, _failure(call.excinfo.value))
        elif call.excinfo:
            self._failures.append(_failure(call.excinfo.value))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.skipped and isinstance(report.longrepr, tuple):
            self._failures.append(Failure("raised", report.longrepr[2]))
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> NoReturn:
        self.channel.reply("ok")
        for command, arguments in self.channel.requests_until("quit"):
            if command == "identities":
                self.channel.reply("ok", list(self._items))
            elif command == "places":  # These are the places of the test that ran last.
                self.channel.reply("ok", list(self._places.by_position.values()) if self._places else [])
            else:  # The reply comes only now, so that no teardown runs beside a timing.
                self.channel.reply(*self._run(session, *arguments))
        # Tear down session fixtures, but let no plugin write its report over the user's.
        session.config.pluginmanager.getplugin("runner").pytest_sessionfinish(session)
        self.channel.reply("ok")
        os._exit(0)

    def _item_for(self, test: Identity) -> pytest.Item | None:
        """Failing its labels, its id will do: a value may be drawn without a seed, or be the old code's own."""
        found = test.found_among(self._items) or next((each for each in self._items if each.id == test.id), None)
        return self._items[found] if found else None

    def _why_no_item(self, request: CheckRequest) -> Failure:
        file = Path(request.file)
        for name in request.test.function.split("::")[1:]:
            if error := self._missing_names.lost.get((request.file, name)):
                return failure_of(error)
        if any(each.function == request.test.function for each in self._items):
            return Failure("no parameter", "the test does not have these parameters there")
        why = next(filter(None, map(self._uncollected.get, (file, *file.parents))), None)
        return why or Failure("raised", "it has no such test")

    def _run(self, session: pytest.Session, request: CheckRequest) -> tuple[ReplyKind, object]:
        if (item := self._item_for(request.test)) is None:
            return self._why_no_item(request)
        self._unserved, self._places, self._failures = request, Places(self._setup.root, self._setup.test_parts), []
        self._children.forget_escape()
        # With the session as the next item, only session fixtures stay up.
        item.ihook.pytest_runtest_protocol(item=item, nextitem=session)
        if not self._unserved:
            return "ok", peak_bytes()
        if self._failures:  # Subtests go on after a failure, so there may be several.
            return next((each for each in self._failures if each.kind == "no file"), self._failures[0])
        if any(place.lines == request.place.lines for place in self._places.by_position.values()):
            return "not in loop", f"its loop has no {', '.join(request.place.labels) or 'such entry'} there"
        return "raised", "the test ends before this check"

    def handle_check(self, assertion: Assertion, position: int) -> Result:
        """Called for each of the test's checks. Earlier ones return what they gave in the user's run."""
        from ...revisions.serving import Server, run_for_its_effects
        from ...revisions.transfer import received_inputs

        if (request := self._unserved) and self._places:
            place = self._places.meet(position)
            if not place.is_like(request.place, request.by_labels):
                run_for_its_effects(assertion)
                earlier = request.earlier_results.items()
                return next((result for at, result in earlier if place.is_like(at, request.by_labels)), Result("pass"))
            inputs = received_inputs(request.inputs, assertion.case)
            server = Server(assertion, inputs, self._setup, self._children)
            self._unserved = None
            server.serve(self.channel, until="done")
        pytest.skip("served")


def main() -> None:
    setup = HelperSetup(*json.loads(Path(sys.argv[1]).read_text()))
    helper = Helper(setup, Path(sys.argv[1]).parent)
    try:
        status = pytest.main(setup.arguments, plugins=[helper])
    except Exception:
        logger.debug("pytest cannot start", exc_info=True)
        traceback.print_exc(limit=-2)
        status = pytest.ExitCode.INTERNAL_ERROR
    sys.stdout.flush()
    sys.stderr.flush()
    helper.channel.reply("stopped", int(status))
    os._exit(status)  # No exit handler runs, so the cause is the last thing in the log.
