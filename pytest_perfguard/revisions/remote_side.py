"""The side of a check that runs in a helper process."""

import contextlib
import pickle
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ..checks.gate.findings import OldCode
from ..checks.gate.revisions import FirstCall, Unreadable
from ..errors import PerfguardError
from ..findings import Finding, SideName
from ..log import logger
from ..running.inputs import Inputs, SharedBuffers
from ..running.profiling import Profile
from ..timing.blocks import Block
from ..wording import error_line
from .process import HelperError, HelperProcess

LEAST_PATIENCE = 60.0
PATIENCE_FACTOR = 20  # times as long as the same step took before


class HelperSide:
    """The helper has its own copy of the inputs already. Making this makes its first call."""

    def __init__(self, process: HelperProcess, name: SideName, call: FirstCall, store: Path | None) -> None:
        __tracebackhide__ = True
        self._process, self.name, self._store = process, name, store
        self._seconds = call.seconds
        data, seconds = process.ask("output", call.keeps_output, None, patience=self._patience())
        self._seconds = max(self._seconds, seconds)
        self.first_output = self._read(data)

    def _patience(self) -> float:
        """A block holds one slow call, or quick ones that add up to far less than the least patience."""
        return LEAST_PATIENCE + PATIENCE_FACTOR * self._seconds

    def _ask(self, *request: object) -> Any:
        __tracebackhide__ = True
        try:
            return self._process.ask(*request, patience=self._patience())
        except HelperError as error:
            raise PerfguardError(
                f"the {self.name.label} got through its first call, and then failed: {error}. So it could not be "
                "gated. The callable must work when it is called many times."
            ) from None

    @staticmethod
    def _read(data: bytes | str) -> Any:
        if isinstance(data, str):
            return Unreadable(data)
        try:
            return pickle.loads(data)
        except Exception as error:  # its class may be gone from today's code
            logger.debug("a helper's output cannot be read", exc_info=True)
            return Unreadable(error_line(error))

    def output(self, inputs: Inputs, keep: bool = True, stale_sizes: Mapping[int, int] | None = None) -> Any:
        __tracebackhide__ = True
        return self._read(self._ask("output", keep, stale_sizes)[0])

    def start_timing(self, inputs: Inputs, shared: SharedBuffers | None = None) -> None:
        __tracebackhide__ = True
        self._ask("start_timing")

    def most_queued(self) -> float:
        __tracebackhide__ = True
        return float(self._ask("most_queued"))

    def wait_every(self, runs: float) -> None:
        __tracebackhide__ = True
        self._ask("wait_every", runs)

    def time_block(self, calls: int) -> Block:
        __tracebackhide__ = True
        return Block(*self._ask("time_block", calls))

    def stop_timing(self) -> bool:
        __tracebackhide__ = True
        return bool(self._ask("stop_timing"))

    def ping(self) -> None:
        __tracebackhide__ = True
        self._ask("ping")

    def rest(self) -> bool:
        return bool(self._ask("rest"))

    def cores(self) -> set[int]:
        __tracebackhide__ = True
        return set(self._ask("cores"))

    @contextlib.contextmanager
    def pinned(self, core: int) -> Iterator[None]:
        __tracebackhide__ = True
        self._ask("pin", core)
        try:
            yield
        finally:
            if self._process.is_usable:
                self._ask("unpin")

    def profile(self, seconds: float) -> Profile:
        return Profile(*self._ask("profile", seconds))

    def stored_code(self) -> list[Finding]:
        if self._store is None:
            return []
        try:
            return [OldCode(self._store, self._ask("store", str(self._store)))]
        except PerfguardError:  # Trouble with a bundle must not hide the failure.
            logger.warning("the old code was not stored", exc_info=True)
            return []

    def imported_modules(self) -> Mapping[str, str]:
        __tracebackhide__ = True
        self._process.modules.update(self._ask("new_modules"))
        return self._process.modules
