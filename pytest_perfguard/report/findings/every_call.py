"""Findings from looking at more than each side's first call."""

from ...checks.common.every_call import (
    IgnoresInput,
    ReferenceMoves,
    ReturnsOthersBuffer,
    RightOnlyAtFirst,
    TimedOnCache,
)
from ...checks.common.outputs import NeverWritten
from ...running.side_findings import DeferredWork
from ...wording import count, duration
from ..rendering import Rendering, render


@render.register
def _never_written(finding: NeverWritten) -> Rendering:
    hint = (
        f"the {finding.side.role} never wrote {count(finding.elements, 'element')} of its output, which still hold "
        "what free memory was filled with; look at the end of its loop, and at its masks"
    )
    return Rendering(hints=[hint])


@render.register
def _returns_others_buffer(finding: ReturnsOthersBuffer) -> Rendering:
    reference, candidate = finding.sides
    hint = (
        f"both sides return the same buffer, and the {candidate.role} leaves what the {reference.role} wrote there; "
        "these are the outputs after overwriting it"
    )
    return Rendering(hints=[hint])


@render.register
def _right_only_at_first(finding: RightOnlyAtFirst) -> Rendering:
    hint = (
        f"the first call of the {finding.side.role} agreed, and this is one after timing, when the other side still "
        "gave its first answer; look for state that lasts between calls, such as a buffer that is not cleared"
    )
    return Rendering(hints=[hint])


@render.register
def _reference_moves(finding: ReferenceMoves) -> Rendering:
    return Rendering(
        notes=["both sides change their output from call to call, so only their first calls were compared"]
    )


@render.register
def _ignores_input(finding: IgnoresInput) -> Rendering:
    hint = (
        f"the {finding.side.role} was too fast to have read its input, and these are the outputs for floats changed "
        "by up to 5%: its own stayed the same to the bit; look for a result that is kept by shape, or made beforehand"
    )
    return Rendering(hints=[hint])


@render.register
def _timed_on_cache(finding: TimedOnCache) -> Rendering:
    note = (
        f"the {finding.side.role} was timed on its cache: on a new input it took {duration(finding.uncached_seconds)}"
    )
    return Rendering(notes=[note])


@render.register
def _deferred_work(finding: DeferredWork) -> Rendering:
    if finding.where == "output":
        note = f"the {finding.side.role} returns a lazy array, so reading it with numpy was timed too"
    else:
        note = f"the {finding.side.role} leaves work to threads or processes after it returns, which was timed too"
    return Rendering(notes=[note])
