"""Windows has no process groups to kill. There, a job holds a process and all that it starts, orphans too."""

import contextlib
import ctypes
import subprocess
import sys
import time
from typing import Any

import psutil

from ..log import logger

if sys.platform != "win32":
    raise ImportError("only Windows has jobs")
assert sys.platform == "win32"  # mypy reads no further on other systems.

_SUSPENDED = 0x4
_SET_QUOTA_AND_TERMINATE = 0x101
_KILL_ON_CLOSE = 0x2000
_ACCOUNTING, _EXTENDED_LIMITS = 1, 9
_SECONDS_TO_END, _POLL_SECONDS = 5, 0.01


class _Limits(ctypes.Structure):
    """This is JOBOBJECT_EXTENDED_LIMIT_INFORMATION."""

    _fields_ = (
        ("times", ctypes.c_int64 * 2),
        ("flags", ctypes.c_uint32),
        ("working_set", ctypes.c_size_t * 2),
        ("most_processes", ctypes.c_uint32),
        ("affinity", ctypes.c_size_t),
        ("classes", ctypes.c_uint32 * 2),
        ("transfers", ctypes.c_uint64 * 6),
        ("memory", ctypes.c_size_t * 4),
    )


class _Accounting(ctypes.Structure):
    """This is JOBOBJECT_BASIC_ACCOUNTING_INFORMATION."""

    _fields_ = (
        ("times", ctypes.c_int64 * 4),
        ("page_faults", ctypes.c_uint32),
        ("started", ctypes.c_uint32),
        ("active", ctypes.c_uint32),
        ("ended", ctypes.c_uint32),
    )


class _Handle(ctypes.c_void_p):
    """ctypes would turn a plain pointer into an int, and pass that on in 32 bits."""


_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel.CreateJobObjectW.restype = _kernel.OpenProcess.restype = _Handle


def _checked(result: Any) -> Any:
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())
    return result


class Job:
    """The system also ends its processes when this one ends, however that happens."""

    def __init__(self) -> None:
        self._handle = _checked(_kernel.CreateJobObjectW(None, None))

    def _take(self, pid: int) -> None:
        limits = _Limits(flags=_KILL_ON_CLOSE)
        size = ctypes.sizeof(limits)
        _checked(_kernel.SetInformationJobObject(self._handle, _EXTENDED_LIMITS, ctypes.byref(limits), size))
        process = _checked(_kernel.OpenProcess(_SET_QUOTA_AND_TERMINATE, False, pid))
        try:
            _checked(_kernel.AssignProcessToJobObject(self._handle, process))
        finally:
            _kernel.CloseHandle(process)

    def start(self, command: Any, **options: Any) -> subprocess.Popen[bytes]:
        """It runs only once it is in the job, since a venv's python.exe starts the real one at once."""
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self.end)
            process = subprocess.Popen(command, creationflags=_SUSPENDED, **options)
            on_failure.callback(process.kill)
            try:
                self._take(process.pid)
            except OSError:  # The janitor still finds most of its children.
                logger.debug("a process cannot be put in a job", exc_info=True)
            psutil.Process(process.pid).resume()
            on_failure.pop_all()
        return process

    def _has_processes(self) -> bool:
        counts = _Accounting()
        _kernel.QueryInformationJobObject(self._handle, _ACCOUNTING, ctypes.byref(counts), ctypes.sizeof(counts), None)
        return bool(counts.active)

    def end(self) -> None:
        """Wait for them too, since a file cannot be removed while a process has it open."""
        _kernel.TerminateJobObject(self._handle, 1)
        deadline = time.monotonic() + _SECONDS_TO_END
        while self._has_processes() and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        _kernel.CloseHandle(self._handle)
