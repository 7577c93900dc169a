"""Compare the sides on a varied case. Unlike the user's own, it may be one that has no right answer."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from ..arrays.cases import Case, as_case
from ..arrays.copies import copy_inputs
from ..arrays.libraries import Array
from ..arrays.nested import leaves
from ..arrays.runs import Run
from ..arrays.to_numpy import leaf_to_host, size_of
from ..equivalence.judge import OTHER_OUTPUTS, Leeway, Rules, Score, judge
from ..equivalence.leaves import compare_values
from ..equivalence.numeric import Compared
from ..equivalence.tolerance import GivenTolerances, is_float, typical_magnitude
from ..errors import PerfguardError, add_note
from ..findings import Doubt, Finding, Note, Raised
from ..inputs.example import Example, Variation, shape_of
from ..inputs.kinds import KINDS, InputKind, kinds_for, variations_of
from ..log import logger
from ..own_code import named_in_a_crash
from ..running.blame import SideRaisedError
from ..running.broken_device import DeviceBrokenError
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

_MOST_OUTPUT_BYTES = 2**26
_ALWAYS_TRIED_GROWTH = 3  # About twice the length is tried in any case, and shows how the output grows.
_UNKNOWN_POWER = 2

Dropped = Literal["refused", "post", "no answer", "constrained"]


class VariedCase(NamedTuple):
    case: Case
    words: str
    leeway: Mapping[str, Leeway]
    variation: Variation | None = None  # A replay has only the case.
    mask_at: int | None = None


class Attempt(NamedTuple):
    findings: list[Finding]  # These are empty unless it failed.
    dropped: Dropped | None = None
    excused: int = 0
    left_out: frozenset[str] = frozenset()
    output_bytes: int = 0


@dataclass(frozen=True)
class FailingInput(Finding):
    """The other findings of the failure are about this case."""

    varied: VariedCase
    was_constrained: bool = False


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
    if pair.rules.mask is None:  # The sides differ at the padding in float64 too.
        breaches += (each for each in confirm_in_float64(pair, case, score) if each.fault)
    if score.ok and not breaches:
        excused = sum(leaf.output.excused for leaf in score.leaves)
        return Attempt([], None, excused, score.rules.left_out - pair.rules.left_out, size_of(reference.output))
    seconds = sum(run.seconds for run in runs)
    return Attempt([*([] if score.is_blind else findings_of(score, case, seconds)), *breaches])


def _mask_in(varied: VariedCase) -> Array | None:
    """The user's constrain= may have put something else in its place."""
    found = [] if varied.mask_at is None else list(leaves(varied.case))[varied.mask_at :][:1]
    mask = leaf_to_host(found[0]) if found else None
    return mask != 0 if isinstance(mask, np.ndarray) and mask.ndim == 2 else None


def attempt(pair: SidePair[Side], varied: VariedCase, clock: Clock) -> Attempt:
    pair = replace(pair, rules=replace(pair.rules, leeway=varied.leeway, mask=_mask_in(varied)))
    try:
        with unasked():
            found = named_in_a_crash(f"the varied input: {varied.words}", lambda: _attempt(pair, varied, clock))
    except DeviceBrokenError as broken:
        advice = "If the sides need not take such an input, leave it out with constrain="
        add_note(broken.error, f"perfguard: this was on a varied input: {varied.words}. {advice}")
        raise
    failing = FailingInput(varied, was_constrained=pair.options.constrain is not None)
    return found._replace(findings=[*found.findings, failing]) if found.findings else found


def attempt_variation(
    pair: SidePair[Side],
    variation: Variation,
    level: int,
    parts: Collection[int],
    leeway: Mapping[str, Leeway],
    clock: Clock,
) -> Attempt:
    case, words = variation.make(level, parts)
    if constrain := pair.options.constrain:
        args, kwargs = copy_inputs(case)
        try:
            with unasked():
                constrained = constrain(*args, **kwargs)
        except Exception as error:
            add_note(
                error, f"perfguard: constrain= raised this on a varied input: {words}. Return None to leave one out"
            )
            raise
        if constrained is None:
            return Attempt([], "constrained")
        case = as_case(constrained)
    return attempt(pair, VariedCase(case, words, leeway, variation, variation.mask_at), clock)


class _Growth:
    """Tells from a first change of some axes how large the output gets for another."""

    def __init__(self, output_bytes: int) -> None:
        self._bytes, self._powers = max(output_bytes, 1), dict[object, float]()

    def learn(self, variation: Variation, output_bytes: int) -> None:
        if variation.growth and variation.growth[1] > 1 and output_bytes:
            self._powers[variation.growth[0]] = math.log(output_bytes / self._bytes, variation.growth[1])

    def allows(self, variation: Variation) -> bool:
        axes, factor = variation.growth or (None, 1)
        if factor <= _ALWAYS_TRIED_GROWTH:
            return True
        return self._powers.get(axes, _UNKNOWN_POWER) * math.log(factor) <= math.log(_MOST_OUTPUT_BYTES / self._bytes)


def _left_alone(example: Example, kinds: Sequence[InputKind]) -> Iterator[Finding]:
    others = [(kind.name, kind.varies(example)) for kind in KINDS if kind not in kinds]
    if texts := [f"{example.names(positions)} (the kind {name!r})" for name, positions in others if positions]:
        yield Note(f'vary kept the values of {", ".join(texts)}; vary="wide" changes them too')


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
    named = () if isinstance(pair.options.vary, bool) else pair.options.vary
    for kind, of_kind in attempts.items():
        if kind in named and not has_failed and all(each.dropped for each in of_kind):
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
    pair: SidePair[Side], case: Case, baselines: Mapping[str, Baseline], output_bytes: int, runtime: Runtime
) -> list[Finding]:
    kinds, start = kinds_for(pair.options.vary), runtime.clock.now()
    fixed_axes = {axis for side in pair.sides for axis in _fixed_axes(side, case)}
    example = Example(case, pair.rules.argument_names, fixed_axes)
    variations, attempts = variations_of(example, kinds), {kind.name: list[Attempt]() for kind in kinds}
    failure, growth, not_on_device = list[Finding](), _Growth(output_bytes), set[str]()
    uses_device, has_varied = any(side.uses_device for side in pair.sides), False
    for number, (kind, variation) in enumerate(variations):
        runtime.progress(InputsTried(number, len(variations)), runtime.clock.now() - start)
        leeway = {name: baseline.leeway(kind, variation) for name, baseline in baselines.items()}
        if variation.may_break_a_device and uses_device:
            not_on_device.add(kind.name)
        elif growth.allows(variation) and not (variation.lies_on_kinks and pair.options.grad):
            found = attempt_variation(pair, variation, variation.top_level, variation.parts, leeway, runtime.clock)
            attempts[kind.name].append(found)
            growth.learn(variation, found.output_bytes)
            has_varied |= bool(variation.parts and not found.dropped)  # The same input again has no parts.
            if failure := found.findings:
                break
    tried = Counter(name for name, of_kind in attempts.items() for each in of_kind if not each.dropped)
    dropped = Counter(name for name, of_kind in attempts.items() for each in of_kind if each.dropped)
    if not (has_varied or failure):
        why = (
            "constrain= or the reference refuses each one, or there is no stable answer to it"
            if dropped
            else "no argument is of a type that these change"
        )
        raise PerfguardError(
            f"vary found no input to try, among {', '.join(attempts)}: {why}. "
            'Try vary="wide" or other kinds, or remove it.'
        )
    excused = sum(each.excused for of_kind in attempts.values() for each in of_kind)
    remarks = [*_remarks(pair, attempts, bool(failure)), *(() if failure else _left_alone(example, kinds))]
    if not_on_device:
        which = some(sorted(not_on_device))
        remarks.append(
            Note(f"of {which}, inputs that could be a bad index were not tried, as one breaks a GPU's process")
        )
    return [*failure, VariedInputs(dict(tried), dict(dropped), excused), *remarks]
