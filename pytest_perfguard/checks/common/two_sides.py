"""The course of a comparison: outputs first, then memory, then speed."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ...diagnosis.hot_spots import find_hot_spots
from ...errors import PerfguardError
from ...findings import Finding, Limit, SideName, has_fault
from ...running.inputs import Inputs
from ...running.pair import SidePair
from ...running.runtime import Runtime
from ...running.side import Side
from .check import Case, Check, Conclusion, limit_named
from .concluding import conclude
from .memory import judge_memory
from .outputs import judge_outputs
from .speed import judge_speed, least_speedup

SAME_AND_FAST = (
    "runs two implementations on the same inputs. It requires the same answer from both and, where it sets a "
    "limit, a certain speed or use of memory."
)


@dataclass(frozen=True)
class ChangedOtherArguments(Finding):
    """Both sides work in place, but not on the same arguments."""

    sides: tuple[SideName, SideName]
    positions: tuple[tuple[int, ...], tuple[int, ...]]


def _findings(pair: SidePair[Side], limit: Limit | None, runtime: Runtime, inputs: Inputs) -> Iterator[Finding]:
    __tracebackhide__ = True
    options, (reference, candidate) = pair.options, pair.sides
    of_outputs = judge_outputs(pair, inputs, runtime)
    yield from of_outputs
    if reference.changed and candidate.changed and reference.changed != candidate.changed:
        yield ChangedOtherArguments(pair.names, (tuple(reference.changed), tuple(candidate.changed)))
    if has_fault(of_outputs) or not runtime.timing:
        return
    if memory_limit := limit_named("max_memory_ratio", options):
        peaks = judge_memory(reference, candidate, inputs, memory_limit)
        yield peaks
        if peaks.fault:
            return
    if limit or options.measure:
        speedup = judge_speed(pair.sides, inputs, limit, options, runtime)
        yield speedup
        if speedup.fault:
            yield from find_hot_spots(candidate, inputs, speedup.paired.timing.seconds[1])


def compare_sides(
    check: Check, case: Case, pair: SidePair[Side], speed_limits: Sequence[str], runtime: Runtime
) -> Conclusion:
    """Of several limits on speed, the strictest counts."""
    __tracebackhide__ = True
    options = case.options
    limit = max(filter(None, (limit_named(name, options) for name in speed_limits)), key=least_speedup, default=None)
    if options.check is False and not (limit or options.measure or options.max_memory_ratio):
        raise PerfguardError("with check=False and no limit, nothing is asserted. Set a limit, or measure=True.")
    return conclude(check, case, pair.sides, functools.partial(_findings, pair, limit, runtime))
