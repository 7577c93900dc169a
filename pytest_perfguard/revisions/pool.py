"""Helpers that last from check to check, so that imports and session fixtures are paid once."""

from collections.abc import Iterable
from pathlib import Path

from ..checks.gate.revisions import Process
from .process import HelperProcess
from .workspace import Workspace

_MOST_KEPT_PAIRS = 3
_LARGEST_KEPT = 512 * 2**20


def _hash_seed(process: Process) -> str | None:
    """Two that are compared share one: neither a set's order nor a dict's collisions must tell them apart."""
    if process.number == 0:
        return None  # its partner is this process, whose seed cannot be read
    return str(process.number or 0)


class Pool:
    """A helper collects its files once: pytest loses a conftest.py's fixtures when it collects again."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self._files: set[Path] = set()
        self._kept: dict[Process, tuple[HelperProcess, frozenset[Path]]] = {}
        self.uncollectable: dict[Path, str] = {}  # files that the old code is known not to import, and why

    def expect(self, files: Iterable[Path]) -> None:
        self._files.update(files)

    def get(self, process: Process, file: Path) -> HelperProcess:
        __tracebackhide__ = True
        self._files.add(file)
        if process in self._kept:
            helper, files = self._kept[process]
            if helper.is_usable and file in files:
                return helper
            helper.close()
        files = frozenset([file] if process.number is None else self._files)
        helper = self.workspace.start_helper(process.code, files, _hash_seed(process))
        self.workspace.cleanup.callback(helper.close)
        if process.number is not None:
            self._kept[process] = helper, files
        return helper

    @staticmethod
    def release(process: Process, helper: HelperProcess, peak_bytes: int) -> None:
        """Beyond the first helper, which every check needs, only small ones stay."""
        number = process.number
        if number is None or number > _MOST_KEPT_PAIRS or (number and peak_bytes > _LARGEST_KEPT):
            helper.close()
