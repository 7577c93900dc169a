"""Two sides that should agree: run both, and compare their outputs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from ..arrays.cases import Case
from ..arrays.copies import snapshot
from ..arrays.gradients import Differentiated
from ..arrays.nested import Outputs, split, unwrap_single
from ..backends.onnx.zipmap import is_list_of_rows
from ..equivalence.align import align
from ..equivalence.api import judge
from ..equivalence.tolerance import GivenTolerances
from ..errors import PerfguardError, add_note
from ..findings import SideName
from ..log import logger
from ..options import TOLERANCES, Options
from ..results import Diff
from ..wording import brief
from .batching import Batch
from .differentiating import GradientPlan
from .side import AnySide, Side
from .unwritten import block_sizes

__tracebackhide__ = True

SideType = TypeVar("SideType", bound=AnySide, covariant=True)


def given_tolerances(options: Options) -> GivenTolerances:
    return GivenTolerances(**{name: getattr(options, name) for name in (*TOLERANCES, "per_output")})


def no_rows(_: Case) -> Batch:
    raise PerfguardError("these inputs are not taken apart by rows")


def _presented(output: Any, other: Any) -> Any:
    """A model's only output is a bare array, unless the other side has several: one ``post`` must fit both."""
    has_several = split(other) is not None and not (isinstance(other, Outputs) and len(other) == 1)
    return output if has_several and not is_list_of_rows(other) else unwrap_single(output)


@dataclass(frozen=True)
class SidePair(Generic[SideType]):
    """Two sides that should agree."""

    reference: SideType
    candidate: SideType
    options: Options
    batch: Callable[[Case], Batch]  # raises PerfguardError for inputs that have no rows
    # Gives the reference's output the form of the candidate's.
    reshape: Callable[[Any, Any], Any] = lambda reference, _: reference
    out_axis: int = 0
    seeks_truth: bool = False  # whether the reference may be run again in float64
    gradients: GradientPlan | None = None  # for the user's own truth
    left_out: frozenset[str] = frozenset()  # the names of leaves that are not compared

    @property
    def tolerances(self) -> GivenTolerances:
        return given_tolerances(self.options)._replace(left_out=self.left_out)

    def without_left_out(self, output: Any) -> Any:
        """For telling whether two outputs of one side are the same to the bit."""
        if not self.left_out:
            return output
        return [each.reference for each in align(output, output) if each.name not in self.left_out]

    @property
    def sides(self) -> tuple[SideType, SideType]:
        return self.reference, self.candidate

    @property
    def names(self) -> tuple[SideName, SideName]:
        return self.reference.name, self.candidate.name

    def run(self, case: Case) -> tuple[Any, Any]:
        reference = self.reference.output(case)
        candidate = self.candidate_output(case, reference)
        return self.reshape(reference, candidate), candidate

    def candidate_output(self, case: Case, reference: Any) -> Any:
        is_loop = isinstance(self.reference, Side) and self.reference.is_loop
        sizes = block_sizes(reference[0], repeats=len(reference)) if is_loop else block_sizes(reference)
        return self.candidate.output(case, stale_sizes=sizes)

    def posted(self, side: int, output: Any, other: Any) -> Any:
        """One side's output as it is compared with ``other``."""
        if isinstance(output, Differentiated) and isinstance(other, Differentiated):
            return output._replace(output=self.posted(side, output.output, other.output))
        output = _presented(output, other)
        if not self.options.post:
            return output
        try:
            return snapshot(self.options.post(snapshot(output)))
        except Exception as error:
            add_note(error, f"perfguard: post= raised this on the output of the {self.sides[side].name.label}")
            raise

    def post(self, outputs: tuple[Any, Any]) -> tuple[Any, Any]:
        return self.posted(0, *outputs), self.posted(1, outputs[1], outputs[0])

    def diff(self, compared: tuple[Any, Any], explain: bool = False) -> Diff:
        return judge(*compared, self.tolerances, explain)


class Objection(NamedTuple):
    """How the user's own comparison rejected the outputs: by raising, or else by its answer."""

    error: Exception | None = None
    answer: object = None


def _is_count(answer: Any) -> bool:
    return np.size(answer) == 1 and np.asarray(answer).dtype.kind in "iu"


def _gives_zero_for_equal(check: Callable[[Any, Any], Any], reference: Any) -> bool:
    try:
        answer = snapshot(check(snapshot(reference), snapshot(reference)))
    except Exception:  # it may expect another form from the candidate
        logger.debug("check= does not take the reference's output twice", exc_info=True)
        return False
    return _is_count(answer) and not answer


def _without_gradients(value: Any) -> Any:
    return value.output if isinstance(value, Differentiated) else value


def custom_objection(check: Callable[[Any, Any], Any], compared: tuple[Any, Any]) -> Objection | None:
    compared = _without_gradients(compared[0]), _without_gradients(compared[1])
    outputs = snapshot(compared)
    try:
        answer = check(*outputs)
    except PerfguardError:
        raise
    except Exception as error:
        if isinstance(error, TypeError) and error.__traceback__ and not error.__traceback__.tb_next:
            raise PerfguardError(f"check= must take the reference's output and the candidate's: {error}") from None
        logger.debug("check= rejected the outputs", exc_info=True)
        return Objection(error=error)
    if answer is None:
        return None
    answer = snapshot(answer)
    # A distance or a complaint is true just when the outputs differ.
    if (
        isinstance(answer, list | tuple | dict)
        or np.size(answer) != 1
        or (answer and np.asarray(answer).dtype.kind in "fcU")
    ):
        raise PerfguardError(f"check= returned {brief(answer)}, which is not one answer. Return one bool, or raise.")
    if answer and _is_count(answer) and _gives_zero_for_equal(check, compared[0]):
        raise PerfguardError(
            f"check= returned {brief(answer)}, and 0 for the reference against itself, so it counts differences and "
            "would pass just when there are some. Return one bool, as in (a != b).sum() == 0."
        )
    return None if answer else Objection(answer=answer)
