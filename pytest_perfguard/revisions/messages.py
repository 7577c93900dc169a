"""What a run and its helper tell each other. It imports no library: a helper has yet to redirect imports."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from ..results import Result

# A request is a pickled tuple of a command and its arguments. A reply is one of these, and a value or a reason.
ReplyKind = Literal["ok", "raised", "uncollected", "no fixture", "stopped"]
Trouble = ReplyKind | Literal["crashed", "killed", "hung"]


class HelperSetup(NamedTuple):
    arguments: list[str]  # for pytest
    files: list[str]  # the tests to collect
    checkout: str  # the top of the user's own
    tree: str | None  # to import the project from instead
    prefers_installed: bool  # the project, in another environment

    def in_checkout(self, path: Path) -> Path:
        """The user's own file that one of the tree stands for."""
        if self.tree and path.is_relative_to(self.tree):
            return Path(self.checkout, path.relative_to(self.tree))
        return path


class CheckRequest(NamedTuple):
    test: str
    described: str  # for when a path among its parameters changes its id
    file: str
    position: int
    earlier_results: Mapping[int, Result]
    inputs_folder: str
    inputs: str  # a bundle's tree, as JSON
