"""The side of a check that runs in a helper process."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ..arrays.cases import Case, SharedBuffers
from ..arrays.runs import Run
from ..checks.gate.findings import OldCode
from ..checks.gate.revisions import CannotGateError, FirstCall
from ..errors import PerfguardError, add_note
from ..findings import Finding, SideName
from ..log import logger
from ..running.blame import SideRaisedError
from ..running.profiling import Profile
from ..running.timed_calls import Stopped, Timer
from ..timing.blocks import Block
from ..timing.starving import Load
from .process import HelperError, HelperProcess
from .transfer import sent_inputs, unpacked_output, unpacked_run

__tracebackhide__ = True

CURRENT = SideName("current code")
_MANY_CALLS = "The callable must work when it is called many times."
LEAST_PATIENCE = 60.0
PATIENCE_FACTOR = 20  # times as long as the same step took before


def patience_for(seconds: float) -> float:
    return LEAST_PATIENCE + PATIENCE_FACTOR * seconds


class HelperSide:
    """The helper has its own copy of the call's inputs already. Making this makes its first call."""

    def __init__(self, process: HelperProcess, name: SideName, call: FirstCall, scratch: Path, can_store: bool) -> None:
        self._process, self.name, self._case, self._scratch = process, name, call.case, scratch
        self._can_store = can_store
        self._random_start = call.random_start
        request = "output", None, call.keeps_output, None, call.random_start
        self.first_run = unpacked_run(process.ask(*request, patience=patience_for(call.seconds)))
        # A block holds one slow call, or quick ones that add up to far less than the least patience.
        self._patience = patience_for(max(call.seconds, self.first_run.seconds))

    def _answer(self) -> Any:
        try:
            return self._process.answer(self._patience)
        except HelperError as error:
            reason = f"the {self.name.label} got through its first call, and then failed: {error}"
        if self.name != CURRENT:
            raise CannotGateError(reason, _MANY_CALLS)
        # A fault of today's code is a failure like any other, and no waiver covers it.
        if self._process.is_usable:
            data, frames = self._process.ask("error", patience=self._patience)
            if isinstance(raised := unpacked_output(data), Exception):
                add_note(
                    raised, f"perfguard: the current code raised this in a helper process, at:\n{frames}{_MANY_CALLS}"
                )
                raise SideRaisedError(self.name, raised)
        raise PerfguardError(f"{reason}\n{_MANY_CALLS}")

    def _ask(self, *request: object) -> Any:
        self._process.tell(*request)
        return self._answer()

    def run(self, case: Case, keep: bool = True, stale_sizes: Mapping[int, int] | None = None) -> Run:
        with contextlib.nullcontext() if case is self._case else sent_inputs(case, self._scratch / "data") as sent:
            return unpacked_run(self._ask("output", sent, keep, stale_sizes, self._random_start))

    def timer(self, case: Case, shared: SharedBuffers | None = None) -> Timer:
        """The helper keeps the real timer, which this object stands for."""
        self._ask("start_timing")
        return self

    def most_queued(self) -> float:
        return float(self._ask("most_queued"))

    def wait_every(self, runs: float) -> None:
        self._ask("wait_every", runs)

    def time_block(self, calls: int, lead_in: int = 0) -> Block:
        return Block(*self._ask("time_block", calls, lead_in))

    def load(self) -> Load:
        return Load(*self._ask("load"))

    @contextlib.contextmanager
    def on_one_thread(self) -> Iterator[None]:
        self._ask("one_thread")
        try:
            yield
        finally:
            if self._process.is_usable:
                self._ask("all_threads")

    def stop(self) -> Stopped:
        return Stopped(self._ask("stop_timing"))

    def begin_block(self, calls: int) -> None:
        self._process.tell("time_block", calls)

    def end_block(self) -> Block:
        return Block(*self._answer())

    def forget_touched(self) -> None:
        self._ask("forget_touched")

    def touched_bytes(self) -> int | None:
        touched: int | None = self._ask("touched_bytes")
        return touched

    def rest(self) -> bool:
        return bool(self._ask("rest"))

    def cores(self) -> set[int]:
        return set(self._ask("cores"))

    @contextlib.contextmanager
    def pinned(self, core: int) -> Iterator[None]:
        self._ask("pin", core)
        try:
            yield
        finally:
            if self._process.is_usable:
                self._ask("unpin")

    def profile(self, seconds: float) -> Profile:
        return Profile(*self._ask("profile", seconds))

    def stored_code(self) -> list[Finding]:
        if not self._can_store:
            return []
        folder = self._scratch / "stored"
        try:
            return [OldCode(folder, self._ask("store", str(folder)))]
        except PerfguardError:  # Trouble with a bundle must not hide the failure.
            logger.warning("the old code was not stored", exc_info=True)
            return []

    def imported_modules(self) -> Mapping[str, str]:
        """Those of its child processes too."""
        modules, escape = self._ask("provenance")
        if escape:
            why, _, fix = escape.partition(". ")
            raise CannotGateError(f"a child of the {self.name.label} may run today's code, since {why}", f"{fix}.")
        self._process.modules.update(modules)
        return self._process.modules
