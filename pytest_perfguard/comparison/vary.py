"""``vary``: compare the sides on inputs that are derived from the given ones."""

import functools
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from ..arrays.cases import Case
from ..backends.runners import argument_names
from ..diagnosis.shrinker import fewest, least
from ..errors import PerfguardError
from ..findings import Finding, SideName, has_fault
from ..inputs.catalog import variations_of
from ..inputs.example import Example
from ..inputs.variation import Change, Variation
from ..options import KINDS_OF_INPUT, Options
from ..running.pair import SidePair
from ..running.runtime import InputsTried, Runtime
from ..running.side import Side
from .varied_input import Baseline, Judged, judge_varied

__tracebackhide__ = True

_SHARE_FOR_SHRINKING = 0.25  # of the time for a diagnosis


@dataclass(frozen=True)
class VariedInputs(Finding):
    tried: Mapping[str, int]  # by kind
    dropped: Mapping[str, int]
    dropped_by_post: int
    untried_kinds: tuple[str, ...]  # of those that were asked for by name
    batch_axis_only: SideName | None  # an export with no other dynamic axis


@dataclass(frozen=True)
class FailingInput(Finding):
    """The other findings are about this one."""

    change: Change
    case: Case
    options: Options


class _Varying:
    def __init__(self, pair: SidePair[Side], baseline: Baseline, runtime: Runtime) -> None:
        self._pair, self._baseline, self._runtime = pair, baseline, runtime
        self._quickly = replace(runtime, rerun=False)

    def judge(self, variation: Variation, level: int, parts: Collection[int]) -> Judged:
        return judge_varied(self._pair, *variation.make(level, parts), self._baseline, self._quickly)

    def shrunk(self, variation: Variation, first: Judged) -> list[Finding]:
        """The smallest change that fails in the same way."""
        level, parts = variation.top_level, list(variation.parts)

        def fails(judged: Judged) -> bool:
            faults = ({finding.fault for finding in each.findings} - {None} for each in (judged, first))
            return next(faults) == next(faults)

        def fails_in(chosen: list[int]) -> bool:
            return fails(self.judge(variation, level, [variation.parts[at] for at in chosen]))

        with self._runtime.diagnosing(self._pair.options.diagnosis_budget) as whole:
            has_time = functools.partial(whole.at_most(whole.seconds * _SHARE_FOR_SHRINKING).allows, 0)
            level = least(level, lambda lower: fails(self.judge(variation, lower, parts)), has_time)
            if variation.is_divisible and len(parts) > 1 and has_time():
                parts = [parts[at] for at in fewest(len(parts), 0, fails_in, has_time)]
        case, change = variation.make(level, parts)
        if not fails(judged := judge_varied(self._pair, case, change, self._baseline, self._runtime)):
            judged, (case, change) = first, variation.make(variation.top_level, variation.parts)  # a side has state
        return [*judged.findings, FailingInput(change, case, judged.options)]


def judge_varied_inputs(pair: SidePair[Side], case: Case, baseline: Baseline, runtime: Runtime) -> list[Finding]:
    asked, runners = pair.options.vary, [side.runner for side in pair.sides]
    kinds = asked if isinstance(asked, tuple) else tuple(kind for kind in KINDS_OF_INPUT if kind != "nan")
    example = Example(case, argument_names(runners[0].model) or argument_names(runners[1].model))
    variations = variations_of(example, kinds, {axis for runner in runners for axis in runner.fixed_axes(*case)})
    varying, start = _Varying(pair, baseline, runtime), runtime.clock.now()
    tried, dropped, reasons, failure = Counter[str](), Counter[str](), Counter[object](), list[Finding]()
    for number, variation in enumerate(variations):
        runtime.progress(InputsTried(number, len(variations)), runtime.clock.now() - start)
        judged = varying.judge(variation, variation.top_level, variation.parts)
        (dropped if judged.dropped else tried)[variation.kind] += 1
        reasons[judged.dropped] += 1
        if has_fault(judged.findings):
            failure = varying.shrunk(variation, judged)
            break
        del judged  # before the next input is made
    if not tried:
        why = (
            "the reference refuses each one, or has no stable answer to it"
            if dropped
            else "no argument is such an array"
        )
        raise PerfguardError(
            f"vary found no input to try, among {', '.join(kinds)}: {why}. Name other kinds, or remove it."
        )
    untried = tuple(kind for kind in kinds if not tried[kind] and asked is not True and not failure)
    limited = next((side.name for side in pair.sides if side.runner.has_only_a_batch_axis and "shapes" in kinds), None)
    return [*failure, VariedInputs(dict(tried), dict(dropped), reasons["post"], untried, limited)]
