"""The one way into diagnosis. All of it is within ``diagnosis_budget``, and none of it changes a verdict."""

from collections.abc import Iterator
from dataclasses import replace

from ..arrays.cases import Case
from ..comparison.course import NotRun
from ..comparison.float64 import in_float64
from ..comparison.limits import MemoryPeaks, Speedup
from ..comparison.outputs import OutputComparison
from ..comparison.pair import SidePair
from ..findings import Cause, Finding, Line, first_of
from ..results import labelled
from ..running.broken_device import BrokenDevice, DeviceBrokenError
from ..running.recorded import RecordedSide
from ..running.runtime import Deadline, Runtime
from ..running.side import Side
from .allocations import lines_that_allocate
from .causes import find_causes
from .compiled import compiler_stage
from .shrinking import on_smallest_variation
from .slowness import why_slow

__tracebackhide__ = True

# The search for the layer comes last, and these shares of the time that is left keep some for it.
_SHARE_FOR_SHRINKING, _SHARE_FOR_CAUSES = 0.25, 0.5
_RUNS_IN_FLOAT64 = 4  # Each side runs twice, and takes about twice as long.


def _with_float64(pair: SidePair[Side], comparison: OutputComparison, deadline: Deadline) -> OutputComparison:
    """Find out whether the output that decided also differs when both sides run in float64."""
    accuracy, score = comparison.accuracy, comparison.score
    if not (accuracy and accuracy.errors and score and deadline.allows(_RUNS_IN_FLOAT64 * comparison.seconds)):
        return comparison
    leaves = [leaf for leaf in score.leaves if leaf.output.path == accuracy.output and not leaf.output.ok]
    try:
        found = in_float64(pair, comparison.case, score, leaves, deadline)
    except MemoryError:
        return comparison
    if found.have_same_weights and (found.agreeing or found.differing):
        accuracy = accuracy._replace(shown="agrees" if found.agreeing else "differs")
    return replace(comparison, accuracy=accuracy)


def _why_different(pair: SidePair[Side], comparison: OutputComparison, deadline: Deadline) -> Iterator[Finding]:
    """The first finding takes the place of ``comparison``."""
    assert comparison.score
    accuracy = comparison.accuracy
    is_by_ratio = accuracy is not None and accuracy.limit is not None
    by_tolerances = comparison.objection is None and not is_by_ratio
    causes = find_causes(pair, comparison, deadline.share(_SHARE_FOR_CAUSES)) if by_tolerances else []
    stage = None if first_of(Cause, causes) else compiler_stage(pair, comparison, deadline)
    if stage or first_of(Cause, causes):  # In float64 a compiled side runs eagerly, which would show nothing.
        yield replace(comparison, accuracy=accuracy and accuracy._replace(shown="another cause"))
    else:
        yield _with_float64(pair, comparison, deadline.share(_SHARE_FOR_CAUSES)) if by_tolerances else comparison
    if stage:
        yield stage
    elif deadline.seconds and not (first_of(Cause, causes) or isinstance(pair.reference, RecordedSide)):
        from .layers.locate import locate

        yield from locate(pair, comparison, by_tolerances, deadline)
    yield from causes


def _explanations(pair: SidePair[Side], case: Case, failure: list[Finding], deadline: Deadline) -> Iterator[Finding]:
    comparison, speedup = first_of(OutputComparison, failure), first_of(Speedup, failure)
    if (
        comparison
        and comparison.score
        and comparison.fault
        and not (comparison.has_a_cause or first_of(Cause, failure))
    ):
        yield from _why_different(replace(pair, rules=comparison.score.rules), comparison, deadline)
    elif memory := first_of(MemoryPeaks, failure):
        yield from lines_that_allocate(pair.candidate, case, memory.peaks[1], deadline)
    elif speedup and speedup.paired.is_measurable:
        yield from why_slow(pair.sides, case, speedup.paired.timing.seconds, deadline)
    if comparison and comparison.fault and isinstance(pair.reference, RecordedSide):
        yield Line(labelled("where", "the layer cannot be named without the original; compare with that where it runs"))


def diagnosed(pair: SidePair[Side], case: Case, failure: list[Finding], runtime: Runtime) -> list[Finding]:
    """Give the failure with its causes. A varied case gives way to a smaller one that fails in the same way."""
    if not failure:
        return []
    explanations: list[Finding] = []
    with runtime.diagnosing(pair.options.diagnosis_budget) as deadline:
        try:
            failure = on_smallest_variation(pair, failure, deadline.share(_SHARE_FOR_SHRINKING), runtime.clock)
            explanations.extend(_explanations(pair, case, failure, deadline))
        except DeviceBrokenError:  # The failure stands.
            explanations.append(BrokenDevice())
        except KeyboardInterrupt:  # The host stops once it has reported the failure.
            runtime.diagnosis.was_interrupted = True
            explanations.append(Line(labelled("stopped", "Ctrl-C ended the search for the cause")))
    if explanations and isinstance(explanations[0], OutputComparison):
        explained = explanations.pop(0)
        failure = [explained if isinstance(each, OutputComparison) else each for each in failure]
    # What was not run is said last.
    return sorted([*failure, *explanations], key=lambda each: isinstance(each, NotRun))
