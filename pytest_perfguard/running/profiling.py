"""A short profile of one side, taken apart from timing."""

import cProfile
import os
import sys
import time
from typing import Any, NamedTuple

from ..timing.quiet import undisturbed
from .inputs import Inputs
from .side import Side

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


def take_profile(side: Side, inputs: Inputs, seconds: float = 0) -> Profile:
    __tracebackhide__ = True
    profiler, runs, deadline = cProfile.Profile(), 0, time.perf_counter() + seconds
    while not runs or (time.perf_counter() < deadline and runs < _MOST_RUNS):
        with side.ready(inputs) as run:
            undisturbed(lambda: profiler.runcall(run))
        runs += 1
    profiler.create_stats()
    return Profile(profiler.stats, runs)
