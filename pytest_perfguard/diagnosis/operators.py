"""After a speed failure, find each side's time by operator. cProfile sees nothing inside a runtime."""

import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..arrays.cases import Case
from ..arrays.libraries import imported_libraries
from ..backends.runners import OperatorSeconds
from ..findings import Finding, SideName
from ..log import logger
from ..running.runtime import Deadline
from ..running.side import Side

_SECONDS, _MOST_RUNS = 0.2, 5
_MOST_CALLS = 1000  # of a loop; each leaves the profiler some events to read


class OperatorTime(NamedTuple):
    """For one run of a side."""

    name: str
    seconds: float
    calls: float


@dataclass(frozen=True)
class OperatorTimes(Finding):
    sides: tuple[SideName, ...]
    operators: tuple[tuple[OperatorTime, ...], ...]  # for each side, the slowest first


def _in_libraries(side: Side, case: Case) -> OperatorSeconds:
    found: OperatorSeconds = {}
    for profiler in filter(None, (library.operator_profiler() for library in imported_libraries())):
        with side.ready(case) as run:
            found.update(profiler(run))
    return found


def _operators_of(side: Side, case: Case, seconds: float) -> tuple[OperatorTime, ...]:
    calls, runs = side.calls_for(case), max(1, min(_MOST_RUNS, int(_SECONDS / max(seconds, 1e-9))))
    if (in_runtime := side.runner.operator_seconds(side.setup, calls[0], runs)) is not None:
        profiles, factor = [in_runtime], len(calls) / runs
    else:
        profiles, factor = [_in_libraries(side, case) for _ in range(runs * (len(calls) <= _MOST_CALLS))], 1 / runs
    times, counts = dict[str, float](), Counter[str]()
    for name, (spent, number) in (item for profile in profiles for item in profile.items()):
        times[name] = times.get(name, 0.0) + spent
        counts[name] += number
    found = (OperatorTime(name, times[name] * factor, counts[name] * factor) for name in times)
    return tuple(sorted(found, key=lambda each: -each.seconds))


def find_operator_times(
    sides: Sequence[Side], case: Case, seconds: Sequence[float], deadline: Deadline
) -> list[Finding]:
    """``seconds`` is the time of one run of each side."""
    found = {}
    for side, each in reversed(list(zip(sides, seconds, strict=True))):  # the slow one first
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                if deadline.allows(2 * each) and (operators := _operators_of(side, case, each)):
                    found[side.name] = operators
        except Exception:
            logger.warning("the operators of the %s could not be profiled", side.name.label, exc_info=True)
    return [OperatorTimes(tuple(reversed(found)), tuple(reversed(found.values())))] if found else []
