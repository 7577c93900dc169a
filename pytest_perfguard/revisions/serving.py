"""In the helper: run a check's candidate on request."""

import contextlib
from collections.abc import Callable
from pathlib import Path

import cloudpickle

from ..backends.state import limit_threads
from ..bundle.decoding import Decoder
from ..bundle.restore import lookup_in
from ..checks.catalog import CHECKS
from ..checks.common.check import Case
from ..log import logger
from ..running.inputs import Inputs
from ..running.runtime import Runtime
from ..running.side import Side
from ..running.side_findings import SideRaisedError
from ..timing.blocks import SystemClock
from ..timing.quiet import undisturbed
from ..wording import error_line
from .channel import Channel
from .imports import OldImports
from .messages import CheckRequest


def run_for_its_effects(case: Case) -> None:
    """An earlier check of the test may do what a later one needs, such as fitting a model."""
    try:
        CHECKS[case.check].run(case, Runtime(timing=False, rerun=False))
    except Exception:
        logger.debug("an earlier check of the test raised", exc_info=True)


def requested_inputs(case: Case, request: CheckRequest) -> Inputs:
    lookup = lookup_in((case.args, case.options.kwargs))
    inputs: Inputs = Decoder(Path(request.inputs_folder).joinpath, lookup, exact=True).decode(request.inputs)
    return inputs


def serve(side: Side, inputs: Inputs, threads: int | None, channel: Channel, imports: OldImports | None) -> None:
    commands: dict[str, Callable[..., object]] = {
        "output": lambda *how: cloudpickle.dumps(side.output(inputs, *how), protocol=4),
        "start_timing": lambda: side.start_timing(inputs),
        "time_block": lambda calls: tuple(undisturbed(lambda: side.time_block(calls))),
        "stop_timing": side.stop_timing,
        "rest": SystemClock().rest,
        "objection": lambda: imports.objection() if imports else None,
        "imported_old_source": lambda: imports is None or imports.imported_old_source(),
    }
    side.expect_timing()
    with limit_threads(threads), contextlib.closing(side):
        channel.reply("ok")
        for command, arguments in channel.requests_until("done"):
            try:
                channel.reply("ok", commands[command](*arguments))
            except Exception as error:
                logger.debug("the helper cannot answer %s", command, exc_info=True)
                channel.reply("cannot", error_line(error.error if isinstance(error, SideRaisedError) else error))
