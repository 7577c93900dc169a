"""Compare the sides on a varied case. Unlike the user's own, it may be one that has no right answer."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from ..arrays.cases import Case
from ..arrays.copies import copy_inputs
from ..arrays.libraries import Array
from ..arrays.nested import leaves
from ..arrays.runs import Run
from ..equivalence.judge import OTHER_OUTPUTS, Leeway, Rules, Score, judge
from ..equivalence.leaves import compare_values
from ..equivalence.numeric import Compared
from ..equivalence.tolerance import GivenTolerances, is_float, typical_magnitude
from ..errors import PerfguardError
from ..findings import Doubt, Finding, Note, Raised
from ..inputs.example import Example, Variation, shape_of
from ..inputs.kinds import InputKind, kinds_for, variations_of
from ..log import logger
from ..running.blame import SideRaisedError
from ..running.runtime import InputsTried, Runtime
from ..running.side import Side
from ..timing.blocks import Clock
from ..wording import count, some
from .evidence import judge_unasked, unasked, with_evidence
from .float64 import confirm_in_float64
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
    left_out: frozenset[str] = frozenset()


@dataclass(frozen=True)
class FailingInput(Finding):
    """The other findings of the failure are about this case."""

    varied: VariedCase


@dataclass(frozen=True)
class VariedInputs(Finding):
    tried: Mapping[str, int]  # By kind.
    dropped: Mapping[str, int]
    excused: int  # The elements that the reference's noise excused, in the cases that were tried.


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
    for leaf in (*(_numeric_leaves(score) if score.is_by_own_check else ()), *score.leaves):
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
        rules.posted(0, *rules.outputs(*runs))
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
    breaches = list(strict_breaches(pair, runs))
    if not breaches and (score.is_blind or (score.objection and _is_only_noise(pair, case, runs))):
        return Attempt([], "no answer")
    breaches += (each for each in confirm_in_float64(pair, case, score) if each.fault)
    if score.ok and not breaches:
        excused = sum(leaf.output.excused for leaf in score.leaves)
        return Attempt([], None, excused, score.rules.left_out - pair.rules.left_out)
    seconds = sum(run.seconds for run in runs)
    return Attempt([*([] if score.is_blind else findings_of(score, case, seconds)), *breaches])


def attempt(pair: SidePair[Side], varied: VariedCase, clock: Clock) -> Attempt:
    with unasked():
        found = _attempt(replace(pair, rules=replace(pair.rules, leeway=varied.leeway)), varied, clock)
    return found._replace(findings=[*found.findings, FailingInput(varied)]) if found.findings else found


def _remarks(pair: SidePair[Side], attempts: Mapping[str, Sequence[Attempt]], has_failed: bool) -> Iterator[Finding]:
    """Say what was not checked. ``attempts`` goes by kind."""
    every = [each for of_kind in attempts.values() for each in of_kind]
    if by_post := sum(each.dropped == "post" for each in every):
        yield Note(f"post= raised on {count(by_post, 'varied input')}, which were dropped")
    if left_out := sorted({name for each in every for name in each.left_out}):
        yield Note(f"not compared on varied inputs, since two runs of the reference differ there: {some(left_out)}")
    limited = [side.name.role for side in pair.sides if side.runner.has_only_a_batch_axis]
    if limited and "shapes" in attempts:
        yield Note(
            f"only the batch axis was varied, as the export of the {limited[0]} has no other; see load(dynamic=)"
        )
    for kind, of_kind in attempts.items():
        if pair.options.vary is not True and not has_failed and all(each.dropped for each in of_kind):
            why = "the reference refuses each, or has no stable answer" if of_kind else "no argument allows it"
            yield Doubt(f"vary could try no input of the kind {kind!r}: {why}.")


def _fixed_axes(side: Side, case: Case) -> set[tuple[int, int]]:
    """There is no telling where ``before`` moves an axis, so an adapted side fixes all that have such a length."""
    if side.adapter is None:
        return side.runner.fixed_axes(*case)
    own = side.adapter.case_for(copy_inputs(case))
    fixed = side.runner.fixed_axes(*own)
    lengths = {
        length for leaf in leaves(own) for axis, length in enumerate(shape_of(leaf)) if (id(leaf), axis) in fixed
    }
    return {
        (id(leaf), axis) for leaf in leaves(case) for axis, length in enumerate(shape_of(leaf)) if length in lengths
    }


def judge_varied_cases(
    pair: SidePair[Side], case: Case, baselines: Mapping[str, Baseline], runtime: Runtime
) -> list[Finding]:
    kinds, start = kinds_for(pair.options.vary), runtime.clock.now()
    fixed_axes = {axis for side in pair.sides for axis in _fixed_axes(side, case)}
    example = Example(case, pair.rules.argument_names, fixed_axes)
    variations, attempts = variations_of(example, kinds), {kind.name: list[Attempt]() for kind in kinds}
    failure: list[Finding] = []
    for number, (kind, variation) in enumerate(variations):
        runtime.progress(InputsTried(number, len(variations)), runtime.clock.now() - start)
        leeway = {name: baseline.leeway(kind, variation) for name, baseline in baselines.items()}
        attempts[kind.name].append(
            attempt(
                pair,
                VariedCase(*variation.make(variation.top_level, variation.parts), leeway, variation),
                runtime.clock,
            )
        )
        if failure := attempts[kind.name][-1].findings:
            break
    tried = Counter(name for name, of_kind in attempts.items() for each in of_kind if not each.dropped)
    dropped = Counter(name for name, of_kind in attempts.items() for each in of_kind if each.dropped)
    if not tried:
        why = (
            "the reference refuses each one, or has no stable answer to it"
            if dropped
            else "no argument is such an array"
        )
        raise PerfguardError(
            f"vary found no input to try, among {', '.join(attempts)}: {why}. Name other kinds, or remove it."
        )
    excused = sum(each.excused for of_kind in attempts.values() for each in of_kind)
    return [*failure, VariedInputs(dict(tried), dict(dropped), excused), *_remarks(pair, attempts, bool(failure))]
