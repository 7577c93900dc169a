"""Helpers that last from check to check, so that imports and session fixtures are paid once."""

from collections.abc import Collection, Iterable
from pathlib import Path

from ..checks.gate.revisions import Process
from .process import HelperProcess
from .workspace import Workspace

__tracebackhide__ = True

_MOST_KEPT_PAIRS = 4
_LARGEST_KEPT = 512 * 2**20


class Pool:
    """A helper collects its files once: pytest loses a conftest.py's fixtures when it collects again."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self._files: set[Path] = set()
        self._kept: dict[Process, tuple[HelperProcess, frozenset[Path]]] = {}

    def expect(self, files: Iterable[Path]) -> None:
        self._files.update(files)

    def get(self, process: Process, file: Path) -> HelperProcess:
        self._files.add(file)
        if process in self._kept:
            helper, files = self._kept[process]
            if helper.is_usable and file in files:
                return helper
            helper.close()
        files = frozenset([file] if process.pair is None else self._files)
        helper = self.workspace.start_helper(process.code, files, process.hash_seed)
        self.workspace.cleanup.callback(helper.close)
        if process.pair is not None:
            self._kept[process] = helper, files
        return helper

    def make_room_for(self, processes: Collection[Process]) -> None:
        """Of large helpers, only those of one pair stay."""
        wanted = {process.pair for process in processes}
        for process, (helper, _) in self._kept.items():
            if wanted != {None} and process.pair not in wanted and helper.peak_bytes > _LARGEST_KEPT:
                helper.close()

    @staticmethod
    def release(process: Process, helper: HelperProcess) -> None:
        if process.pair is None or process.pair >= _MOST_KEPT_PAIRS:
            helper.close()
