"""Compare today's output with that of the old code."""

from typing import Any

from ...errors import PerfguardError
from ...findings import Finding, has_fault
from ...log import logger
from ...running.pair import SidePair
from ...running.runtime import Runtime
from ...running.side import AnySide
from ..common.outputs import judge_given_outputs
from .findings import OutputsChanged, OutputUnreadable, VariesByProcess
from .revisions import FirstCall, Process, Revisions, Unreadable


def note_changed_outputs(pair: SidePair[AnySide], outputs: tuple[Any, Any]) -> list[Finding]:
    if any(output is None or isinstance(output, Unreadable) for output in outputs):
        return []
    try:
        diff = pair.diff(outputs)
    except PerfguardError:
        logger.debug("a benchmark's results cannot be compared", exc_info=True)
        return []
    return [] if diff.ok else [OutputsChanged(pair.reference.name, diff)]


def judge_against_old(
    pair: SidePair[AnySide], outputs: tuple[Any, Any], call: FirstCall, revisions: Revisions, runtime: Runtime
) -> list[Finding]:
    __tracebackhide__ = True

    def judge(old: Any, other: Any) -> list[Finding]:
        __tracebackhide__ = True
        return judge_given_outputs(pair, (old, other), call.inputs, runtime)

    if isinstance(outputs[0], Unreadable):
        return [OutputUnreadable(pair.reference.name, outputs[0].why)]
    if all(output is None for output in outputs) and pair.options.check is True and not pair.options.post:
        return []  # neither returns anything, nor changes an argument
    if not has_fault(findings := judge(*outputs)):
        return findings
    # Earlier calls leave state behind, such as a generator's. Only first calls in new processes are alike.
    with revisions.sides(call, Process("old"), Process("current")) as (old, current):
        first_old, first_current = old.first_output, current.first_output
    if not has_fault(findings := judge(first_old, first_current)):
        return findings
    with revisions.sides(call, Process("old")) as (again,):
        is_unsteady = has_fault(judge(first_old, again.first_output))
    return [VariesByProcess(pair.reference.name)] if is_unsteady else findings
