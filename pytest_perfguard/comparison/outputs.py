"""Judge the outputs of two sides."""

from dataclasses import dataclass, replace
from typing import Any, cast

from ..arrays.cases import Case
from ..diagnosis.causes import Unstable, find_causes
from ..diagnosis.memory_layout import PassesWhenContiguous
from ..equivalence.tolerance import GivenTolerances
from ..findings import Attachment, Fault, Finding, SideName, has_fault
from ..log import logger
from ..results import Diff, outputs_of
from ..running.pair import Objection, SidePair, custom_objection
from ..running.runtime import Deadline, Runtime
from ..running.side import AnySide, Side
from ..running.unwritten import count_filled
from .gradients import about_gradients, refuse_if_no_gradient
from .rounding import ErrorRatio, judge_with_second_look
from .strict import strict_breaches

__tracebackhide__ = True


@dataclass(frozen=True)
class OutputComparison(Finding):
    sides: tuple[SideName, SideName]
    outputs: tuple[Any, Any] | None  # None once large ones have been let go of
    compared: tuple[Any, Any] | None  # after ``post``
    tolerances: GivenTolerances
    diff: Diff | None = None  # under the user's own ``check``, of the gradients alone
    objection: Objection | None = None
    table: Diff | None = None  # only to show, beside an objection

    @property
    def fault(self) -> Fault | None:
        agree = self.objection is None and (self.diff is None or self.diff.ok)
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


def judge_outputs(pair: SidePair[Side], case: Case, runtime: Runtime) -> list[Finding]:
    """Call each side once."""
    options = pair.options
    if options.check is False and "dtype" not in options.strict:
        for side in pair.sides:
            side.output(case, keep=False)
        return list(strict_breaches(pair, case, None))
    outputs = pair.run(case)
    breaches = list(strict_breaches(pair, case, outputs))
    if options.check is False:
        return breaches
    if options.grad:
        refuse_if_no_gradient(pair.reference, outputs[0])
    findings = judge_given_outputs(pair, outputs, case, runtime)
    if options.grad:
        findings += about_gradients(pair.sides, outputs[0], agree=not has_fault(findings))
    return [*findings, *breaches]


def _table_beside_objection(pair: SidePair[AnySide], compared: tuple[Any, Any]) -> Diff | None:
    try:
        table = pair.diff(compared)
    except Exception:  # which may be why the user has a check of their own
        logger.debug("the outputs have no table", exc_info=True)
        return None
    return table if any(output.max_abs is not None for output in outputs_of(table)) else None


def judge_given_outputs(
    pair: SidePair[AnySide], outputs: tuple[Any, Any], case: Case, runtime: Runtime
) -> list[Finding]:
    check, compared = pair.options.check, pair.post(outputs)
    comparison = OutputComparison(pair.names, outputs, compared, pair.tolerances)
    looks: list[Finding] = []
    if callable(check) and (objection := custom_objection(check, compared)):
        comparison = replace(comparison, objection=objection, table=_table_beside_objection(pair, compared))
    elif not callable(check) or pair.options.grad:
        # The user's own check has judged the outputs, but not their gradients.
        left = (compared[0]._replace(output=None), compared[1]._replace(output=None)) if callable(check) else compared
        diff, looks = judge_with_second_look(pair, case, outputs, left)
        comparison = replace(comparison, diff=diff)
    if not comparison.fault:
        return [comparison, *looks]
    if (unwritten := count_filled(outputs[1])) and not count_filled(outputs[0]):
        return [comparison, NeverWritten(pair.candidate.name, unwritten)]
    by_ratio = any(isinstance(each, ErrorRatio) and each.limit for each in looks)
    with runtime.diagnosing(pair.options.diagnosis_budget) as deadline:
        return [comparison, *looks, *_diagnose(pair, comparison, case, not (callable(check) or by_ratio), deadline)]


def _diagnose(
    pair: SidePair[AnySide], comparison: OutputComparison, case: Case, by_tolerances: bool, deadline: Deadline
) -> list[Finding]:
    assert comparison.outputs and comparison.compared
    own_sides = [side for side in pair.sides if isinstance(side, Side)]
    seconds, causes = sum(side.last_run_seconds for side in own_sides), []
    if by_tolerances and comparison.diff is not None:  # this search goes by them
        causes = find_causes(
            pair, comparison.compared, case, comparison.diff, seconds, deadline.at_most(deadline.seconds / 2)
        )
    is_explained = any(isinstance(cause, Unstable | PassesWhenContiguous) for cause in causes)
    if is_explained or len(own_sides) < 2 or not deadline.seconds:
        return causes
    from ..diagnosis.layers.locate import locate

    return [*locate(cast(SidePair[Side], pair), case, comparison.outputs, by_tolerances, deadline), *causes]
