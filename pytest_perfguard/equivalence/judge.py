"""The judge: two runs and the rules go in, and a score comes out. It calls no side."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from ..arrays.changes import WithChanges, without_changes
from ..arrays.copies import snapshot
from ..arrays.fingerprints import fingerprint
from ..arrays.gradients import Differentiated
from ..arrays.libraries import Array
from ..arrays.nested import Outputs, split, unwrap_single
from ..arrays.runs import Run
from ..backends.onnx.zipmap import is_list_of_rows
from ..errors import PerfguardError, add_note
from ..findings import SideName
from ..options import TOLERANCES, Options
from .align import WHOLE, Pair
from .api import refuse_if_blind
from .changes import change_in, pairs_of, with_changes
from .excuses import Evidence, Weighing, is_in_doubt, weigh, without_padding, without_undefined
from .leaves import compare_leaves, compare_values
from .numeric import Compared
from .own_check import Objection, objection_of
from .tolerance import EXACT, GivenTolerances

__tracebackhide__ = True

OTHER_OUTPUTS = ""  # In a mapping by output, this key stands for all outputs that have none of their own.


class Leeway(NamedTuple):
    """What one output is allowed on a varied case, given how it looked on the user's own."""

    atol_is_for: float = 0.0  # This and the next mean what they do in ``GivenTolerances``.
    least_atol: float = 0.0
    may_be_undefined: bool = False  # True if a NaN or an infinity from the reference means that it has no answer.


def _presented(output: Any, other: Any) -> Any:
    """A model's only output is a bare array, unless the other side has several: one ``post`` must fit both."""
    has_several = split(other) is not None and not (isinstance(other, Outputs) and len(other) == 1)
    return output if has_several and not is_list_of_rows(other) else unwrap_single(output)


@dataclass(frozen=True)
class Rules:
    options: Options
    sides: tuple[SideName, SideName]
    argument_names: Sequence[str] = ()  # These name the changes of positional arguments.
    join: Callable[[Any, Any], Any] = lambda reference, _: reference  # Gives a loop's outputs the candidate's form.
    left_out: frozenset[str] = frozenset()  # The names of outputs that the reference does not repeat.
    leeway: Mapping[str, Leeway] | None = None  # This is None for the user's own cases.
    keeps_float64: bool = False  # The judge sets this from the candidate's run.
    pools_shares: bool = False  # This and the next mean what they do in ``GivenTolerances``.
    is_among_cases: bool = False
    mask: Array | None = field(default=None, compare=False)  # In a varied case, this is false for padding.

    @property
    def tolerances(self) -> GivenTolerances:
        given = {name: getattr(self.options, name) for name in (*TOLERANCES, "per_output")}
        given |= {name: getattr(self, name) for name in ("keeps_float64", "pools_shares", "is_among_cases")}
        return GivenTolerances(**given)

    def outputs(self, reference: Run, candidate: Run, is_joined: bool = False) -> tuple[Any, Any]:
        """Give what each side returned and changed."""
        if not is_joined:
            reference = reference._replace(output=self.join(reference.output, candidate.output))
        return with_changes(reference, candidate, self.argument_names)

    def leaving_out(self, names: Collection[str]) -> "Rules":
        return replace(self, left_out=self.left_out.union(names))

    def leeway_of(self, name: str) -> Leeway | None:
        return None if self.leeway is None else self.leeway.get(name, self.leeway[OTHER_OUTPUTS])

    def adjust(self, pair: Pair, given: GivenTolerances) -> GivenTolerances | None:
        if pair.group in self.left_out:
            return None
        leeway = self.leeway_of(pair.name)
        return given._replace(atol_is_for=leeway.atol_is_for, least_atol=leeway.least_atol) if leeway else given

    def posted(self, side: int, output: Any, other: Any) -> Any:
        """Give one side's output as it is compared with ``other``."""
        if isinstance(output, WithChanges):
            return output if output.output is None else output._replace(output=self.posted(side, output.output, other))
        other = without_changes(other)
        if isinstance(output, Differentiated) and isinstance(other, Differentiated):
            return output._replace(output=self.posted(side, output.output, other.output))
        output = _presented(output, other)
        if not self.options.post:
            return output
        try:
            return snapshot(self.options.post(snapshot(output)))
        except Exception as error:
            add_note(error, f"perfguard: post= raised this on the output of the {self.sides[side].label}")
            raise

    def post(self, outputs: tuple[Any, Any]) -> tuple[Any, Any]:
        return self.posted(0, *outputs), self.posted(1, outputs[1], outputs[0])

    def for_tolerances(self, posted: Any) -> Any:
        """The user's own check leaves only the gradients and the changes to the tolerances."""
        if not callable(self.options.check):
            return posted
        if isinstance(posted, WithChanges):
            return posted._replace(output=self.for_tolerances(posted.output))
        return posted._replace(output=None) if isinstance(posted, Differentiated) else None

    def plain(self) -> "Rules":
        """Give rules that look at each element as it was returned, in place of the user's own code."""
        if not self.options.has_own_judge:
            return self
        return replace(self, options=Options(grad=self.options.grad))


@dataclass(frozen=True)
class Score:
    rules: Rules
    runs: tuple[Run, Run]
    outputs: tuple[Any, Any]  # As they were returned, but with the changes, and a loop's are joined.
    posted: tuple[Any, Any]
    leaves: tuple[Compared, ...]  # Under the user's own check, these are only the gradients and the changes.
    objection: Objection | None = None
    weighings: Mapping[str, Weighing] = field(default_factory=dict)  # By output, once there is evidence.

    @property
    def ok(self) -> bool:
        return self.objection is None and all(leaf.output.ok for leaf in self.leaves)

    @property
    def is_by_tolerances(self) -> bool:
        return not callable(self.rules.options.check) or self.rules.options.grad or bool(self.leaves)

    @property
    def is_by_own_check(self) -> bool:
        return _goes_to_own_check(self.rules, self.posted)

    @property
    def is_blind(self) -> bool:
        """True if it passes without having looked at any value."""
        if self.is_by_own_check and not self.rules.options.grad:
            return False
        return self.ok and not any(leaf.output.informative for leaf in self.leaves)

    def refuse_if_blind(self) -> None:
        if self.is_blind:
            refuse_if_blind([leaf.output for leaf in self.leaves])

    @property
    def in_doubt(self) -> list[Compared]:
        """The outputs that evidence about the reference could judge otherwise."""
        return [leaf for leaf in self.leaves if is_in_doubt(leaf, self.rules.leeway is not None)]

    @property
    def is_settled(self) -> bool:
        """True once more evidence cannot change the verdict."""
        failing = (self.weighings.get(leaf.output.path) for leaf in self.leaves if not leaf.output.ok)
        return self.ok or self.objection is not None or any(each is None or each.is_final for each in failing)

    def given(self, evidence: Evidence) -> "Score":
        leaves, weighings = [], {}
        for leaf in self.leaves:
            name = leaf.output.path
            if is_in_doubt(leaf, self.rules.leeway is not None):
                leaf, weighings[name] = weigh(leaf, evidence, self.rules.leeway is not None)
            leaves.append(leaf)
        return replace(self, leaves=tuple(leaves), weighings=weighings)

    def as_reference(self, run: Run, is_joined: bool = False) -> Any:
        """Bring another run of the reference into the form in which the first was compared."""
        return self.rules.posted(0, *self.rules.outputs(run, self.runs[1], is_joined))

    def arrays_of(self, posted: tuple[Any, Any], side: int = 0) -> dict[str, Array]:
        """Give one side's numeric leaves in another pair of runs, by the names that they have in this score."""
        found, updated = {}, {leaf.output.path: leaf.is_updated for leaf in self.leaves}
        for pair in pairs_of(*map(self.rules.for_tolerances, posted)):
            if type(pair.reference) is type(pair.candidate) is np.ndarray and pair[1:3][side].dtype.kind == "f":
                array = pair[1:3][side]  # In the usual case, no comparison is needed to get at the array.
            elif not pair.problem and (numeric := compare_leaves(*pair[:3], EXACT).numeric):
                array = numeric[:2][side]
            else:
                continue
            if pair.changed and (is_updated := updated.get(pair.name)) is not None and is_updated.shape == array.shape:
                array = change_in(array, pair.changed.before[side], is_updated)
            found[pair.name] = array
        own = [leaf.output.path for leaf in self.leaves if leaf.numeric]
        is_named_otherwise = len(own) == len(found) and found.keys().isdisjoint(own)  # As the user's truth= may be.
        return dict(zip(own, found.values(), strict=True)) if is_named_otherwise else found

    def not_repeated_in(self, posted: Any) -> set[str]:
        """Name the outputs in which another run of the reference breaks the check's own rule against the first.

        This is the one test of whether the reference repeats itself.
        """
        first, check = self.posted[0], self.rules.options.check
        if fingerprint(first) == fingerprint(posted):
            return set()
        names = {WHOLE} if callable(check) and self.is_by_own_check and _differs_under(check, first, posted) else set()
        if not self.is_by_tolerances:
            return names
        own = {leaf.pair.group: leaf.given if leaf.output.is_checked else None for leaf in self.leaves}
        common = self.rules.tolerances._replace(per_output=())
        both = self.rules.for_tolerances(first), self.rules.for_tolerances(posted)
        leaves = list(compare_values(*both, common, lambda pair, given: own.get(pair.group, given)))
        names.update(leaf.pair.group for leaf in leaves if not leaf.output.ok)
        # If the outputs go by the candidate's names, there is no telling which of them moved.
        return set(own) if names and own.keys().isdisjoint(leaf.pair.group for leaf in leaves) else names


def _differs_under(check: Callable[[Any, Any], Any], first: Any, again: Any) -> bool:
    """An objection alone shows nothing, since the check may expect another form from the candidate."""
    try:
        agree = all(leaf.output.ok for leaf in compare_values(first, again, GivenTolerances()))
    except PerfguardError:
        agree = False
    return not agree and objection_of(check, (first, again)) is not None


def _goes_to_own_check(rules: Rules, posted: tuple[Any, Any]) -> bool:
    has_only_changes = all(isinstance(each, WithChanges) and each.output is None for each in posted)
    return callable(rules.options.check) and WHOLE not in rules.left_out and not has_only_changes


def judge(reference: Run, candidate: Run, rules: Rules) -> Score:
    if rules.keeps_float64 != candidate.is_given_float64:
        rules = replace(rules, keeps_float64=candidate.is_given_float64)
    runs, outputs = (reference, candidate), rules.outputs(reference, candidate)
    posted, check = rules.post(outputs), rules.options.check
    objection = objection_of(check, posted) if callable(check) and _goes_to_own_check(rules, posted) else None
    if callable(check) and (objection or not (rules.options.grad or isinstance(posted[0], WithChanges))):
        return Score(rules, runs, outputs, posted, (), objection)
    compared = compare_values(
        rules.for_tolerances(posted[0]), rules.for_tolerances(posted[1]), rules.tolerances, rules.adjust
    )
    if (mask := rules.mask) is not None:
        compared = (without_padding(leaf, mask) for leaf in compared)
    leaves = (
        without_undefined(leaf) if (leeway := rules.leeway_of(leaf.output.path)) and leeway.may_be_undefined else leaf
        for leaf in compared
    )
    return Score(rules, runs, outputs, posted, tuple(leaves))
