"""A tiny process that outlives a killed run, to end its helpers and remove their folder."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from ..timing.workers import OUR_PROCESSES

PACKAGE_PARENT = Path(__file__).parents[2]
_START = f"import sys; sys.path.insert(0, sys.argv[1]); from {__name__} import main; main(sys.argv[2])"


def end_process(pid: int) -> None:
    """With all that it has started, where processes have groups."""
    with contextlib.suppress(OSError):
        if sys.platform == "win32":
            os.kill(pid, signal.SIGTERM)
        else:
            os.killpg(pid, signal.SIGKILL)


def main(folder: str) -> None:
    running: set[int] = set()
    for line in sys.stdin:  # it ends when the run does, however that happens
        running ^= {int(line)}
    shutil.rmtree(folder, ignore_errors=True)
    for pid in running:
        end_process(pid)
    shutil.rmtree(folder, ignore_errors=True)  # what they wrote meanwhile


class Janitor:
    def __init__(self, folder: Path) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", "-B", "-c", _START, PACKAGE_PARENT, folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,  # out of reach of a signal to the run's whole group
        )
        OUR_PROCESSES.add(self._process.pid)

    def _tell(self, pid: int) -> None:
        assert self._process.stdin
        with contextlib.suppress(OSError):
            self._process.stdin.write(b"%d\n" % pid)

    def watch(self, pid: int) -> None:
        OUR_PROCESSES.add(pid)
        self._tell(pid)

    def forget(self, pid: int) -> None:
        OUR_PROCESSES.discard(pid)
        self._tell(pid)

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()
        OUR_PROCESSES.discard(self._process.pid)
