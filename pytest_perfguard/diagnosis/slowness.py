"""After a speed failure, find where the sides spend their time: by function, and by operator."""

import marshal
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..arrays.cases import Case
from ..arrays.libraries import imported_libraries
from ..backends import dynamo
from ..backends.runners import OperatorSeconds
from ..findings import Attachment, Finding, SideName
from ..log import logger
from ..own_code import is_our_file
from ..running.profiling import BUILT_IN, Profile, take_profile
from ..running.runtime import Deadline
from ..running.side import Side

_SECONDS = 0.2  # A profile of this length holds enough calls to tell shares of a few percent.
_MOST_SPOTS, _LEAST_SHARE = 4, 0.02  # Smaller spots would only lengthen the message.
_MOST_RUNS, _MOST_CALLS = 5, 1000  # Each run, and each call of a loop, leaves the profiler some events to read.


class HotSpot(NamedTuple):
    share: float  # of the time, without what it calls
    calls: float  # for one call of the side
    function: str
    file: str | None
    line: int


@dataclass(frozen=True)
class HotSpots(Finding):
    spots: tuple[HotSpot, ...]
    profile: bytes  # in pstats' format

    @property
    def attachment(self) -> Attachment:
        return Attachment("the profile", "profile.prof", self.profile)


@dataclass(frozen=True)
class CompilerTrouble(Finding):
    """What torch.compile met in the functions that the side runs."""

    breaks: tuple[dynamo.GraphBreak, ...]
    recompilations: tuple[dynamo.Compilation, ...]


def _compiler_trouble(profile: Profile) -> list[Finding]:
    if not profile.mentions("torch._dynamo"):
        return []
    breaks, again = dynamo.graph_breaks_in(profile.stats), dynamo.recompilations_of(profile.stats)
    return [CompilerTrouble(tuple(breaks), tuple(again))] if breaks or again else []


def _hottest(profile: Profile) -> tuple[HotSpot, ...]:
    total = sum(own_seconds for _, _, own_seconds, _, _ in profile.stats.values()) or 1
    spots = []
    for (file, line, name), (_, calls, own_seconds, _, callers) in profile.stats.items():
        is_built_in = file == BUILT_IN
        is_users = ("_lsprof" not in name and bool(callers)) if is_built_in else not is_our_file(file)
        is_a_wait = "synchronize" in name and (is_built_in or not is_users)
        if (is_users or is_a_wait) and own_seconds >= _LEAST_SHARE * total:
            shown = ("a wait for the device", None) if is_a_wait else (name, None if is_built_in else file)
            spots.append(HotSpot(own_seconds / total, calls / profile.runs, *shown, line))
    return tuple(sorted(spots, key=lambda spot: -spot.share)[:_MOST_SPOTS])


def _hot_spots(side: Side, case: Case, seconds_per_call: float, deadline: Deadline) -> list[Finding]:
    if not deadline.allows(seconds_per_call):
        return []
    try:
        profile = take_profile(side, case, min(_SECONDS, deadline.seconds))
        return [*_compiler_trouble(profile), HotSpots(_hottest(profile), marshal.dumps(profile.stats))]
    except Exception:
        logger.warning("the %s could not be profiled", side.name.label, exc_info=True)
        return []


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


def _operator_times(sides: Sequence[Side], case: Case, seconds: Sequence[float], deadline: Deadline) -> list[Finding]:
    """cProfile sees nothing inside a runtime, so this asks each library's own profiler."""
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


def why_slow(sides: Sequence[Side], case: Case, seconds: Sequence[float], deadline: Deadline) -> Iterator[Finding]:
    """The last side is the slow one, and ``seconds`` is the time of one run of each."""
    yield from _hot_spots(sides[-1], case, seconds[-1], deadline)
    yield from _operator_times(sides, case, seconds, deadline)
