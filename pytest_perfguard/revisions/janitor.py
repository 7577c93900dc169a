"""End a helper or a build with all that it has started, even after the run itself was killed."""

import contextlib
import os
import secrets
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import psutil

from ..timing.workers import OUR_PROCESSES

PACKAGE_PARENT = Path(__file__).parents[2]
_MARK = "PERFGUARD_STARTED_BY"
_SECONDS_TO_END = 5
_START = f"import sys; sys.path[:0] = sys.argv[2:]; from {__name__} import main; main(sys.argv[1])"


def _end(mark: str, child: int | None = None) -> None:
    """End each process that has the mark in its environment, with its descendants and the group that it leads.

    ``child`` has not been waited for. The number of any other process may be a stranger's by now.
    """
    found, leaders = set[psutil.Process](), {child} if child else set()
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if pid == child or process.environ().get(_MARK) == mark:
                leaders.add(pid)
                found |= {process, *process.children(recursive=True)}
    if sys.platform != "win32":
        for pid in leaders:
            with contextlib.suppress(OSError):
                os.killpg(pid, signal.SIGKILL)
    for process in found:
        with contextlib.suppress(psutil.Error):
            process.kill()
    if sys.platform == "win32":  # Their files cannot be removed until they are gone.
        with contextlib.suppress(psutil.Error, OSError):
            psutil.wait_procs(found, _SECONDS_TO_END)


def main(folder: str) -> None:
    running: set[str] = set()
    for line in sys.stdin:  # The input ends when the run does, however that happens.
        running ^= {line.strip()}
    shutil.rmtree(folder, ignore_errors=True)
    for mark in running:
        _end(mark)
    shutil.rmtree(folder, ignore_errors=True)  # The processes may have written more meanwhile.


class Janitor:
    """A tiny process that outlives a killed run, to end what the run has started and to remove its folder."""

    def __init__(self, folder: Path) -> None:
        libraries = PACKAGE_PARENT, Path(psutil.__file__).parents[1]
        self._marks: dict[int, str] = {}
        self._job_enders: dict[int, Callable[[], None]] = {}
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", "-B", "-c", _START, folder, *libraries],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,  # A signal to the run's whole group must not reach the janitor.
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),  # This does the same on Windows.
        )
        OUR_PROCESSES.add(self._process.pid)

    def _tell(self, mark: str) -> None:
        """Have the janitor watch a mark or, if it does already, forget the mark."""
        assert self._process.stdin
        with contextlib.suppress(OSError):
            self._process.stdin.write(f"{mark}\n".encode())

    def start(
        self, command: str | Sequence[str | Path], environment: Mapping[str, str], **options: Any
    ) -> subprocess.Popen[bytes]:
        """``options`` are ``Popen``'s."""
        mark = secrets.token_hex(8)
        options["env"] = {**environment, _MARK: mark}
        if sys.platform == "win32":
            from .jobs import Job

            process = (job := Job()).start(command, **options)
            self._job_enders[process.pid] = job.end
        else:
            process = subprocess.Popen(command, **options)
        self._marks[process.pid] = mark
        OUR_PROCESSES.add(process.pid)
        self._tell(mark)
        return process

    def end(self, process: subprocess.Popen[bytes]) -> None:
        if (mark := self._marks.pop(process.pid, None)) is not None:
            if end_job := self._job_enders.pop(process.pid, None):
                end_job()
            _end(mark, process.pid if process.returncode is None else None)
            process.wait()
            OUR_PROCESSES.discard(process.pid)
            self._tell(mark)

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()
        OUR_PROCESSES.discard(self._process.pid)
