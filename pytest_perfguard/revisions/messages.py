"""What a run and its helper tell each other. It imports no library: a helper has yet to redirect imports."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple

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
    arguments: list[str]  # for pytest
    files: list[str]  # the tests to collect
    test_modules: list[str]  # the files in which a name may be missing
    test_parts: list[str]  # the files and folders that are today's in every tree, relative to its top
    checkout: str  # the top of the user's own
    tree: str  # to import the project from, or "" for the environment's own copy

    @property
    def root(self) -> str:
        return self.tree or self.checkout

    def in_checkout(self, path: Path) -> Path:
        """The user's own file that one of the tree stands for."""
        return Path(self.checkout, path.relative_to(self.root)) if path.is_relative_to(self.root) else path


class SentInputs(NamedTuple):
    folder: str
    tree: str  # a bundle's, as JSON


class CheckRequest(NamedTuple):
    test: Identity
    file: str
    place: Place
    by_labels: bool  # whether its loops have the same values in every process
    earlier_results: Mapping[Place, Result]
    inputs: SentInputs
