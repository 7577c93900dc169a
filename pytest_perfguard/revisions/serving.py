"""In the helper: run a check's candidate on request."""

import contextlib
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path

from ..arrays.cases import Case
from ..arrays.randomness import RandomState
from ..backends.state import limit_threads
from ..bundle.old_code import store_old_code
from ..checks.catalog import CHECKS
from ..checks.check import Assertion
from ..checks.gate.regression import gated_side
from ..log import logger
from ..own_code import is_our_file
from ..running.blame import SideRaisedError
from ..running.broken_device import DeviceBrokenError
from ..running.profiling import take_profile
from ..running.runtime import Runtime
from ..running.side import Side
from ..running.single_thread import SingleThreadProbe
from ..running.timed_calls import Timer
from ..timing.affinity import pinned
from ..timing.blocks import SystemClock
from ..timing.quiet import undisturbed
from ..timing.workers import forget_touched, touched_bytes
from .children import Children, loaded_modules
from .failures import failure_of
from .messages import Channel, HelperSetup, SentInputs
from .transfer import PackedRun, packed_output, packed_run, received_inputs, with_paths_in

_told_modules: dict[str, str] = {}


def run_for_its_effects(assertion: Assertion) -> None:
    """An earlier check of the test may do what a later one needs, such as fitting a model."""
    try:
        CHECKS[assertion.check].run(assertion, Runtime(timing=False, diagnoses=False))
    except Exception:
        logger.debug("an earlier check of the test raised", exc_info=True)


def _new_modules(children: Children | None) -> dict[str, str]:
    new = dict({**(children.modules() if children else {}), **loaded_modules()}.items() - _told_modules.items())
    _told_modules.update(new)
    return new


class Server:
    """A replay's helper has no ``setup`` and does not watch its ``children``."""

    def __init__(
        self, assertion: Assertion, case: Case, setup: HelperSetup | None = None, children: Children | None = None
    ) -> None:
        self._assertion, self._case, self._setup, self._children = assertion, case, setup, children
        self._side: Side = gated_side(assertion, "helper", will_be_timed=True)
        self._timer: Timer | None = None
        self._probe = SingleThreadProbe(self._side, case)
        self._error: BaseException | None = None

    def _output(
        self, other: SentInputs | None, keep: bool, stale_sizes: Mapping[int, int] | None, start: RandomState | None
    ) -> PackedRun:
        case = received_inputs(other, self._case) if other else self._case
        run = self._probe.watch(lambda: self._side.run(case, keep, stale_sizes, start))
        if self._setup:
            output, changes = with_paths_in(self._setup.checkout, self._setup.tree, (run.output, run.changes))
            run = run._replace(output=output, changes=changes)
        return packed_run(run)

    def _start_timing(self) -> None:
        self._timer = self._side.timer(self._case)

    def _timing(self) -> Timer:
        assert self._timer
        return self._timer

    def _stop_timing(self) -> bool:
        timer, self._timer = self._timing(), None
        return timer.stop().inputs_are_intact

    def _last_error(self) -> tuple[bytes, str]:
        frames = traceback.extract_tb(self._error.__traceback__ if self._error else None)
        users = [frame for frame in frames if not is_our_file(frame.filename) and "contextlib" not in frame.filename]
        return packed_output(self._error), "".join(traceback.format_list(users))

    def _commands(self, pinning: contextlib.ExitStack) -> dict[str, Callable[..., object]]:
        side, case, children = self._side, self._case, self._children
        threads = contextlib.ExitStack()
        in_checkout = self._setup.in_checkout if self._setup else Path
        return {
            "output": self._output,
            "start_timing": self._start_timing,
            "most_queued": lambda: self._timing().most_queued(),
            "wait_every": lambda runs: self._timing().wait_every(runs),
            "time_block": lambda *calls: tuple(undisturbed(lambda: self._timing().time_block(*calls))),
            "load": lambda: tuple(side.load()),
            "one_thread": lambda: threads.enter_context(side.on_one_thread()),
            "all_threads": threads.close,
            "stop_timing": self._stop_timing,
            "forget_touched": forget_touched,
            "touched_bytes": touched_bytes,
            "rest": SystemClock().rest,
            "cores": self._probe.cores,
            "pin": lambda core: pinning.enter_context(pinned(core)),
            "unpin": pinning.close,
            "profile": lambda seconds: tuple(take_profile(side, case, seconds)),
            "store": lambda folder: store_old_code(self._assertion, case, Path(folder), in_checkout),
            "error": self._last_error,
            "provenance": lambda: (_new_modules(children), children.escape() if children else None),
        }

    def serve(self, channel: Channel, until: str) -> None:
        with (
            limit_threads(self._assertion.options.threads),
            contextlib.closing(self._side),
            contextlib.ExitStack() as pins,
        ):
            commands = self._commands(pins)
            channel.reply("ok")
            for command, arguments in channel.requests_until(until):
                try:
                    answer = commands[command](*arguments)
                except BaseException as error:  # pytest.skip and sys.exit too
                    logger.debug("the helper cannot answer %s", command, exc_info=True)
                    self._error = error.error if isinstance(error, SideRaisedError | DeviceBrokenError) else error
                    channel.reply(*failure_of(self._error))
                else:
                    channel.reply("ok", answer)
