"""The helper process: run a test as far as one check, then run that check's candidate on request.

Requests and replies are pickled tuples on what were its standard input and output.
"""

import contextlib
import json
import os
import pickle
import shutil
import sys
from collections.abc import Generator
from pathlib import Path
from typing import Any, NoReturn

import pytest

from ...wording import error_line
from ..markers import place_in_grid
from ..settings import HELPER
from .imports import OldImports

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

    def __init__(self, setup: dict[str, Any]) -> None:
        self._requests, self._replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)  # whatever the tests print goes to the log
        self._setup, self._items = setup, dict[str, pytest.Item]()
        self._imports = OldImports(Path(setup["top"]), Path(setup["old"])) if setup["old"] else None
        if self._imports:
            self._imports.install()
        self._request: dict[str, Any] = {}
        self._trouble: str | None = None

    def _leave_no_trace(self) -> NoReturn:
        """The parent was killed, and cannot clean up."""
        shutil.rmtree(self._setup["workspace"], ignore_errors=True)
        os._exit(1)

    def send(self, *reply: Any) -> None:
        try:
            self._replies.write(pickle.dumps(reply, protocol=4))
            self._replies.flush()
        except OSError:
            self._leave_no_trace()

    def _receive(self) -> Any:
        try:
            return pickle.load(self._requests)
        except EOFError:
            self._leave_no_trace()

    @pytest.hookimpl(tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> None:
        vars(config.option).update({name: off for name, off in _OPTIONS_OFF.items() if hasattr(config.option, name)})

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> bool:
        return True  # a file is collected when one of its tests is asked for

    def pytest_exception_interact(self, call: pytest.CallInfo[Any]) -> None:
        if call.excinfo:
            error = call.excinfo.value
            self._trouble = self._trouble or error_line(error.__cause__ or error).split(" (/")[0]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.skipped and isinstance(report.longrepr, tuple):
            self._trouble = self._trouble or report.longrepr[2]
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> NoReturn:
        self.send("ok", None)
        while (message := self._receive())[0] != "quit":
            self._request, self._trouble = message[1], None
            test = self._request["test"]
            if test not in self._items:
                try:
                    self._items.update({item.nodeid: item for item in session.perform_collect([self._request["file"]])})
                except pytest.UsageError as error:
                    self._trouble = self._trouble or str(error)
            if item := self._items.get(test) or self._same_but_for_paths():
                # With the session as the next item, only session fixtures stay up.
                item.ihook.pytest_runtest_protocol(item=item, nextitem=session)
            if self._request:
                self.send(
                    "cannot", self._trouble or ("the test ends before this check" if item else "it has no such test")
                )
            else:
                self.send("ok", None)  # only now, so that teardown does not run beside the next timing
        # Tear down session fixtures, but let no plugin write its report over the user's.
        session.config.pluginmanager.getplugin("runner").pytest_sessionfinish(session)
        os._exit(0)

    def _same_but_for_paths(self) -> pytest.Item | None:
        """A parameter may hold a path, which is another one here, and so is the id."""
        wanted = self._request["described"]
        if not self._imports or self._setup["top"] not in wanted:
            return None
        wanted = wanted.replace(self._setup["top"], self._setup["old"])
        found = [item for item in self._items.values() if described(item) == wanted]
        return found[0] if len(found) == 1 else None

    def meet(self, case: Any, position: int) -> Any:
        """Called for each of the test's checks. Earlier ones return what they gave in the user's run."""
        if position < self._request.get("position", 0):
            from ...checks.case import Runtime
            from ...checks.catalog import CHECKS
            from ...results import Result

            with contextlib.suppress(Exception):  # run for its effects, such as fitting a model
                CHECKS[case.check](case, Runtime(timing=False, rerun=False))
            return self._request["results"].get(position) or Result("fail")
        if self._request:
            self._serve(case)
        pytest.skip("served")

    def _serve(self, case: Any) -> None:
        import cloudpickle

        from ...backends.state import limit_threads
        from ...bundle.decoding import Decoder
        from ...bundle.restore import lookup_in
        from ...checks.regression import candidate_of
        from ...checks.side import Side, SideRaisedError
        from ...timing.blocks import SystemClock
        from ...timing.quiet import undisturbed

        decoder = Decoder(
            Path(self._request["folder"]).joinpath, lookup_in((case.args, case.options.kwargs)), exact=True
        )
        inputs = decoder.decode(self._request["inputs"])
        side, self._request = Side("helper", candidate_of(case), case.options), {}
        commands: dict[str, Any] = {
            "output": lambda keep: cloudpickle.dumps(side.output(inputs, keep), protocol=4),
            "start_timing": lambda: side.start_timing(inputs),
            "time_block": lambda calls: tuple(undisturbed(lambda: side.time_block(calls))),
            "timing_was_valid": side.timing_was_valid,
            "rest": SystemClock().rest,
            "objection": lambda: self._imports and self._imports.objection(self._setup["may_be_installed"]),
            "imported_old_source": lambda: not self._imports or self._imports.imported_old_source(),
        }
        with limit_threads(case.options.threads):
            self.send("ok", None)
            while (message := self._receive())[0] != "done":
                try:
                    self.send("ok", commands[message[0]](*message[1:]))
                except Exception as error:
                    self.send("cannot", error_line(error.error if isinstance(error, SideRaisedError) else error))
        side.close()


def main() -> None:
    setup = json.loads(sys.argv[1])
    helper = Helper(setup)
    status = pytest.main(setup["arguments"], plugins=[helper])
    helper.send("stopped", int(status))
