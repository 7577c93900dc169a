"""Compare both sides on one case, and turn the score into findings."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from ..arrays.cases import Case, is_large
from ..arrays.changes import as_plain
from ..equivalence.accuracy import Errors
from ..equivalence.advice import rtol_still_checks
from ..equivalence.api import diff_of, diff_values
from ..equivalence.excuses import NoTruth
from ..equivalence.judge import Score, judge
from ..equivalence.numeric import Compared
from ..equivalence.own_check import Objection
from ..equivalence.tolerance import is_float, is_narrowed, is_wide, precision_of, typical_magnitude
from ..errors import PerfguardError
from ..findings import Attachment, Cause, Fault, Finding, SideName
from ..log import logger
from ..results import Diff, is_explained, outputs_of
from ..running.unwritten import count_filled
from ..wording import count

__tracebackhide__ = True

_AS_LARGE = 0.5  # A difference of this share of a value counts as being as large as that value.


class Accuracy(NamedTuple):
    """What the evidence said about the output that decided."""

    output: str
    is_only_output: bool
    errors: Errors | None
    no_truth: NoTruth | None
    limit: float | None  # This is max_error_ratio, if the output goes by it.
    passes: bool
    is_truth_given: bool
    is_large: bool  # True if the difference is as large as the values.
    # Diagnosis may find that the output agrees or differs when both sides run in float64, or may find another cause.
    shown: Literal["agrees", "differs", "another cause"] | None = None


class Narrowing(NamedTuple):
    """The candidate was given float64, and differs by returning less."""

    dtype: str
    can_be_allowed: bool  # False if the tolerance of float32 is as large as the spread of the values.


@dataclass(frozen=True)
class OutputComparison(Finding):
    sides: tuple[SideName, SideName]
    case: Case
    score: Score | None  # Large outputs that agree are not kept.
    seconds: float  # This is about what it takes to run and judge the case again.
    diff: Diff | None = None  # Under the user's own check, this is of the gradients and changes alone.
    objection: Objection | None = None
    table: Diff | None = None  # This is only shown, beside an objection.
    accuracy: Accuracy | None = None
    narrowing: Narrowing | None = None

    @property
    def error_ratio(self) -> float | None:
        return self.accuracy.errors.ratio if self.accuracy and self.accuracy.errors else None

    @property
    def has_a_cause(self) -> bool:
        return self.narrowing is not None or (self.diff is not None and is_explained(self.diff))

    @property
    def fault(self) -> Fault | None:
        agree = self.objection is None and (self.diff is None or self.diff.ok)
        return None if agree else "mismatch"

    @property
    def result_fields(self) -> Mapping[str, object]:
        return {"diff": self.diff, "error_ratio": self.error_ratio}

    @property
    def attachment(self) -> Attachment | None:
        if self.score is None:
            return None
        reference, candidate = map(as_plain, self.score.outputs)
        return Attachment("the outputs", "outputs", {"reference": reference, "candidate": candidate})


def _is_as_large_as_the_values(leaf: Compared) -> bool:
    if leaf.output.misplaced or leaf.worst is None or leaf.numeric is None:
        return True
    wanted, got = (complex(array[leaf.worst]) for array in leaf.numeric[:2])
    return abs(got - wanted) >= _AS_LARGE * max(abs(wanted), typical_magnitude(leaf.numeric[0]))


def _accuracy(score: Score) -> Accuracy | None:
    def weight(leaf: Compared) -> tuple[bool, bool, float]:
        errors, _, is_final, _ = score.weighings[leaf.output.path]
        return not leaf.output.ok, is_final, errors.ratio / (leaf.given.max_error_ratio or 1) if errors else 0.0

    leaf = max((leaf for leaf in score.leaves if leaf.output.path in score.weighings), key=weight, default=None)
    if leaf is None:
        return None
    errors, no_truth, *_ = score.weighings[leaf.output.path]
    is_given, limit = score.rules.options.truth is not None, leaf.given.max_error_ratio
    is_only, is_large = len(score.leaves) == 1, _is_as_large_as_the_values(leaf)
    return Accuracy(leaf.output.path, is_only, errors, no_truth, limit, leaf.output.ok, is_given, is_large)


def _table_beside_objection(score: Score) -> Diff | None:
    try:
        table = diff_values(*score.posted, score.rules.tolerances, explain=False)
    except Exception:  # That may be why the user has a check of their own.
        logger.debug("the outputs have no table", exc_info=True)
        return None
    return table if any(output.max_abs is not None for output in outputs_of(table)) else None


def _narrowing(score: Score) -> Narrowing | None:
    """The width is the cause if the outputs would agree at that of float32."""
    failing = [leaf.numeric for leaf in score.leaves if not leaf.output.ok]
    narrowed = [arrays[:2] for arrays in failing if arrays and is_narrowed(*arrays[:2])]
    if not (score.rules.keeps_float64 and failing and len(narrowed) == len(failing)):
        return None
    if not judge(score.runs[0], score.runs[1]._replace(is_given_float64=False), score.rules).ok:
        return None
    rtol = precision_of(np.dtype(np.float32)).rtol
    return Narrowing(narrowed[0][1].dtype.name, all(rtol_still_checks(wanted, rtol) for wanted, _ in narrowed))


def findings_of(score: Score, case: Case, seconds: float = 0.0) -> list[Finding]:
    kept = None if score.ok and is_large(score.outputs) else score
    comparison = OutputComparison(score.rules.sides, case, kept, seconds, objection=score.objection)
    if score.objection:
        comparison = replace(comparison, table=_table_beside_objection(score))
    elif narrowing := _narrowing(score):
        comparison = replace(comparison, diff=diff_of(score.leaves, explain=False), narrowing=narrowing)
    elif score.is_blind or any(leaf.output.informative or not leaf.output.ok for leaf in score.leaves):
        diff = diff_of(score.leaves, explain=True)
        comparison = replace(comparison, diff=diff, accuracy=None if is_explained(diff) else _accuracy(score))
    if not score.ok and (unwritten := count_filled(score.outputs[1])) and not count_filled(score.outputs[0]):
        cause = Cause(
            f"the {score.rules.sides[1].role} never wrote {count(unwritten, 'element')} of its output, which "
            "still hold what free memory was filled with; look at the end of its loop, and at its masks"
        )
        return [replace(comparison, accuracy=None), cause]
    return [comparison]


def refuse_idle_ratio(score: Score) -> None:
    asked = [leaf for leaf in score.leaves if leaf.given.max_error_ratio is not None]
    is_given = score.rules.options.truth is not None

    def is_idle(leaf: Compared) -> bool:
        if leaf.output.problem or leaf.output.misplaced:
            return False
        return (
            leaf.numeric is None or not is_float(leaf.numeric[0].dtype) or (is_wide(leaf.numeric[0]) and not is_given)
        )

    if asked and all(map(is_idle, asked)):
        raise PerfguardError(
            "max_error_ratio needs a reference whose output is narrower than float64, and this one has none. "
            "Give a narrower one and truth=, or use rtol and atol."
        )
