"""``diff``: compare two values, and say how they differ."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..typed_options import ToleranceOptions

if TYPE_CHECKING:
    from typing_extensions import Unpack

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from ..errors import NoValuesError, PerfguardError
from ..options import checked_value, refuse_both_ways
from ..results import Diff, OutputDiff
from ..wording import suggest
from .advice import Need, advice_for
from .leaves import compare_values
from .numeric import Compared
from .rows import in_rows, reordering, row_text, unmatched_row, without_arrays
from .tolerance import GivenTolerances, is_float

__tracebackhide__ = True

_OUTPUTS_WITH_HINTS = 3
_DIFF_OPTIONS = tuple(ToleranceOptions.__annotations__)


def _with_advice(outputs: list[OutputDiff], needs: Mapping[int, Need], given: GivenTolerances) -> None:
    """``needs`` goes by position, and holds those that share their tolerances."""
    if failing := [position for position in needs if outputs[position].outside and not outputs[position].ok]:
        advice = advice_for(list(needs.values()), by_cosine=given.min_cosine is not None)
        for position in failing:
            outputs[position] = replace(outputs[position], would_pass=advice)


def refuse_if_blind(outputs: Sequence[OutputDiff]) -> None:
    if all(output.ok and not output.informative for output in outputs):
        raise (NoValuesError if any(output.shape for output in outputs) else PerfguardError)(
            "there is nothing to compare: both sides are None, empty, masked or NaN throughout. "
            "Return the result from both callables; to time them alone, pass check=False."
        )


def diff_of(comparisons: Iterable[Compared], explain: bool) -> Diff:
    outputs: list[OutputDiff] = []
    pending: list[Compared] = []
    needs: dict[GivenTolerances, dict[int, Need]] = {}
    by_table: dict[str, list[Compared]] = {}
    has_floats = False
    for compared in comparisons:
        if compared.need:
            shared = compared.given._replace(per_output=(), atol_is_for=0.0, least_atol=0.0)
            needs.setdefault(shared, {})[len(outputs)] = compared.need
        output, changed, table = in_rows(compared), compared.pair.changed, compared.pair.table
        if table:
            by_table.setdefault(table.path, []).append(without_arrays(compared))
        if explain and not output.ok and len(pending) < _OUTPUTS_WITH_HINTS:
            pending.append(compared)
            if table and output.worst_row is not None:
                output = replace(output, row=row_text(table, output.worst_row))
            elif table and output.problem:
                output = replace(output, row=unmatched_row(table))
        outputs.append(replace(output, changed_by=changed.by) if changed else output)
        has_floats |= bool(compared.numeric and is_float(compared.numeric[0].dtype))
        del compared  # The next column's copies would otherwise be made beside this one's.
    refuse_if_blind(outputs)
    failing = [leaves for leaves in by_table.values() if not all(leaf.output.ok for leaf in leaves)] if explain else []
    orders = {cause: leaves for leaves in failing[:_OUTPUTS_WITH_HINTS] if (cause := reordering(leaves))}
    if reordered := {leaf.output.path for leaves in orders.values() for leaf in leaves}:
        pending = [each for each in pending if each.output.path not in reordered]
        outputs = [replace(each, row="", tolerance="") if each.path in reordered else each for each in outputs]
    for given, sharing in needs.items():
        _with_advice(outputs, sharing, given)
    if not has_floats:  # then rtol was meant for the integers
        outputs = [replace(output, note="") if output.note else output for output in outputs]
    hints = [f"{each.output.path}: {hint}" if len(outputs) > 1 else hint for each in pending for hint in each.hints()]
    largest = max((output.max_abs for output in outputs if output.max_abs is not None), default=None)
    if any(output.problem for output in outputs):
        largest = None  # part of the output was not compared, so there is no true maximum
    return Diff(all(output.ok for output in outputs), largest, tuple(outputs), tuple(hints), tuple(orders))


def diff_values(reference: Any, candidate: Any, given: GivenTolerances, explain: bool = True) -> Diff:
    return diff_of(compare_values(reference, candidate, given), explain)


def diff(reference: Any, candidate: Any, **tolerances: Unpack[ToleranceOptions]) -> Diff:
    """Compare two values: arrays of any library, scalars, or containers of them.

    Args:
        reference: The value that counts as right. Its dtype and scale set the default tolerances.
        candidate: The value to judge.
        **tolerances: ``rtol``, ``atol`` and ``min_close_share``, or in their place any of ``min_cosine``,
            ``min_top1`` and ``min_snr``. ``per_output`` gives single outputs their own.

    Returns:
        A ``Diff``, which is true if they agree, and prints as the report.

    Example:
        >>> from pytest_perfguard import diff
        >>> diff({"y": [1.0, 2.0]}, {"y": [1.0, 2.5]}, atol=0.1)
        Diff(ok=False, max_abs=0.5)
    """
    for name in tolerances:
        if name not in _DIFF_OPTIONS:
            raise PerfguardError(f"diff() has no option {name!r}. {suggest(name, _DIFF_OPTIONS)}")
    given = GivenTolerances(**{name: checked_value(name, value, "in diff()") for name, value in tolerances.items()})
    refuse_both_ways(given._asdict(), "in diff()")
    if any(own.get("max_error_ratio") for _, own in given.per_output):
        raise PerfguardError("max_error_ratio needs a reference that can run again in float64. Use it in compare().")
    return diff_values(reference, candidate, given)
