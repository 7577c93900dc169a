"""One check's candidate, in helper processes that run its test."""

import contextlib
import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ..bundle.encoding import Encoder
from ..bundle.staging import Staging
from ..checks.gate.revisions import CannotRunThereError, FirstCall, Process
from ..errors import PerfguardError
from ..findings import Finding, SideName
from ..results import Result
from . import remote_side
from .imports import loaded_modules
from .messages import CheckRequest
from .pool import Pool
from .process import HelperError, HelperProcess
from .remote_side import HelperSide
from .workspace import Code, needing_room

_CURRENT = SideName("current code")
_OWN_RUN = "The test must run on its own, with the same id in every process."


class CheckAddress(NamedTuple):
    test: str
    described: str
    file: Path
    position: int
    earlier_results: Mapping[int, Result]
    seconds_to_reach: float  # in this run, with collection and fixtures


class CheckRevisions:
    def __init__(self, pool: Pool, old_name: SideName, address: CheckAddress, new_checks_fail: bool) -> None:
        self._pool, self._workspace, self._address = pool, pool.workspace, address
        self.old_name, self.new_checks_fail = old_name, new_checks_fail
        self._patience = remote_side.LEAST_PATIENCE + remote_side.PATIENCE_FACTOR * address.seconds_to_reach
        self._old_modules: dict[str, str] = {}
        self._trouble: HelperError | None = None

    @contextlib.contextmanager
    def _request(self, call: FirstCall) -> Iterator[CheckRequest]:
        """The helper gets this run's very inputs, since its own may be drawn without a seed."""
        __tracebackhide__ = True
        address = self._address
        with contextlib.ExitStack() as stack:
            with needing_room():
                staging = stack.enter_context(Staging(self._workspace.prepare() / "data", sys.maxsize))
                tree = json.dumps(Encoder(staging, "inputs", keep=lambda _: "").encode(call.inputs))
            yield CheckRequest(
                address.test, address.described, "", address.position, address.earlier_results, str(staging.root), tree
            )

    @contextlib.contextmanager
    def _at_check(
        self, helper: HelperProcess, process: Process, code: Code, request: CheckRequest, call: FirstCall
    ) -> Iterator[HelperSide]:
        __tracebackhide__ = True
        workspace, peak = self._workspace, 0
        # Only a tree of ours can be carried in a bundle, and not another environment.
        store = workspace.prepare() / "stored" if code == "old" and not workspace.other.python else None
        try:
            located = request._replace(file=str(workspace.located(self._address.file, code)))
            helper.ask("run", located, patience=self._patience)
            try:
                yield HelperSide(helper, self.old_name if code == "old" else _CURRENT, call, store)
            finally:
                if helper.is_usable:
                    with contextlib.suppress(HelperError):
                        peak = helper.ask("done", patience=self._patience)
        finally:
            self._pool.release(process, helper, peak)

    def _reach(
        self,
        stack: contextlib.ExitStack,
        helper: HelperProcess,
        process: Process,
        request: CheckRequest,
        call: FirstCall,
    ) -> HelperSide:
        __tracebackhide__ = True
        try:
            return stack.enter_context(self._at_check(helper, process, process.code, request, call))
        except HelperError as error:
            trouble = error
        if process.number is not None and trouble.kind not in ("hung", "stopped"):
            fresh = Process(process.code)  # the cause may be what other tests have left behind in this one
            return self._reach(stack, self._pool.get(fresh, self._address.file), fresh, request, call)
        self._workspace.refuse_if_full()
        if process.code == "current":
            raise PerfguardError(f"a helper process cannot reach this check on today's code: {trouble}. {_OWN_RUN}")
        self._trouble = trouble
        raise CannotRunThereError(str(trouble).replace(str(self._workspace.prepare()), "..."))

    def _prove_source(self, old: HelperSide) -> None:
        __tracebackhide__ = True
        self._old_modules.update(old.imported_modules())
        self._workspace.provenance.refuse_wrong_source(self._old_modules, loaded_modules())

    @contextlib.contextmanager
    def sides(self, call: FirstCall, *processes: Process) -> Iterator[Sequence[HelperSide]]:
        __tracebackhide__ = True
        if reason := self._pool.uncollectable.get(self._address.file):
            raise CannotRunThereError(reason)
        with contextlib.ExitStack() as stack:
            helpers = [self._pool.get(process, self._address.file) for process in processes]  # they start together
            request = stack.enter_context(self._request(call))
            sides = [self._reach(stack, *each, request, call) for each in zip(helpers, processes, strict=True)]
            old_sides = [side for side, process in zip(sides, processes, strict=True) if process.code == "old"]
            for side in old_sides:
                self._prove_source(side)
            yield sides

    def _refuse_our_own_doing(self, call: FirstCall) -> None:
        __tracebackhide__ = True
        helper = self._workspace.start_helper("control", [self._address.file])
        try:
            with self._request(call) as request, self._at_check(helper, Process("current"), "control", request, call):
                return
        except HelperError as error:
            if error.kind == "stopped" and "conftest.py" not in str(error):
                raise PerfguardError(f"a helper process fails even on today's code: {error}") from None
            advice = _OWN_RUN
            if self._workspace.other.commit:
                advice += " Outside its folder of tests, it can read an ignored file only by an absolute path."
            raise PerfguardError(
                f"a helper process cannot reach this check, even on today's code: {error}\n{advice}"
            ) from None
        finally:
            helper.close()

    def refuse_if_not_new(self, call: FirstCall, reason: str) -> None:
        __tracebackhide__ = True
        if (trouble := self._trouble) is None:  # it was proven for another test of this file
            return
        is_setup_fault = trouble.kind in ("stopped", "no fixture") and "conftest.py" not in str(trouble)
        if trouble.kind == "killed":
            raise PerfguardError(f"the {self.old_name.label} could not be gated: {trouble}.")
        if is_setup_fault and self._workspace.other.python:
            raise PerfguardError(
                f"the helper process cannot run this test in the other environment: {trouble}\n"
                "That environment needs pytest, the plugins that this run uses, and perfguard's own dependencies."
            )
        self._workspace.provenance.refuse_wrong_source({}, loaded_modules())
        self._refuse_our_own_doing(call)
        if trouble.kind in ("uncollected", "stopped"):
            self._pool.uncollectable[self._address.file] = reason

    def findings(self) -> list[Finding]:
        return [self._workspace.provenance.imported(self._old_modules, loaded_modules())]

    def relative_path(self, file: str) -> str | None:
        return self._workspace.provenance.relative_path(file)
