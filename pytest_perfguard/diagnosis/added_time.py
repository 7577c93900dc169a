"""After a regression, find what takes the added time, from profiles of both revisions."""

import ast
import linecache
import marshal
import math
import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

from ..findings import Attachment, Finding
from ..log import logger
from ..own_code import is_our_file
from ..running.profiling import BUILT_IN, FunctionKey, Profile

_SLICE = 0.015  # the sides take turns, since the machine's pace changes
_SLICES, _SLICES_OF_SLOW_CALLS = 5, 2
_SLOW_CALL, _SLOWEST_CALL = 0.1, 5.0
_DEEPEST_CALLBACK = 20  # library frames between two of the project's
_MOST_CHANGES, _LEAST_SHARE, _MOST_OF_IT = 3, 0.1, 0.5

Key = TypeVar("Key", bound=Hashable)
Locator = Callable[[str], str | None]  # gives a file's path in the project, or None for a library's


class Change(NamedTuple):
    function: str
    file: str | None  # in the project: where it is defined or, for a library's function, called
    line: int
    calls: tuple[float, float]  # for one call of the side, before and after
    added_seconds: float


class Holder(NamedTuple):
    """Something larger than a function that holds most of the added time."""

    kind: Literal["file", "caller", "compiled"]
    name: str
    added_seconds: float


@dataclass(frozen=True)
class Changes(Finding):
    changes: tuple[Change, ...]
    holders: tuple[Holder, ...]  # if the changes explain less than half
    added_seconds: float


@dataclass(frozen=True)
class SavedProfile(Finding):
    path: str
    profile: bytes  # in pstats' format

    @property
    def attachment(self) -> Attachment:
        return Attachment("a profile", self.path, self.profile)


class _Place(NamedTuple):
    """The same in both revisions, so it has no line."""

    file: str | None
    function: str
    callee: str | None  # a library's function that it calls


class _Cost(NamedTuple):
    calls: float
    seconds: float
    source: FunctionKey


def _library_name(key: FunctionKey) -> str:
    file, _, name = key
    if file == BUILT_IN:
        if method := re.fullmatch(r"<method '(.+)' of '(.+)' objects>", name):
            return f"{method[2]}.{method[1]}"
        return re.sub(r"<built-in method (?:builtins\.)?(.+)>", r"\1", name)
    path = Path(file)
    return f"{path.parent.name if path.stem == '__init__' else path.stem}.{name}"


def _shares_calling_back(profile: Profile, own: Collection[FunctionKey]) -> dict[FunctionKey, float]:
    """For each library function, the share of its time that is the project's code again, as in sum(generator)."""
    shares: dict[FunctionKey, float] = {}
    for _ in range(_DEEPEST_CALLBACK):
        seconds = defaultdict[FunctionKey, float](float)
        for callee, share in {**shares, **dict.fromkeys(own, 1.0)}.items():
            for caller, (*_, cumulative) in profile.stats[callee][4].items():
                if caller not in own and caller != callee and caller in profile.stats:
                    seconds[caller] += share * cumulative
        shares = {key: min(each / max(profile.stats[key][3], 1e-12), 1) for key, each in seconds.items()}
    return shares


def _costs(profile: Profile, locate: Locator) -> Iterator[tuple[_Place, _Cost]]:
    """A function of the project counts without what it calls, and a library's with all but the project's code."""

    def in_project(file: str) -> str | None:
        if file == BUILT_IN or is_our_file(file):
            return None
        return file if file.startswith("<") and not file.startswith("<frozen") else locate(file)  # generated code

    paths = {key: path for key in profile.stats if (path := in_project(key[0]))}
    calling_back = _shares_calling_back(profile, paths)
    for key, (_, calls, own, _, callers) in profile.stats.items():
        if key in paths:
            yield _Place(paths[key], key[2], None), _Cost(calls, own, key)
        elif not is_our_file(key[0]):
            for caller, (calls_from, _, _, seconds) in callers.items():
                if caller in paths:
                    cost = _Cost(calls_from, seconds * (1 - calling_back.get(key, 0)), caller)
                    yield _Place(paths[caller], caller[2], _library_name(key)), cost


def _by_place(profile: Profile, locate: Locator) -> dict[_Place, _Cost]:
    """For one call of the side."""
    found = defaultdict[_Place, list[_Cost]](list)
    for place, cost in _costs(profile, locate):
        found[place].append(cost)
    return {
        place: _Cost(
            sum(cost.calls for cost in costs) / profile.runs,
            sum(cost.seconds for cost in costs) / profile.runs,
            max(costs, key=lambda cost: cost.seconds).source,
        )
        for place, costs in found.items()
    }


def _line_of_call(caller: FunctionKey, callee: str) -> int:
    """A profile knows only where the caller begins, and that is the answer unless it has just one such call."""
    file, start, _ = caller
    lines = [
        call.lineno
        for function in ast.walk(ast.parse("".join(linecache.getlines(file))))
        if isinstance(function, ast.FunctionDef)
        and min([function.lineno, *(each.lineno for each in function.decorator_list)]) == start
        for call in ast.walk(function)
        if isinstance(call, ast.Call) and ast.unparse(call.func).split(".")[-1] == callee.split(".")[-1]
    ]
    return lines[0] if len(lines) == 1 else start


def _changes(slices: Sequence[Sequence[dict[_Place, _Cost]]], added_seconds: float) -> Iterator[Change]:
    def figures(place: _Place, side: int, field: str) -> list[float]:
        return [getattr(pair[side][place], field) if place in pair[side] else 0.0 for pair in slices]

    gains = {
        place: [new - old for old, new in zip(figures(place, 0, "seconds"), figures(place, 1, "seconds"), strict=True)]
        for place in {place for pair in slices for costs in pair for place in costs}
    }
    typical = {place: statistics.median(each) for place, each in gains.items()}
    # Profiling slows calls down, so the gains are scaled to what was timed without it.
    if sum(typical.values()) <= 0:
        return
    total = sum(gain for gain in typical.values() if gain > 0)  # So the shares add up, even if some place got faster.
    for place in sorted(typical, key=lambda place: -typical[place])[:_MOST_CHANGES]:
        is_steady = sum(gain <= 0 for gain in gains[place]) <= len(slices) // _SLICES
        if is_steady and typical[place] >= _LEAST_SHARE * total:
            source = next(pair[1][place].source for pair in slices if place in pair[1])
            line = _line_of_call(source, place.callee) if place.callee else source[1]
            calls = statistics.fmean(figures(place, 0, "calls")), statistics.fmean(figures(place, 1, "calls"))
            share = typical[place] / total
            yield Change(place.callee or place.function, place.file, line, calls, share * added_seconds)


def _gains(
    profiles: Sequence[Sequence[Profile]], seconds_of: Callable[[Profile], Iterator[tuple[Key, float]]]
) -> dict[Key, float]:
    """What a call of the side typically spends on each key, more than it did. Seconds of one key add up."""
    gains = [defaultdict[Key, float](float) for _ in profiles]
    for gain, pair in zip(gains, profiles, strict=True):
        for sign, profile in zip((-1, 1), pair, strict=True):
            for key, seconds in seconds_of(profile):
                gain[key] += sign * seconds / profile.runs
    return {key: statistics.median(gain.get(key, 0.0) for gain in gains) for key in set().union(*gains)}


def _holders(profiles: Sequence[Sequence[Profile]], locate: Locator, added_seconds: float) -> Iterator[Holder]:
    def everywhere(profile: Profile) -> Iterator[tuple[bool, float]]:
        return ((key[0] == BUILT_IN, each[2]) for key, each in profile.stats.items() if not is_our_file(key[0]))

    def by_file(profile: Profile) -> Iterator[tuple[str, float]]:
        return ((str(place.file), cost.seconds) for place, cost in _costs(profile, locate))

    def by_caller(profile: Profile) -> Iterator[tuple[tuple[str, str], float]]:
        for (file, _, name), (*_, cumulative, _) in profile.stats.items():
            if file != BUILT_IN and not is_our_file(file) and (path := locate(file)):
                yield (path, name), cumulative

    def holding_most(gains: Mapping[Key, float], sizes: Mapping[Key, float]) -> Key | None:
        return min((key for key in gains if gains[key] >= _MOST_OF_IT * total), key=sizes.__getitem__, default=None)

    by_being_compiled = _gains(profiles, everywhere)
    if (total := sum(by_being_compiled.values())) <= 0:
        return
    files, callers = _gains(profiles, by_file), _gains(profiles, by_caller)
    if file := holding_most(files, files):
        yield Holder("file", file, min(files[file] / total, 1) * added_seconds)
    # Of those that hold it, the innermost takes least in all.
    if caller := holding_most(callers, defaultdict(lambda: math.inf, by_caller(profiles[-1][1]))):
        line = next(key[1] for key in profiles[-1][1].stats if (locate(key[0]), key[2]) == caller)
        yield Holder("caller", f"{caller[1]} ({caller[0]}:{line})", min(callers[caller] / total, 1) * added_seconds)
    if holding_most(by_being_compiled, by_being_compiled):
        yield Holder("compiled", "", min(by_being_compiled[True] / total, 1) * added_seconds)


def find_changes(
    profilers: tuple[Callable[[float], Profile], Callable[[float], Profile]],
    seconds: tuple[float, float],
    locate: Locator,
) -> list[Finding]:
    """Both tuples hold the old code's first."""
    if seconds[1] > _SLOWEST_CALL:
        return []
    try:
        number = _SLICES if seconds[1] < _SLOW_CALL else _SLICES_OF_SLOW_CALLS
        profiles = [[profile(_SLICE) for profile in profilers] for _ in range(number)]
        slices = [[_by_place(profile, locate) for profile in pair] for pair in profiles]
        added = seconds[1] - seconds[0]
        old, current = (marshal.dumps(profile.stats) for profile in profiles[-1])
        single = tuple(_changes(slices, added))
        is_explained = sum(change.added_seconds for change in single) >= _MOST_OF_IT * added
        changes = Changes(single, () if is_explained else tuple(_holders(profiles, locate, added)), added)
        return [changes, SavedProfile("profile-old.prof", old), SavedProfile("profile.prof", current)]
    except Exception:
        logger.warning("the two revisions could not be profiled", exc_info=True)
        return []
