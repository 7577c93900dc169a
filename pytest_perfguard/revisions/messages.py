"""What a run tells its helper. A helper loads this before it redirects imports, so it imports no library."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from ..results import Result

# Requests are pickled tuples of a command and its arguments; replies, of one of these and a value.
ReplyKind = Literal["ok", "cannot", "stopped", "crashed"]


class HelperSetup(NamedTuple):
    arguments: list[str]  # for pytest
    workspace: str
    checkout: str | None  # the top of the user's own
    old_tree: str | None  # None for a helper that runs today's source
    may_be_installed: bool  # the project, in another environment


class CheckRequest(NamedTuple):
    test: str
    described: str  # for when a path among its parameters changes its id
    file: str
    position: int
    earlier_results: Mapping[int, Result]
    inputs_folder: str
    inputs: object  # as a bundle's tree
