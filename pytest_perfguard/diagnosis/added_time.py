"""After a regression, find what takes the added time, from profiles of both revisions."""

import ast
import linecache
import marshal
import math
import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

from ..findings import Attachment, Finding
from ..log import logger
from ..own_code import is_our_file
from ..running.profiling import BUILT_IN, FunctionKey, Profile

_SLICE = 0.015  # The sides take turns of this many seconds, since the machine's pace changes.
_SLICES, _SLICES_OF_SLOW_CALLS = 5, 2
_SLOW_CALL, _SLOWEST_CALL = 0.1, 5.0  # From these seconds on, a call gets fewer slices, and then none.
_DEEPEST_CALLBACK = 20  # This many library frames may lie between two of the project's.
_MOST_NAMED, _LEAST_SHARE = 3, 0.1  # A function is named only if it takes this share of the added time.
_MOST_OF_IT = 0.5  # Whatever takes this share of the added time explains it.

Key = TypeVar("Key", bound=Hashable)
Slice = TypeVar("Slice")
Locator = Callable[[str], str | None]  # It gives a file's path in the project, or None for a library's file.


class SlowerFunction(NamedTuple):
    function: str
    file: str | None  # This file of the project defines the function, or calls it if it is a library's.
    line: int
    calls: tuple[float, float]  # One call of the side calls it this often, before and after.
    added_seconds: float


class Holder(NamedTuple):
    """Something larger than a function that holds most of the added time."""

    kind: Literal["file", "caller", "compiled"]
    name: str
    added_seconds: float


@dataclass(frozen=True)
class Changes(Finding):
    changes: tuple[SlowerFunction, ...]
    holders: tuple[Holder, ...]  # These are given if the functions explain less than half.
    added_seconds: float


@dataclass(frozen=True)
class SavedProfile(Finding):
    path: str
    profile: bytes  # This is in pstats' format.

    @property
    def attachment(self) -> Attachment:
        return Attachment("a profile", self.path, self.profile)


class _Place(NamedTuple):
    """A place has no line, so that it is the same in both revisions."""

    file: str | None
    function: str
    callee: str | None  # This is a library's function that ``function`` calls.


class _Cost(NamedTuple):
    """The figures are for one call of the side."""

    place: _Place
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
    """Return the share of each library function's time that is the project's code again, as in sum(generator)."""
    shares: dict[FunctionKey, float] = {}
    for _ in range(_DEEPEST_CALLBACK):
        seconds = defaultdict[FunctionKey, float](float)
        for callee, share in {**shares, **dict.fromkeys(own, 1.0)}.items():
            for caller, (*_, cumulative) in profile.stats[callee][4].items():
                if caller not in own and caller != callee and caller in profile.stats:
                    seconds[caller] += share * cumulative
        shares = {key: min(each / max(profile.stats[key][3], 1e-12), 1) for key, each in seconds.items()}
    return shares


def _costs(profile: Profile, locate: Locator) -> Iterator[_Cost]:
    """A function of the project counts without what it calls, and a library's with all but the project's code."""

    def in_project(file: str) -> str | None:
        if file == BUILT_IN or is_our_file(file):
            return None
        is_generated = file.startswith("<") and not file.startswith("<frozen")
        return file if is_generated else locate(file)

    paths = {key: path for key in profile.stats if (path := in_project(key[0]))}
    calling_back = _shares_calling_back(profile, paths)
    for key, (_, calls, own, _, callers) in profile.stats.items():
        if key in paths:
            yield _Cost(_Place(paths[key], key[2], None), calls / profile.runs, own / profile.runs, key)
        elif not is_our_file(key[0]):
            for caller, (calls_from, _, _, seconds) in callers.items():
                if caller in paths:
                    place, share = _Place(paths[caller], caller[2], _library_name(key)), 1 - calling_back.get(key, 0)
                    yield _Cost(place, calls_from / profile.runs, share * seconds / profile.runs, caller)


def _line_of_call(caller: FunctionKey, callee: str) -> int:
    """Find the call's line if the caller has just one such call. A profile knows only where the caller begins."""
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


def _gains(
    slices: Sequence[Sequence[Slice]], seconds_of: Callable[[Slice], Iterable[tuple[Key, float]]]
) -> dict[Key, list[float]]:
    """Return, for each key and each pair of slices, how many more seconds the new code spends on it."""
    gains = defaultdict[Key, list[float]](lambda: [0.0] * len(slices))
    for at, pair in enumerate(slices):
        for sign, each in zip((-1, 1), pair, strict=True):
            for key, seconds in seconds_of(each):
                gains[key][at] += sign * seconds
    return gains


def _medians(gains: Mapping[Key, Sequence[float]]) -> dict[Key, float]:
    return {key: statistics.median(each) for key, each in gains.items()}


def _slower_functions(costs: Sequence[Sequence[list[_Cost]]], added_seconds: float) -> Iterator[SlowerFunction]:
    gains = _gains(costs, lambda each: ((cost.place, cost.seconds) for cost in each))
    typical = _medians(gains)
    if sum(typical.values()) <= 0:
        return
    # Profiling slows calls down, so each gain is given as its share of the time that was added without profiling.
    total = sum(gain for gain in typical.values() if gain > 0)
    for place in sorted(typical, key=lambda place: -typical[place])[:_MOST_NAMED]:
        is_steady = sum(gain <= 0 for gain in gains[place]) <= len(costs) // _SLICES
        if is_steady and typical[place] >= _LEAST_SHARE * total:
            old, new = ([[cost for cost in pair[side] if cost.place == place] for pair in costs] for side in (0, 1))
            source = max(next(filter(None, new)), key=lambda cost: cost.seconds).source
            line = _line_of_call(source, place.callee) if place.callee else source[1]
            before, after = (sum(cost.calls for each in side for cost in each) / len(costs) for side in (old, new))
            seconds = typical[place] / total * added_seconds
            yield SlowerFunction(place.callee or place.function, place.file, line, (before, after), seconds)


def _holders(
    profiles: Sequence[Sequence[Profile]], costs: Sequence[Sequence[list[_Cost]]], locate: Locator, added_seconds: float
) -> Iterator[Holder]:
    def by_being_compiled(profile: Profile) -> Iterator[tuple[bool, float]]:
        for (file, _, _), (_, _, own, _, _) in profile.stats.items():
            if not is_our_file(file):
                yield file == BUILT_IN, own / profile.runs

    def by_caller(profile: Profile) -> Iterator[tuple[tuple[str, str], float]]:
        for (file, _, name), (*_, cumulative, _) in profile.stats.items():
            if file != BUILT_IN and not is_our_file(file) and (path := locate(file)):
                yield (path, name), cumulative / profile.runs

    def holding_most(gains: Mapping[Key, float], sizes: Mapping[Key, float]) -> Key | None:
        return min((key for key in gains if gains[key] >= _MOST_OF_IT * total), key=sizes.__getitem__, default=None)

    compiled = _medians(_gains(profiles, by_being_compiled))
    if (total := sum(compiled.values())) <= 0:
        return
    files = _medians(_gains(costs, lambda each: ((str(cost.place.file), cost.seconds) for cost in each)))
    callers = _medians(_gains(profiles, by_caller))
    if file := holding_most(files, files):
        yield Holder("file", file, min(files[file] / total, 1) * added_seconds)
    # Of the callers that hold most of the added time, the innermost takes the least time in all.
    if caller := holding_most(callers, defaultdict(lambda: math.inf, by_caller(profiles[-1][1]))):
        line = next(key[1] for key in profiles[-1][1].stats if (locate(key[0]), key[2]) == caller)
        yield Holder("caller", f"{caller[1]} ({caller[0]}:{line})", min(callers[caller] / total, 1) * added_seconds)
    if holding_most(compiled, compiled):
        yield Holder("compiled", "", min(compiled[True] / total, 1) * added_seconds)


def find_changes(
    profilers: tuple[Callable[[float], Profile], Callable[[float], Profile]],
    seconds: tuple[float, float],
    locate: Locator,
) -> list[Finding]:
    """In both tuples, the old code comes first."""
    if seconds[1] > _SLOWEST_CALL:
        return []
    try:
        number = _SLICES if seconds[1] < _SLOW_CALL else _SLICES_OF_SLOW_CALLS
        profiles = [[profile(_SLICE) for profile in profilers] for _ in range(number)]
        costs = [[list(_costs(profile, locate)) for profile in pair] for pair in profiles]
        added = seconds[1] - seconds[0]
        old, current = (marshal.dumps(profile.stats) for profile in profiles[-1])
        single = tuple(_slower_functions(costs, added))
        is_explained = sum(change.added_seconds for change in single) >= _MOST_OF_IT * added
        changes = Changes(single, () if is_explained else tuple(_holders(profiles, costs, locate, added)), added)
        return [changes, SavedProfile("profile-old.prof", old), SavedProfile("profile.prof", current)]
    except Exception:
        logger.warning("the two revisions could not be profiled", exc_info=True)
        return []
