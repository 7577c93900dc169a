"""Ask the function that the user gave as ``check``, and refuse an answer that could pass by mistake."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..arrays.changes import only_returned
from ..arrays.copies import snapshot
from ..errors import PerfguardError
from ..log import logger
from ..wording import brief

__tracebackhide__ = True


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


def objection_of(check: Callable[[Any, Any], Any], compared: tuple[Any, Any]) -> Objection | None:
    compared = only_returned(compared[0]), only_returned(compared[1])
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
