"""A short profile of one side, taken apart from timing."""

import contextlib
import cProfile
import marshal
import os
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

from ..results import labelled
from ..timing.quiet import undisturbed
from .case import Inputs, Outcome
from .side import Side

_SECONDS = 0.2
_SLOWEST_CALL = 5.0
_MOST_RUNS = 1000
_SHOWN = 4
_OURS = (str(Path(__file__).parents[1]), "<perfguard")
Function = tuple[str, int, str]  # file, line and name


class Profile(NamedTuple):
    stats: dict[Function, Any]  # as pstats stores them
    runs: int

    def mentions(self, *packages: str) -> bool:
        """Whether code from a package such as ``torch._dynamo`` ran."""
        paths = (getattr(sys.modules.get(package), "__path__", ()) for package in packages)
        folders = tuple(folder + os.sep for path in paths for folder in path)
        return any(file.startswith(folders) for file, _, _ in self.stats)


def take_profile(side: Side, inputs: Inputs, seconds: float = 0) -> Profile:
    __tracebackhide__ = True
    profiler, runs, deadline = cProfile.Profile(), 0, time.perf_counter() + seconds
    while not runs or (time.perf_counter() < deadline and runs < _MOST_RUNS):
        with side.ready(inputs) as run:
            undisturbed(lambda: profiler.runcall(run))
        runs += 1
    profiler.create_stats()
    return Profile(profiler.stats, runs)


def _is_users(function: Function, callers: dict[Function, Any]) -> bool:
    if function[0] != "~":
        return not function[0].startswith(_OURS)
    return "_lsprof" not in function[2] and bool(callers)  # built in


def hottest(profile: Profile) -> list[str]:
    found = [(stat[2], stat[1], function) for function, stat in profile.stats.items() if _is_users(function, stat[4])]
    total, lines = sum(stat[2] for stat in profile.stats.values()) or 1, []
    for seconds, calls, (file, line, name) in sorted(found, reverse=True)[:_SHOWN]:
        each = calls / profile.runs
        how_often = "once" if each == 1 else f"{each:,.0f} times" if each >= 2 else f"{each:.2g} times"
        place = "" if file == "~" else f" ({Path(file).name}:{line})"
        if seconds >= 0.02 * total:
            lines.append(f"{seconds / total:4.0%} in {name}{place}, called {how_often}")
    return lines


def explain_slowness(side: Side, inputs: Inputs, seconds_per_call: float, outcome: Outcome) -> None:
    """Add the hottest functions to a speed failure. Trouble with that never replaces the failure."""
    if seconds_per_call > _SLOWEST_CALL:
        return
    with contextlib.suppress(Exception):
        profile = take_profile(side, inputs, _SECONDS)
        outcome.profile = marshal.dumps(profile.stats)
        for index, line in enumerate(hottest(profile)):
            outcome.message += "\n  " + labelled("" if index else "profile", line)
