"""Compare the sides on a varied case. Unlike the user's own, it may be one that has no right answer."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from ..arrays.cases import Case
from ..arrays.libraries import Array
from ..arrays.nested import leaves
from ..arrays.runs import Run
from ..backends.runners import argument_names
from ..equivalence.judge import OTHER_OUTPUTS, Leeway, Rules, Score, judge
from ..equivalence.leaves import Compared, compare_values
from ..equivalence.tolerance import GivenTolerances, is_float, typical_magnitude
from ..errors import PerfguardError
from ..findings import Finding, Raised, SideName
from ..inputs.example import Example, Variation
from ..inputs.kinds import InputKind, kinds_for, variations_of
from ..log import logger
from ..running.runtime import InputsTried, Runtime
from ..running.side import Side, SideRaisedError
from ..timing.blocks import Clock
from .evidence import judge_unasked, unasked, with_evidence
from .float64 import compare_in_float64
from .outputs import findings_of
from .pair import SidePair
from .strict import strict_breaches

__tracebackhide__ = True

Dropped = Literal["refused", "post", "no answer"]


class VariedCase(NamedTuple):
    case: Case
    words: str
    leeway: Mapping[str, Leeway]
    variation: Variation | None = None  # A replay has only the case.


class Attempt(NamedTuple):
    findings: list[Finding]  # These are empty unless it failed.
    dropped: Dropped | None = None
    excused: int = 0


@dataclass(frozen=True)
class FailingInput(Finding):
    """The other findings of the failure are about this case."""

    varied: VariedCase


@dataclass(frozen=True)
class VariedInputs(Finding):
    tried: Mapping[str, int]  # By kind.
    dropped: Mapping[str, int]
    dropped_by_post: int
    excused: int  # The elements that the reference's noise excused, in the cases that were tried.
    untried_kinds: tuple[str, ...]  # These were asked for by name.
    batch_axis_only: SideName | None  # This side is an export with no other dynamic axis.


class Baseline(NamedTuple):
    """How one of the reference's outputs looked on the user's own case."""

    magnitude: float
    atol: float
    is_finite: bool

    def leeway(self, kind: InputKind, variation: Variation) -> Leeway:
        return Leeway(
            atol_is_for=self.magnitude if kind.rescales else 0.0,
            least_atol=self.atol if variation.reuses_values else 0.0,
            may_be_undefined=self.is_finite and not kind.has_special_values,
        )


def baselines_of(score: Score) -> dict[str, Baseline]:
    found = {}
    for leaf in score.leaves or _numeric_leaves(score):
        if leaf.numeric:
            array, _, tolerance = leaf.numeric
            found[leaf.output.path] = Baseline(
                typical_magnitude(array), float(np.min(tolerance.atol)), _is_finite(array)
            )
    return {**found, OTHER_OUTPUTS: Baseline(0.0, 0.0, all(each.is_finite for each in found.values()))}


def _is_finite(array: Array) -> bool:
    return not is_float(array.dtype) or bool(np.isfinite(array).all())


def _numeric_leaves(score: Score) -> list[Compared]:
    """Compare outputs that only the user's own check has seen, if they are such that we can."""
    try:
        return list(compare_values(*score.posted, GivenTolerances()))
    except PerfguardError:
        return []


def _has_left_its_domain(reference: Run, leeway: Mapping[str, Leeway]) -> bool:
    arrays = (
        np.asarray(leaf) for leaf in leaves(reference.output) if isinstance(leaf, float | np.ndarray | np.generic)
    )
    return leeway[OTHER_OUTPUTS].may_be_undefined and not all(map(_is_finite, arrays))


def _is_only_noise(pair: SidePair[Side], case: Case, runs: tuple[Run, Run]) -> bool:
    """The user's own check cannot leave elements out, so its objection is void if all differences are excused."""
    exact = replace(pair.rules, options=replace(pair.options, check=True, rtol=0.0, atol=0.0, per_output=()))
    try:
        score = with_evidence(pair, case, judge(*runs, exact))
    except PerfguardError:
        return False
    return score.ok and any(leaf.output.excused for leaf in score.leaves)


def _takes_reference(rules: Rules, runs: tuple[Run, Run]) -> bool:
    try:
        rules.posted(0, rules.join(runs[0].output, runs[1].output), runs[1].output)
    except Exception:
        logger.debug("post= refuses the reference's output for a varied input", exc_info=True)
        return False
    return True


def _attempt(pair: SidePair[Side], varied: VariedCase, clock: Clock) -> Attempt:
    case = varied.case
    try:
        reference = pair.reference.run(case)
    except (SideRaisedError, PerfguardError):
        logger.debug("the reference refuses a varied input", exc_info=True)
        return Attempt([], "refused")
    try:
        runs = reference, pair.run_candidate(case, reference)
    except (SideRaisedError, PerfguardError) as raised:
        error = raised.error if isinstance(raised, SideRaisedError) else raised
        if _has_left_its_domain(reference, varied.leeway) or (varied.variation and varied.variation.may_refuse(error)):
            return Attempt([], "refused")
        return Attempt([Raised(pair.candidate.name, error)])
    try:
        score = judge_unasked(pair, case, runs, clock)
    except (SideRaisedError, PerfguardError):  # The reference raises when it runs again, say.
        logger.debug("the outputs for a varied input cannot be compared", exc_info=True)
        return Attempt([], "refused")
    except Exception as error:
        logger.debug("post= refuses an output for a varied input", exc_info=True)
        is_candidates = _takes_reference(pair.rules, runs)
        return Attempt([Raised(pair.candidate.name, error)]) if is_candidates else Attempt([], "post")
    breaches = list(strict_breaches(pair, case, runs))
    if not breaches and (score.is_blind or (score.objection and _is_only_noise(pair, case, runs))):
        return Attempt([], "no answer")
    breaches += compare_in_float64(pair, case, score)
    if score.ok and not breaches:
        return Attempt([], excused=sum(leaf.output.excused for leaf in score.leaves))
    seconds = sum(run.seconds for run in runs)
    return Attempt([*([] if score.is_blind else findings_of(score, case, seconds)), *breaches])


def attempt(pair: SidePair[Side], varied: VariedCase, clock: Clock) -> Attempt:
    with unasked():
        found = _attempt(replace(pair, rules=replace(pair.rules, leeway=varied.leeway)), varied, clock)
    return found._replace(findings=[*found.findings, FailingInput(varied)]) if found.findings else found


def judge_varied_cases(
    pair: SidePair[Side], case: Case, baselines: Mapping[str, Baseline], runtime: Runtime
) -> list[Finding]:
    asked, runners = pair.options.vary, [side.runner for side in pair.sides]
    names = argument_names(runners[0].model) or argument_names(runners[1].model)
    example = Example(case, names, {axis for runner in runners for axis in runner.fixed_axes(*case)})
    kinds, start = kinds_for(asked), runtime.clock.now()
    variations = variations_of(example, kinds)
    tried, dropped, by_post, excused, failure = Counter[str](), Counter[str](), 0, 0, list[Finding]()
    for number, (kind, variation) in enumerate(variations):
        runtime.progress(InputsTried(number, len(variations)), runtime.clock.now() - start)
        leeway = {name: baseline.leeway(kind, variation) for name, baseline in baselines.items()}
        varied = VariedCase(*variation.make(variation.top_level, variation.parts), leeway, variation)
        failure, why_dropped, more = attempt(pair, varied, runtime.clock)
        del varied  # It goes before the next one is made.
        (dropped if why_dropped else tried)[kind.name] += 1
        by_post, excused = by_post + (why_dropped == "post"), excused + more
        if failure:
            break
    kind_names = [kind.name for kind in kinds]
    if not tried:
        why = (
            "the reference refuses each one, or has no stable answer to it"
            if dropped
            else "no argument is such an array"
        )
        raise PerfguardError(
            f"vary found no input to try, among {', '.join(kind_names)}: {why}. Name other kinds, or remove it."
        )
    untried = tuple(name for name in kind_names if not tried[name] and asked is not True and not failure)
    limited = (side.name for side in pair.sides if side.runner.has_only_a_batch_axis and "shapes" in kind_names)
    return [*failure, VariedInputs(dict(tried), dict(dropped), by_post, excused, untried, next(limited, None))]
