"""Run both sides once, and judge their outputs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays.copies import snapshot
from ..arrays.nested import Outputs, split, unwrap_single
from ..backends.onnx.zipmap import is_list_of_rows
from ..equivalence.api import judge
from ..equivalence.tolerance import GivenTolerances
from ..errors import PerfguardError, add_note
from ..options import Options
from ..results import Diff
from ..wording import brief
from .batching import Batch
from .case import Inputs
from .side import AnySide


def given_tolerances(options: Options) -> GivenTolerances:
    return GivenTolerances(options.rtol, options.atol, options.min_cosine)


def no_rows(_: Inputs) -> Batch:
    raise PerfguardError("these inputs are not taken apart by rows")


def _presented(output: Any, other: Any) -> Any:
    """A model's only output is a bare array, unless the other side has several: one ``post`` must fit both."""
    has_several = split(other) is not None and not (isinstance(other, Outputs) and len(other) == 1)
    return output if has_several and not is_list_of_rows(other) else unwrap_single(output)


@dataclass(frozen=True)
class Duel:
    """Two sides that should agree."""

    reference: AnySide
    candidate: AnySide
    options: Options
    batch: Callable[[Inputs], Batch]  # raises PerfguardError for inputs that have no rows
    # Gives the reference's output the form of the candidate's.
    reshape: Callable[[Any, Any], Any] = lambda reference, _: reference
    out_axis: int = 0

    @property
    def sides(self) -> tuple[AnySide, AnySide]:
        return self.reference, self.candidate

    def run(self, inputs: Inputs) -> tuple[Any, Any]:
        __tracebackhide__ = True
        reference, candidate = self.reference.output(inputs), self.candidate.output(inputs)
        return self.reshape(reference, candidate), candidate

    def post(self, outputs: tuple[Any, Any]) -> tuple[Any, Any]:
        __tracebackhide__ = True
        results = []
        for side, output, other in zip(self.sides, outputs, outputs[::-1], strict=True):
            output = _presented(output, other)
            if self.options.post:
                try:
                    output = snapshot(self.options.post(snapshot(output)))
                except Exception as error:
                    add_note(error, f"perfguard: post= raised this on the output of the {side.label}")
                    raise
            results.append(output)
        return results[0], results[1]

    def diff(self, compared: tuple[Any, Any], explain: bool = False) -> Diff:
        __tracebackhide__ = True
        return judge(*compared, given_tolerances(self.options), explain)


def custom_objection(check: Callable[[Any, Any], Any], compared: tuple[Any, Any]) -> str | None:
    """Why the user's own comparison rejects the outputs, if it does."""
    __tracebackhide__ = True
    outputs = snapshot(compared)
    try:
        answer = check(*outputs)
    except PerfguardError:
        raise
    except Exception as error:
        if isinstance(error, TypeError) and error.__traceback__ and not error.__traceback__.tb_next:
            raise PerfguardError(f"check= must take the reference's output and the candidate's: {error}") from None
        return f"check= raised {type(error).__name__}: {str(error).strip()}".removesuffix(": ")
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
    if isinstance(answer, Diff) and not answer:
        return f"check= returned a diff: {answer}"
    return None if answer else f"check= returned {answer}"
