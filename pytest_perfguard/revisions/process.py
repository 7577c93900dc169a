"""A helper process, as the run that started it sees it."""

import contextlib
import io
import json
import os
import pickle
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, Any, cast

from ..wording import duration
from .janitor import Janitor
from .messages import Trouble

__tracebackhide__ = True

SHARED_DEVICE = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}  # Otherwise jax takes 75% of a GPU in each process.
# Our own copy goes first, so that another environment needs no perfguard, or may have another version.
_START = "import json, sys; sys.path[:1] = json.loads(sys.argv.pop()); from {} import main; main()"
_SECONDS_TO_QUIT = 30  # Session fixtures are torn down in this time.
_SECONDS_TO_EXIT = 5  # A process's pipes close a moment before it has a status.
_POLL_SECONDS = 0.2
_SHOWN_LINES = 12
_FAULTS = ("SIGSEGV", "SIGBUS", "SIGABRT", "SIGFPE", "SIGILL")  # A process brings these on itself.
_FIRST_FAULT_STATUS = 0x80000000  # Windows has no such signals, and tells a fault by a status from here on.


class HelperError(Exception):
    def __init__(self, kind: Trouble, reason: str) -> None:
        super().__init__(reason)
        self.kind = kind


def _watch(pipe: IO[bytes]) -> Callable[[], bool]:
    """Give a function that waits a moment, and says whether the pipe has data or has ended."""
    if sys.platform != "win32":
        return lambda: bool(select.select([pipe], [], [], _POLL_SECONDS)[0])
    has_news = threading.Event()

    def peek() -> None:
        with contextlib.suppress(OSError, ValueError):  # Reading it will fail too.
            cast(io.BufferedReader, pipe).peek(1)
        has_news.set()

    threading.Thread(target=peek, daemon=True).start()  # Windows can wait on a pipe only without a limit.
    return lambda: has_news.wait(_POLL_SECONDS)


class HelperProcess:
    """``python`` runs the ``main()`` of ``module``, with ``path`` in front of its own ``sys.path``.

    That function's first argument names a JSON file in ``scratch`` that holds ``setup``.
    """

    def __init__(
        self,
        janitor: Janitor,
        scratch: Path,
        module: str,
        setup: Sequence[object],
        path: Sequence[Path],
        hash_seed: str,
        python: Sequence[str] = (sys.executable,),
        folder: Path | None = None,
    ) -> None:
        ours_alone = ("PYTEST_XDIST", "PYTEST_CURRENT_TEST", "COV_CORE", "PERFGUARD_HAS_TURN")
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(ours_alone)}
        if not inherited.get("PYTHONHASHSEED", "").isdigit():
            inherited["PYTHONHASHSEED"] = hash_seed
        self._log, self._janitor = scratch / "log", janitor
        self._has_started = self._is_waiting = self._is_closed = False
        # The helper's size, and the file of each module that it has imported, are known as far as it has told.
        self.peak_bytes, self.modules = 0, dict[str, str]()
        scratch.mkdir()
        (setup_file := scratch / "setup.json").write_text(json.dumps(setup))  # It may be too long for a command line.
        with self._log.open("wb") as file:
            self._process = janitor.start(
                [*python, "-c", _START.format(module), setup_file, json.dumps(list(map(str, path)))],
                {**SHARED_DEVICE, **inherited},
                cwd=folder,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=file,
            )

    @property
    def is_usable(self) -> bool:
        """False after a crash, or once Ctrl-C or a timeout has cut an exchange short."""
        return self._process.poll() is None and not self._is_waiting

    def _last_words(self) -> str:
        lines = self._log.read_text(errors="replace").strip().splitlines()
        if any("while loading conftest" in line for line in lines):
            error = next((line for line in reversed(lines) if line.startswith("E ")), lines[-1])
            return f"a conftest.py fails there: {error.removeprefix('E').strip()}"
        if self._has_started:
            return ""
        return "\n  ".join(["it could not start, and printed:", *filter(str.strip, lines[-_SHOWN_LINES:])])

    def _ended(self) -> HelperError:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_SECONDS_TO_EXIT)
        self._process.kill()
        status = self._process.wait()
        if status >= _FIRST_FAULT_STATUS:
            return HelperError("crashed", f"the helper process ended with status 0x{status:X}")
        name = next((each.name for each in signal.Signals if each == -status), f"signal {-status}")
        if status < 0 and name not in _FAULTS:
            cause = ", as happens when memory runs out" if name == "SIGKILL" else ""
            return HelperError("killed", f"the helper process was killed by {name}{cause}")
        if not self._has_started and status >= 0:
            return HelperError("stopped", self._last_words())
        return HelperError(
            "crashed", f"the helper process ended {f'with status {status}' if status >= 0 else f'on {name}'}"
        )

    def _read_reply(self, replies: IO[bytes], patience: float) -> Any:
        deadline, has_news = time.monotonic() + patience, _watch(replies)
        while not has_news():
            if self._process.poll() is not None:  # A child of its own may keep the pipe open.
                raise EOFError
            if time.monotonic() >= deadline:
                self._janitor.end(self._process)
                raise HelperError("hung", f"the helper process gave no answer in {duration(patience)}")
        return pickle.load(replies)

    def tell(self, *request: object) -> None:
        """``answer`` has to follow."""
        assert self._process.stdin
        self._is_waiting = True
        with contextlib.suppress(OSError):  # It has ended, and ``answer`` says how.
            self._process.stdin.write(pickle.dumps(request, protocol=4))
            self._process.stdin.flush()

    def answer(self, patience: float) -> Any:
        """``patience`` is the seconds after which it counts as hung."""
        assert self._process.stdout
        self._is_waiting = True
        try:
            kind, value = self._read_reply(self._process.stdout, patience)
        except (EOFError, OSError, pickle.UnpicklingError):
            raise self._ended() from None
        if kind == "stopped":
            reason = self._last_words() or f"pytest stopped there with status {value}"
            raise HelperError("no file" if "FileNotFoundError" in reason else kind, reason)
        self._is_waiting = False
        if kind != "ok":
            raise HelperError(kind, value)
        return value

    def wait_until_started(self, patience: float) -> None:
        if not self._has_started:
            self.answer(patience)
            self._has_started = True

    def ask(self, *request: object, patience: float) -> Any:
        self.wait_until_started(patience)
        self.tell(*request)
        return self.answer(patience)

    def close(self) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        try:
            if self.is_usable and self._has_started:
                with contextlib.suppress(HelperError):
                    self.ask("quit", patience=_SECONDS_TO_QUIT)
        finally:
            self._janitor.end(self._process)
            for pipe in filter(None, (self._process.stdin, self._process.stdout)):
                with contextlib.suppress(OSError):
                    pipe.close()
