"""Compare today's output with that of the old code, leaf by leaf."""

import itertools
import pickle
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ...comparison.outputs import judge_given_outputs
from ...equivalence.align import WHOLE, align
from ...equivalence.api import diff_of
from ...equivalence.leaves import compare_values
from ...equivalence.unreadable import Unreadable
from ...errors import PerfguardError
from ...findings import Finding, has_fault
from ...log import logger
from ...running.pair import SidePair, custom_objection
from ...running.runtime import Runtime
from ...running.side import AnySide
from ...wording import some
from .findings import LeftOut, OutputsChanged
from .revisions import FirstCall, Process, Revisions

__tracebackhide__ = True

_MOST_NOTED_LEAVES = 1000
_REPEATS = 2  # of the old code in fresh processes. A random leaf may come out the same once.


def note_changed_outputs(pair: SidePair[AnySide], pickles: tuple[bytes | None, bytes | None]) -> list[Finding]:
    """For a benchmark, whose result is no part of the verdict."""
    if pickles[0] is None or pickles[1] is None or pickles[0] == pickles[1]:
        return []
    try:
        compared = compare_values(pickle.loads(pickles[0]), pickle.loads(pickles[1]), pair.tolerances)
        diff = diff_of(itertools.islice(compared, _MOST_NOTED_LEAVES), explain=False)
    except Exception:
        logger.debug("a benchmark's results cannot be compared", exc_info=True)
        return []
    return [] if diff.ok else [OutputsChanged(pair.reference.name, diff)]


class OutputsAgainstOld:
    """Afterwards, ``pair`` leaves out the leaves that cannot be compared."""

    def __init__(self, pair: SidePair[AnySide], call: FirstCall, revisions: Revisions, runtime: Runtime) -> None:
        self.pair, self._call, self._revisions, self._runtime = pair, call, revisions, runtime

    def findings(self, outputs: tuple[Any, Any]) -> list[Finding]:
        options = self.pair.options
        if all(output is None for output in outputs) and options.check is True and not options.post:
            return []  # neither returns anything, nor changes an argument
        if not has_fault(findings := self._judge(outputs, diagnosis_budget=0)):
            return findings
        # Earlier calls leave state behind, such as a generator's. Only first calls in new processes are alike.
        with self._revisions.sides(self._call, Process("old"), Process("current")) as (old, current):
            outputs = old.first_output, current.first_output
        for _ in range(_REPEATS):
            if not has_fault(findings := self._judge(outputs, diagnosis_budget=0)):
                return findings
            # This comes after today's call, so a clock that has moved on for that one has moved on here too.
            with self._revisions.sides(self._call, Process("old")) as (again,):
                varying = self._varying_leaves((outputs[0], again.first_output))
            self.pair = replace(self.pair, left_out=self.pair.left_out | varying)
        return self._judge(outputs, options.diagnosis_budget)

    def _varying_leaves(self, outputs: tuple[Any, Any]) -> set[str]:
        pair, compared = self.pair, self.pair.post(outputs)
        if callable(pair.options.check):  # It sees the output only as a whole.
            return {WHOLE} if custom_objection(pair.options.check, compared) else set()
        leaves = zip(align(*compared), compare_values(*compared, pair.tolerances), strict=True)
        return {leaf.among or leaf.name for leaf, found in leaves if not found.output.ok}

    def _left_out(self, outputs: tuple[Any, Any]) -> list[LeftOut]:
        """Raises if nothing else remains."""
        pair, varying = self.pair, tuple(sorted(self.pair.left_out))
        if isinstance(outputs[0], Unreadable):
            unreadable, has_rest = {WHOLE: outputs[0].why}, False
        elif callable(pair.options.check):
            unreadable, has_rest = {}, not varying
        else:
            compared = pair.post(outputs)
            unreadable = {
                each.name: each.reference.why for each in align(*compared) if type(each.reference) is Unreadable
            }
            found = (each.output for each in compare_values(*compared, pair.tolerances))
            has_rest = not (varying or unreadable) or any(each.informative or not each.ok for each in found)
        if not has_rest:
            raise PerfguardError(_nothing_remains(pair.reference.name.label, varying, list(unreadable.values())))
        return [LeftOut(pair.reference.name, varying, unreadable)] if varying or unreadable else []

    def _judge(self, outputs: tuple[Any, Any], diagnosis_budget: float) -> list[Finding]:
        left_out = self._left_out(outputs)
        pair = replace(self.pair, options=replace(self.pair.options, diagnosis_budget=diagnosis_budget))
        return [*judge_given_outputs(pair, outputs, self._call.case, self._runtime), *left_out]


def _nothing_remains(side: str, varying: Sequence[str], reasons: Sequence[str]) -> str:
    if varying:
        cause, fix = f"two runs of it differ in {some(varying)}", "Seed what the test builds, such as a model's weights"
    else:
        cause, fix = reasons[0], "Return plain values"
    return (
        f"no part of the output can be compared with that of the {side}, since {cause}. "
        f"{fix}, or pass check=False to gate the time alone."
    )
