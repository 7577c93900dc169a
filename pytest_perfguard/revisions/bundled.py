"""Replay a gate from a bundle that holds both revisions. Each runs in helper processes, with no pytest."""

import contextlib
import itertools
import json
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..bundle.file_names import MODULES, OLD
from ..bundle.old_code import old_side_of
from ..bundle.reader import Bundle, read_manifest
from ..bundle.replay import restored
from ..checks.check import Assertion, Conclusion
from ..checks.gate.regression import regression
from ..checks.gate.revisions import FirstCall, Process
from ..errors import BundleError
from ..findings import Finding, SideName
from ..running.runtime import Runtime
from .janitor import PACKAGE_PARENT, Janitor
from .messages import Channel
from .process import HelperError, HelperProcess
from .remote_side import CURRENT, PATIENCE_FACTOR, HelperSide
from .serving import Server

_PATIENCE = 600.0  # A replay has no earlier time to go by, so a helper gets this many seconds.


class _BundledRevisions:
    new_checks_fail = may_overlap = False
    seconds_so_far = _PATIENCE / PATIENCE_FACTOR

    def __init__(self, bundle: Bundle, scratch: Path, janitor: Janitor) -> None:
        self._root, self._scratch, self._janitor = bundle.root, scratch, janitor
        self._numbers = itertools.count()
        self.old_name = SideName(f"code at {bundle.manifest['against']}")

    def _start(self, process: Process) -> HelperProcess:
        scratch, setup = self._scratch / str(next(self._numbers)), [str(self._root), process.code]
        return HelperProcess(self._janitor, scratch, __name__, setup, [PACKAGE_PARENT], process.hash_seed)

    @contextlib.contextmanager
    def sides(self, call: FirstCall, *processes: Process) -> Iterator[Sequence[HelperSide]]:
        with contextlib.ExitStack() as stack:
            helpers = [stack.enter_context(contextlib.closing(self._start(process))) for process in processes]
            sides = []
            for helper, process in zip(helpers, processes, strict=True):
                name = self.old_name if process.code == "old" else CURRENT
                try:
                    helper.wait_until_started(_PATIENCE)
                    sides.append(HelperSide(helper, name, call, self._scratch, can_store=False))
                except HelperError as error:
                    raise BundleError(f"the {name.label} cannot run: {error}") from None
            yield sides

    def findings(self) -> list[Finding]:
        return []

    def relative_path(self, file: str) -> str | None:
        for folder in (MODULES, "code/sources"):
            for root in (self._root / folder, self._root / OLD / folder):
                if Path(file).is_relative_to(root):
                    return Path(file).relative_to(root).as_posix()
        return None


def replay_gate(bundle: Bundle, assertion: Assertion) -> Conclusion:
    with (
        tempfile.TemporaryDirectory(prefix="perfguard-", ignore_cleanup_errors=True) as scratch,
        contextlib.closing(Janitor(Path(scratch))) as janitor,
    ):
        return regression(assertion, _BundledRevisions(bundle, Path(scratch), janitor), Runtime())


def main() -> None:
    """In the helper. The replay that started it has checked the bundle, and was told to trust it."""
    channel, (root, code) = Channel(), json.loads(Path(sys.argv[1]).read_text())
    bundle = Bundle(Path(root), read_manifest(Path(root)))
    with restored(old_side_of(bundle) if code == "old" else bundle, trusted=True) as assertion:
        Server(assertion, assertion.case).serve(channel, until="quit")
    channel.reply("ok")
