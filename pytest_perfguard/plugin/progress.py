"""A line on the terminal while a long check runs."""

import contextlib
import sys
import time
from collections.abc import Iterator

import pytest

from ..report.progress import progress_text
from ..running.runtime import Step, WaitingForTurn

_QUIET_SECONDS = 2.0
_SAVE_CURSOR, _RESTORE_CURSOR, _CLEAR_RIGHT = "\x1b7", "\x1b8", "\x1b[K"
_NO_WRAP, _WRAP = "\x1b[?7l", "\x1b[?7h"


class Progress:
    def __init__(self, config: pytest.Config) -> None:
        self._plugins = config.pluginmanager
        self._next, self._shown = time.monotonic() + _QUIET_SECONDS, False
        self._logged_wait = False

    @contextlib.contextmanager
    def _uncaptured(self) -> Iterator[None]:
        capture = self._plugins.get_plugin("capturemanager")
        with capture.global_and_fixture_disabled() if capture else contextlib.nullcontext():
            yield

    def _write(self, text: str) -> None:
        with self._uncaptured():
            if sys.stdout.isatty():
                # After pytest's own line, and back again, so that its layout is undisturbed.
                sys.stdout.write(f"{_SAVE_CURSOR}{_NO_WRAP}{text}{_CLEAR_RIGHT}{_WRAP}{_RESTORE_CURSOR}")
                sys.stdout.flush()

    def __call__(self, step: Step, seconds: float) -> None:
        if (now := time.monotonic()) >= self._next:
            self._next, self._shown = now + 1, True
            self._write(f" {progress_text(step, seconds)}")
            if isinstance(step, WaitingForTurn):
                self._log_wait(progress_text(step, seconds))

    def _log_wait(self, text: str) -> None:
        """In a CI job's log too, where the run would seem to hang."""
        with self._uncaptured():
            if not (self._logged_wait or sys.stdout.isatty()):
                self._logged_wait = True
                print(f"\nperfguard: {text}", flush=True)

    def close(self) -> None:
        if self._shown:
            self._write("")
