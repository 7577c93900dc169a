"""A short profile of one side, taken apart from timing."""

import cProfile
import gc
import os
import sys
import time
from collections import defaultdict
from collections.abc import Sequence
from types import CodeType
from typing import Any, NamedTuple

from ..arrays.cases import Case
from ..timing.quiet import undisturbed
from .side import Side

__tracebackhide__ = True

_MOST_RUNS = 1000
BUILT_IN = "~"  # in place of a file
FunctionKey = tuple[str, int, str]  # file, line and name


class Profile(NamedTuple):
    stats: dict[FunctionKey, Any]  # as pstats stores them
    runs: int

    def mentions(self, *packages: str) -> bool:
        """Whether code from a package such as ``torch._dynamo`` ran."""
        paths = (getattr(sys.modules.get(package), "__path__", ()) for package in packages)
        folders = tuple(folder + os.sep for path in paths for folder in path)
        return any(file.startswith(folders) for file, _, _ in self.stats)

    def calls_compiled_code_of(self, package: str) -> bool:
        """cProfile names a method's class, as in ``<method 'to' of 'torch._C.TensorBase' objects>``."""
        return any(file == BUILT_IN and f"{package}." in name for file, _, name in self.stats)


def _key(code: CodeType | str) -> FunctionKey:
    return (BUILT_IN, 0, code) if isinstance(code, str) else (code.co_filename, code.co_firstlineno, code.co_name)


def _added(figures: Sequence[float], more: Sequence[float]) -> tuple[float, ...]:
    return tuple(one + other for one, other in zip(figures, more, strict=True))


def _stats_of(profiler: cProfile.Profile) -> dict[FunctionKey, Any]:
    """Generated functions may share a file, a line and a name. We add them up, where cProfile keeps the last."""
    nothing = (0, 0, 0, 0)
    totals: dict[FunctionKey, tuple[float, ...]] = {}
    callers = defaultdict[FunctionKey, dict[FunctionKey, tuple[float, ...]]](dict)
    for entry in profiler.getstats():
        key = _key(entry.code)
        figures = entry.callcount - entry.reccallcount, entry.callcount, entry.inlinetime, entry.totaltime
        totals[key] = _added(totals.get(key, nothing), figures)
        for call in entry.calls or ():
            figures = call.callcount, call.callcount - call.reccallcount, call.inlinetime, call.totaltime
            of_callee = callers[_key(call.code)]
            of_callee[key] = _added(of_callee.get(key, nothing), figures)
    return {key: (*figures, callers[key]) for key, figures in totals.items()}


def take_profile(side: Side, case: Case, seconds: float = 0) -> Profile:
    profiler, runs, deadline = cProfile.Profile(), 0, time.perf_counter() + seconds
    while not runs or (time.perf_counter() < deadline and runs < _MOST_RUNS):
        with side.ready(case) as run:
            undisturbed(lambda: profiler.runcall(run))
        runs += 1
    # jax has a callback that runs at each garbage collection, whichever code sets that off.
    callbacks = {_key(each.__code__) for each in gc.callbacks if hasattr(each, "__code__")}
    return Profile({key: each for key, each in _stats_of(profiler).items() if key not in callbacks}, runs)
