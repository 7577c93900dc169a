"""A helper process, and the side of a check that runs in it."""

import contextlib
import json
import os
import pickle
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..checks.regression import CannotRunThereError
from ..errors import PerfguardError
from ..findings import SideName
from ..running.inputs import Inputs, SharedBuffers
from ..timing.blocks import Block
from ..wording import error_line
from .messages import HelperSetup, ReplyKind

# Our own copy goes first, so that another environment needs no perfguard, or may have another version.
_START = (
    "import json, sys; sys.path[:1] = json.loads(sys.argv.pop()); "
    "from pytest_perfguard.plugin.against.helper import main; main()"
)
_SECONDS_TO_QUIT = 30


class HelperProcess:
    def __init__(self, python: str, folder: Path, path: list[str], setup: HelperSetup, log: Path) -> None:
        inherited = {
            name: value for name, value in os.environ.items() if not name.startswith(("PYTEST_XDIST", "COV_CORE"))
        }
        self._log, self._is_waiting = log, False
        self._has_started = False
        with log.open("wb") as file:
            self._process = subprocess.Popen(
                [python, "-c", _START, json.dumps(setup), json.dumps(path)],
                cwd=folder,
                env=inherited,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=file,
            )

    @property
    def is_usable(self) -> bool:
        """False after a crash, or once Ctrl-C or a timeout has cut an exchange short."""
        return self._process.poll() is None and not self._is_waiting

    def _exchange(self, request: tuple[Any, ...]) -> tuple[ReplyKind, Any]:
        assert self._process.stdin and self._process.stdout
        self._is_waiting = True
        try:
            if request:
                self._process.stdin.write(pickle.dumps(request, protocol=4))
                self._process.stdin.flush()
            kind, value = pickle.load(self._process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            self._process.kill()
            return "crashed", self._process.wait()
        self._is_waiting = kind == "stopped"
        return kind, value

    def ask(self, *request: Any) -> Any:
        __tracebackhide__ = True
        if not self._has_started:
            if self._exchange(())[0] != "ok":
                lines = self._log.read_text(errors="replace").strip().splitlines()
                if any("while loading conftest" in line for line in lines):
                    raise CannotRunThereError(f"a conftest.py fails there: {lines[-1].removeprefix('E').strip()}")
                raise PerfguardError(
                    "the helper process could not start pytest. Its environment needs pytest, the plugins that "
                    "this run uses, and perfguard's own dependencies. It printed:\n" + "\n".join(lines[-12:])
                )
            self._has_started = True
        kind, value = self._exchange(request)
        if kind != "ok":
            raise CannotRunThereError(value if kind == "cannot" else f"the helper process ended with status {value}")
        return value

    def close(self) -> None:
        try:
            if self.is_usable and self._has_started:
                with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                    self._process.communicate(pickle.dumps(("quit",), protocol=4), _SECONDS_TO_QUIT)
        finally:
            self._process.kill()
            self._process.wait()
            for pipe in filter(None, (self._process.stdin, self._process.stdout)):
                with contextlib.suppress(OSError):
                    pipe.close()


class HelperSide:
    """The helper has its own copy of the inputs already."""

    def __init__(self, process: HelperProcess, name: SideName) -> None:
        self._ask, self.name = process.ask, name

    def output(self, inputs: Inputs, keep: bool = True, stale_sizes: Mapping[int, int] | None = None) -> Any:
        __tracebackhide__ = True
        data = self._ask("output", keep, stale_sizes)
        if objection := self._ask("objection"):  # after the call, which may import more
            raise PerfguardError(f"the helper did not run the {self.name.role}: {objection}")
        try:
            return pickle.loads(data)
        except Exception as error:
            raise CannotRunThereError(f"its output cannot be read here ({error_line(error)})") from error

    def start_timing(self, inputs: Inputs, shared: SharedBuffers | None = None) -> None:
        self._ask("start_timing")

    def time_block(self, calls: int) -> Block:
        return Block(*self._ask("time_block", calls))

    def stop_timing(self) -> bool:
        return bool(self._ask("stop_timing"))

    def rest(self) -> bool:
        return bool(self._ask("rest"))
