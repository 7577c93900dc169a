"""Findings from looking at more than each side's first call."""

from ...comparison.last_round import (
    DisagreesOnMovedInputs,
    MovedInputsRefused,
    SameMemory,
    StaleAnswer,
    StayedPut,
    TimedOnCache,
)
from ...comparison.later_calls import ReferenceMoves, RightOnlyAtFirst
from ...comparison.outputs import NeverWritten
from ...equivalence.align import WHOLE
from ...inputs.moved import MOST_CHANGE, Move
from ...running.side_findings import DeferredWork
from ...wording import count, duration, some
from ..rendering import Rendering, render


@render.register
def _never_written(finding: NeverWritten) -> Rendering:
    hint = (
        f"the {finding.side.role} never wrote {count(finding.elements, 'element')} of its output, which still hold "
        "what free memory was filled with; look at the end of its loop, and at its masks"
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
    what = "their output" if finding.outputs == {WHOLE} else some(sorted(finding.outputs), 3)
    return Rendering(notes=[f"both sides change {what} from call to call, so only their first calls were compared"])


def _moved_inputs(move: Move) -> str:
    return f"floats moved by up to {MOST_CHANGE:.0%}" if move == "floats" else "integers in another order"


@render.register
def _stale_answer(finding: StaleAnswer) -> Rendering:
    cause = (
        "both sides return the same buffer, so look for elements that it never writes"
        if finding.shares_memory
        else "look for a result that is kept by shape, or for a buffer that was bound or filled beforehand"
    )
    hint = (
        f"the given inputs agree, and these are the outputs for {_moved_inputs(finding.move)}: the "
        f"{finding.side.role} kept its earlier answer to the bit where the other side's moved; {cause}"
    )
    domain = "if an argument may only hold certain values, such as a grid, give it to both sides through a closure"
    return Rendering(hints=[hint, domain])


@render.register
def _disagrees_on_moved_inputs(finding: DisagreesOnMovedInputs) -> Rendering:
    note = f"a stale answer is not ruled out, since the sides disagree on {_moved_inputs(finding.move)}"
    return Rendering(notes=[note])


@render.register
def _stayed_put(finding: StayedPut) -> Rendering:
    note = (
        f"a stale answer is not ruled out, since the {finding.side.role} gave the same answer to the bit on slightly "
        "other inputs, and the check's rule allows that"
    )
    return Rendering(notes=[note])


@render.register
def _same_memory(finding: SameMemory) -> Rendering:
    return Rendering(notes=["both sides returned the same memory, and no other input could show which one wrote it"])


@render.register
def _moved_inputs_refused(finding: MovedInputsRefused) -> Rendering:
    return Rendering(notes=[f"a stale answer is not ruled out, since slightly other inputs gave {finding.error}"])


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
