"""Wait for two sides' devices equally often. A device that gets many calls at once hides the time to start each."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..arrays.libraries import Library, imported_libraries, library_of
from ..arrays.nested import SCALARS, leaves
from ..backends.runners import Call, Runner
from ..errors import NestingError


class Devices(NamedTuple):
    waits: Sequence[Callable[[], object]] = ()  # each for some of them
    may_be_busy: bool = False  # when a call returns
    unmetered: str | None = None  # one whose memory cannot be seen


def _leaves_of(value: Any) -> list[Any]:
    try:
        return [leaf for leaf in leaves(value) if type(leaf) not in SCALARS and type(leaf) is not list]
    except NestingError:
        return [value]


def _is_on_host(leaf: Any, library: Library | None) -> bool:
    return library.is_on_host(leaf) if library else isinstance(leaf, np.ndarray | np.generic)


def devices_of(runner: Runner, call: Call, result: Any) -> Devices:
    given, returned = (
        [(leaf, library_of(leaf)) for leaf in _leaves_of(each)] for each in ((call.args, call.kwargs), result)
    )
    own = {
        library: [leaf for leaf, owner in (*given, *returned) if owner is library] for library in imported_libraries()
    }
    waits = [runner.synchronizer(), *(library.synchronizer(values) for library, values in own.items())]
    unmetered = (library.unmetered_device(leaf) for library, values in own.items() for leaf in values)
    if result is None:  # it works in place, or on what it holds
        is_finished = runner.runs_graph or (bool(given) and all(_is_on_host(*each) for each in given))
    else:
        is_finished = all(_is_on_host(*each) for each in returned)
    return Devices(list(filter(None, waits)), any(waits) and not is_finished, next(filter(None, unmetered), None))


class Waited(Protocol):
    def most_queued(self) -> float:
        """How many runs it can make before it has to wait: 1 if each call ends with its work done."""

    def wait_every(self, runs: float) -> None: ...


def wait_alike(sides: Sequence[Waited]) -> None:
    """Call once their timing has started."""
    runs = min((side.most_queued() for side in sides), default=math.inf)
    for side in sides:
        side.wait_every(runs)
