"""In the helper: run a check's candidate on request."""

import contextlib
import json
from collections.abc import Callable, Mapping
from pathlib import Path

import cloudpickle

from ..backends.state import limit_threads
from ..bundle.decoding import Decoder
from ..bundle.old_code import store_old_code
from ..bundle.restore import lookup_in
from ..checks.catalog import CHECKS
from ..checks.common.check import Case
from ..checks.gate.regression import gated_side
from ..log import logger
from ..redaction import Replacer
from ..running.inputs import Inputs
from ..running.profiling import take_profile
from ..running.runtime import Runtime
from ..running.side_findings import SideRaisedError
from ..running.solitude import cores_for
from ..timing.affinity import pinned
from ..timing.blocks import SystemClock
from ..timing.quiet import undisturbed
from ..wording import error_line
from .channel import Channel
from .imports import loaded_modules
from .messages import CheckRequest

_told_modules: dict[str, str] = {}


def run_for_its_effects(case: Case) -> None:
    """An earlier check of the test may do what a later one needs, such as fitting a model."""
    try:
        CHECKS[case.check].run(case, Runtime(timing=False, rerun=False))
    except Exception:
        logger.debug("an earlier check of the test raised", exc_info=True)


def requested_inputs(case: Case, request: CheckRequest) -> Inputs:
    lookup = lookup_in((case.args, case.options.kwargs))
    decoder = Decoder(Path(request.inputs_folder).joinpath, lookup, exact=True, reveal=Replacer({}))
    inputs: Inputs = decoder.decode(json.loads(request.inputs))
    return inputs


def _new_modules() -> dict[str, str]:
    new = dict(loaded_modules().items() - _told_modules.items())
    _told_modules.update(new)
    return new


def serve(case: Case, inputs: Inputs, channel: Channel, until: str, in_checkout: Callable[[Path], Path] = Path) -> None:
    side, pinning = gated_side(case, "helper"), contextlib.ExitStack()

    def output(keep: bool, stale_sizes: Mapping[int, int] | None) -> tuple[bytes | str, float]:
        value = side.output(inputs, keep, stale_sizes)
        try:
            return cloudpickle.dumps(value, protocol=4), side.last_call_seconds
        except Exception as error:
            logger.debug("the output cannot be sent", exc_info=True)
            return error_line(error), side.last_call_seconds

    commands: dict[str, Callable[..., object]] = {
        "output": output,
        "start_timing": lambda: side.start_timing(inputs),
        "most_queued": side.most_queued,
        "wait_every": side.wait_every,
        "time_block": lambda calls: tuple(undisturbed(lambda: side.time_block(calls))),
        "stop_timing": side.stop_timing,
        "ping": lambda: None,
        "rest": SystemClock().rest,
        "cores": lambda: cores_for(side, inputs),
        "pin": lambda core: pinning.enter_context(pinned(core)),
        "unpin": pinning.close,
        "profile": lambda seconds: tuple(take_profile(side, inputs, seconds)),
        "store": lambda folder: store_old_code(case, inputs, Path(folder), in_checkout),
        "new_modules": _new_modules,
    }
    side.expect_timing()
    with limit_threads(case.options.threads), contextlib.closing(side), pinning:
        channel.reply("ok")
        for command, arguments in channel.requests_until(until):
            try:
                answer = commands[command](*arguments)
            except BaseException as error:  # pytest.skip and sys.exit too
                logger.debug("the helper cannot answer %s", command, exc_info=True)
                channel.reply("raised", error_line(error.error if isinstance(error, SideRaisedError) else error))
            else:
                channel.reply("ok", answer)
