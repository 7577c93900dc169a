"""What surrounds a check: a pytest test, or nothing. The plugin loads this, so it imports no numpy."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

from ..bundle.run_room import RunRoom

if TYPE_CHECKING:
    from ..checks.check import Assertion, Check
    from ..options import Options
    from ..results import Result

DEFAULT_DIRECTORY = ".perfguard"
DEFAULT_BUNDLE_SIZE = 2**30


class Host(Protocol):
    @property
    def backend(self) -> str | None:
        """The backend that this run of a test is for."""

    def options_for(self, check: Check, given: Mapping[str, object]) -> Options:
        """The options of a call, merged with those from around it."""

    def run(self, assertion: Assertion) -> Result:
        """Run the case, and raise if it fails."""


class BundlePlace(NamedTuple):
    directory: Path
    seen_from: Path  # the folder in which the user would type the replay command
    moved_by: str  # how the user moves ``directory``
    room: RunRoom
    replaces: bool = True  # True where a check has the same name in each run, and no other check has it.


_host_makers: list[Callable[[], Host]] = []


@contextlib.contextmanager
def hosting(make_host: Callable[[], Host]) -> Iterator[None]:
    """Send the plain functions to this host, in every thread. It is made only if one of them is called."""
    _host_makers.append(make_host)
    try:
        yield
    finally:
        _host_makers.remove(make_host)


def current_host() -> Host | None:
    return _host_makers[-1]() if _host_makers else None
