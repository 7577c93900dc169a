"""``diff``: compare two values, and say how they differ."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..typed_options import ToleranceOptions

if TYPE_CHECKING:
    from typing_extensions import Unpack

from dataclasses import replace
from typing import Any

from ..errors import NestingError, PerfguardError
from ..options import TOLERANCES, checked_value, refuse_both_ways
from ..results import Diff, OutputDiff
from ..wording import suggest
from .advice import Need, advice_for
from .leaves import Compared, compare_values
from .tolerance import GivenTolerances

_OUTPUTS_WITH_HINTS = 3


def judge(reference: Any, candidate: Any, given: GivenTolerances, explain: bool = True) -> Diff:
    outputs: list[OutputDiff] = []
    pending: list[Compared] = []
    needs: dict[int, Need] = {}  # by position among the outputs
    try:
        for compared in compare_values(reference, candidate, given):
            if compared.need:
                needs[len(outputs)] = compared.need
            outputs.append(compared.output)
            if explain and not compared.output.ok and len(pending) < _OUTPUTS_WITH_HINTS:
                pending.append(compared)
    except RecursionError:  # through object arrays, which the depth count does not follow
        raise NestingError("the value contains itself. Return only the arrays that matter.") from None
    ok = all(output.ok for output in outputs)
    if ok and not any(output.informative for output in outputs):
        raise PerfguardError(
            "there is nothing to compare: both sides are None, empty, masked or NaN throughout. "
            "Return the result from both callables; to time them alone, pass check=False."
        )
    if outside := [position for position in needs if outputs[position].outside]:
        advice = advice_for(list(needs.values()), by_cosine=given.min_cosine is not None)
        for position in outside:
            outputs[position] = replace(outputs[position], would_pass=advice)
    hints = [f"{each.output.path}: {hint}" if len(outputs) > 1 else hint for each in pending for hint in each.hints()]
    largest = max((output.max_abs for output in outputs if output.max_abs is not None), default=None)
    if any(output.problem for output in outputs):
        largest = None  # part of the output was not compared, so there is no true maximum
    return Diff(ok, largest, tuple(outputs), tuple(hints))


def diff(reference: Any, candidate: Any, **tolerances: Unpack[ToleranceOptions]) -> Diff:
    """Compare two values: arrays of any library, scalars, or containers of them.

    Args:
        reference: The value that counts as right. Its dtype and scale set the default tolerances.
        candidate: The value to judge.
        **tolerances: ``rtol`` and ``atol``, or ``min_cosine`` in their place.

    Returns:
        A ``Diff``, which is true if they agree, and prints as the report.

    Example:
        >>> from pytest_perfguard import diff
        >>> diff({"y": [1.0, 2.0]}, {"y": [1.0, 2.5]}, atol=0.1)
        Diff(ok=False, max_abs=0.5)
    """
    __tracebackhide__ = True
    for name in tolerances:
        if name not in TOLERANCES:
            raise PerfguardError(f"diff() has no option {name!r}. {suggest(name, TOLERANCES)}")
    given = GivenTolerances(**{name: checked_value(name, value, "in diff()") for name, value in tolerances.items()})
    refuse_both_ways(given._asdict(), "in diff()")
    return judge(reference, candidate, given)
