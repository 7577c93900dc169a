"""Judge the outputs of two sides."""

from dataclasses import dataclass, replace
from typing import Any

from ...diagnosis.causes import SLOWEST_TO_RERUN, find_causes
from ...equivalence.tolerance import GivenTolerances
from ...findings import Attachment, Fault, Finding, SideName
from ...results import Diff
from ...running.inputs import Inputs
from ...running.pair import Objection, SidePair, custom_objection, given_tolerances
from ...running.runtime import Runtime
from ...running.side import AnySide
from ...running.unwritten import count_filled


@dataclass(frozen=True)
class OutputComparison(Finding):
    sides: tuple[SideName, SideName]
    outputs: tuple[Any, Any] | None  # None once large ones have been let go of
    compared: tuple[Any, Any] | None  # after ``post``
    tolerances: GivenTolerances
    diff: Diff | None = None  # None under the user's own ``check``
    objection: Objection | None = None

    @property
    def fault(self) -> Fault | None:
        agree = self.objection is None if self.diff is None else self.diff.ok
        return None if agree else "mismatch"

    @property
    def attachment(self) -> Attachment | None:
        if self.outputs is None:
            return None
        return Attachment("the outputs", "outputs", {"reference": self.outputs[0], "candidate": self.outputs[1]})


@dataclass(frozen=True)
class NeverWritten(Finding):
    side: SideName
    elements: int


def judge_outputs(pair: SidePair[AnySide], inputs: Inputs, runtime: Runtime) -> list[Finding]:
    """Call each side once."""
    __tracebackhide__ = True
    start = runtime.clock.now()
    if pair.options.check is False:
        for side in pair.sides:
            side.output(inputs, keep=False)
        return []
    outputs = pair.run(inputs)
    is_quick = runtime.clock.now() - start < SLOWEST_TO_RERUN
    return judge_given_outputs(pair, outputs, inputs, runtime if is_quick else replace(runtime, rerun=False))


def judge_given_outputs(
    pair: SidePair[AnySide], outputs: tuple[Any, Any], inputs: Inputs, runtime: Runtime
) -> list[Finding]:
    __tracebackhide__ = True
    check, compared = pair.options.check, pair.post(outputs)
    comparison = OutputComparison(pair.names, outputs, compared, given_tolerances(pair.options))
    if callable(check):
        comparison = replace(comparison, objection=custom_objection(check, compared))
    else:
        comparison = replace(comparison, diff=pair.diff(compared, explain=True))
    if not comparison.fault:
        return [comparison]
    if (unwritten := count_filled(outputs[1])) and not count_filled(outputs[0]):
        return [comparison, NeverWritten(pair.candidate.name, unwritten)]
    if comparison.diff is None:
        return [comparison]
    return [comparison, *find_causes(pair, compared, inputs, comparison.diff, runtime)]
