"""Wait until a call's work is done: await it, and wait for its devices as often as for the other side's."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from ..arrays.libraries import imported_libraries, library_of
from ..arrays.nested import SCALARS, leaves
from ..backends import cuda_driver
from ..backends.runners import Call, Runner
from ..errors import NestingError
from ..timing.blocks import Block
from ..timing.stopwatch import time_work

__tracebackhide__ = True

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
    return list(filter(None, [runner.synchronizer(), *by_device.values()])) or cuda_driver.synchronizers()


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
    """A device that gets many calls at once hides the time to start each, so both sides wait equally often."""
    runs = min(timer.most_queued() for timer in timers)
    for timer in timers:
        timer.wait_every(runs)


class Awaiter:
    """One event loop for all calls of a side."""

    def __init__(self) -> None:
        import asyncio
        from concurrent.futures import ThreadPoolExecutor

        self._loop, self._thread = asyncio.new_event_loop(), None
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            return
        self._thread = ThreadPoolExecutor(1)  # the test is async itself, and loops do not nest

    def _outside_running_loop(self, fn: Callable[[], Any]) -> Any:
        return self._thread.submit(fn).result() if self._thread else fn()

    def run(self, awaitable: Awaitable[Any]) -> Any:
        return self._outside_running_loop(lambda: self._loop.run_until_complete(awaitable))

    def time(self, start: Callable[[], Awaitable[Any]], calls: int, devices: Sequence[Callable[[], object]]) -> Block:
        block: Block = self._outside_running_loop(
            lambda: time_work(lambda: self._loop.run_until_complete(start()), calls, devices)
        )
        return block

    def close(self) -> None:
        if self._thread:
            self._loop.call_soon_threadsafe(self._loop.stop)  # after Ctrl-C it may still be running
            self._thread.shutdown()
        self._loop.close()
