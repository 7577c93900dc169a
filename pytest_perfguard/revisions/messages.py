"""What a run and its helper tell each other. It imports no library: a helper has yet to redirect imports."""

import os
import pickle
import signal
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple, NoReturn

from ..results import Result
from .places import Identity, Place

# A request is a pickled tuple of a command and its arguments. A reply is one of these, and a value or a reason.
ReplyKind = Literal[
    "ok",
    "no name",  # The code lacks a name, or takes other arguments.
    "no file",
    "no fixture",
    "no parameter",  # The test exists, but not with these parameters.
    "not in loop",  # The test passed, and its loop made this check only for other values.
    "raised",
    "stopped",
]
Trouble = ReplyKind | Literal["crashed", "killed", "hung"]


class Failure(NamedTuple):
    kind: ReplyKind
    reason: str


class HelperSetup(NamedTuple):
    arguments: list[str]  # pytest gets these.
    files: list[str]  # The helper collects these tests.
    test_modules: list[str]  # A name may be missing in these files.
    test_parts: list[str]  # These files and folders, relative to the top, are today's in every tree.
    checkout: str  # This is the top of the user's own checkout.
    tree: str  # The project is imported from here, or with "" from the environment's own copy.

    @property
    def root(self) -> str:
        return self.tree or self.checkout

    def in_checkout(self, path: Path) -> Path:
        """The user's own file that one of the tree stands for."""
        return Path(self.checkout, path.relative_to(self.root)) if path.is_relative_to(self.root) else path


class SentInputs(NamedTuple):
    folder: str
    tree: str  # This is the inputs' structure in a bundle's format, as JSON.


class CheckRequest(NamedTuple):
    test: Identity
    file: str
    place: Place
    by_labels: bool  # True if the test's loops have the same values in every process.
    earlier_results: Mapping[Place, Result]
    inputs: SentInputs


def _end_with_children() -> NoReturn:
    """The run has gone. Once this process has too, the janitor cannot tell that a child was ours."""
    try:
        if sys.platform != "win32":
            os.killpg(os.getpid(), signal.SIGKILL)
    finally:
        os._exit(1)


class Channel:
    """The helper's line to the run that started it, on what were its standard input and output."""

    def __init__(self) -> None:
        if sys.platform != "win32":
            os.setpgid(0, 0)  # Whatever this process starts can then be ended with it.
        self._requests, self._replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)  # Whatever the tests print goes to the log.

    def reply(self, kind: ReplyKind, value: object = None) -> None:
        try:
            self._replies.write(pickle.dumps((kind, value), protocol=4))
            self._replies.flush()
        except OSError:  # The run was killed.
            _end_with_children()

    def requests_until(self, last_command: str) -> Iterator[tuple[str, list[Any]]]:
        while True:
            try:
                command, *arguments = pickle.load(self._requests)
            except EOFError:
                _end_with_children()
            if command == last_command:
                return
            yield command, arguments
