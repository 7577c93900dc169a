"""Wait for two sides' devices equally often. A device that gets many calls at once hides the time to start each."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from ..arrays.libraries import imported_libraries, library_of
from ..arrays.nested import SCALARS, leaves
from ..backends.runners import Call, Runner
from ..errors import NestingError

Ending = Literal["finished", "queued", "unknown"]  # the state of a call's work when it returns


class Devices(NamedTuple):
    waits: Sequence[Callable[[], object]] = ()  # one for each
    ending: Ending = "finished"


def _leaves_of(value: Any) -> list[Any]:
    try:
        return [leaf for leaf in leaves(value) if type(leaf) not in SCALARS and type(leaf) is not list]
    except NestingError:
        return [value]


def waits_for(runner: Runner, values: Sequence[Any] = ()) -> list[Callable[[], object]]:
    """For the devices that are in use, or that hold one of the values."""
    by_device = {}
    for library in imported_libraries():
        by_device.update(library.synchronizers([each for each in values if library_of(each) is library]))
    return list(filter(None, [runner.synchronizer(), *by_device.values()]))


def _ending_by(leaf: Any, runner: Runner) -> Ending:
    if library := library_of(leaf):
        return "finished" if library.is_on_host(leaf) else "queued"
    if isinstance(leaf, np.ndarray | np.generic):
        return "finished"
    return "queued" if runner.synchronizer() else "unknown"  # an added backend's arrays are its own


def devices_of(runner: Runner, call: Call, result: Any) -> Devices:
    """This goes through all values, so it must stay outside the clock."""
    if not waits_for(runner):
        return Devices()
    given, returned = _leaves_of((call.args, call.kwargs)), _leaves_of(result)
    # Without a result, it works in place or on what it holds.
    endings = {_ending_by(leaf, runner) for leaf in (given if result is None else returned)}
    if result is None and not given and not runner.runs_graph:
        endings.add("unknown")
    ending: Ending = "queued" if "queued" in endings else "unknown" if "unknown" in endings else "finished"
    return Devices(waits_for(runner, [*given, *returned]), ending)


class Waited(Protocol):
    def most_queued(self) -> float:
        """How many runs it can make before it has to wait: 1 if each call ends with its work done."""

    def wait_every(self, runs: float) -> None: ...


def wait_alike(timers: Sequence[Waited]) -> None:
    runs = min(timer.most_queued() for timer in timers)
    for timer in timers:
        timer.wait_every(runs)
