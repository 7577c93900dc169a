"""A line on the terminal while a long check runs."""

import contextlib
import sys
import time

import pytest

from ..running.runtime import CasesTried, InputsTried, SettingsTried, Step, WaitingForTurn
from ..wording import count, times

_QUIET_SECONDS = 2.0  # A check that ends sooner shows no progress.
_SECONDS_BETWEEN_LINES = 1.0
_SAVE_CURSOR, _RESTORE_CURSOR, _CLEAR_RIGHT = "\x1b7", "\x1b8", "\x1b[K"
_NO_WRAP, _WRAP = "\x1b[?7l", "\x1b[?7h"


def _text(step: Step, seconds: float) -> str:
    if isinstance(step, WaitingForTurn):
        return f"waiting for another process on this machine to finish timing ({seconds:.0f} s so far)"
    if isinstance(step, CasesTried):
        return f"comparing for {seconds:.0f} s: {step.tried:,}{f' of {step.total:,}' if step.total else ''} cases done"
    if isinstance(step, InputsTried):
        return f"varying for {seconds:.0f} s: tried {step.tried} of {step.total} inputs"
    if isinstance(step, SettingsTried):
        state = f"tried {step.tried:,} of {step.total:,} settings"
    else:
        state = f"{count(step.pairs, 'pair')}, about {times(step.ratio)}"
    return f"timing for {seconds:.0f} s: {state}"


class Progress:
    def __init__(self, config: pytest.Config) -> None:
        self._capture = config.pluginmanager.get_plugin("capturemanager")
        self._next = time.monotonic() + _QUIET_SECONDS
        self._shown = self._logged_wait = False

    def _write(self, text: str, is_wait: bool = False) -> None:
        with self._capture.global_and_fixture_disabled() if self._capture else contextlib.nullcontext():
            if sys.stdout.isatty():  # The cursor goes back, so that pytest's own line is undisturbed.
                print(f"{_SAVE_CURSOR}{_NO_WRAP}{text}{_CLEAR_RIGHT}{_WRAP}{_RESTORE_CURSOR}", end="", flush=True)
            elif is_wait and not self._logged_wait:  # In a CI job's log, the run would seem to hang.
                self._logged_wait = True
                print(f"\nperfguard:{text}", flush=True)

    def __call__(self, step: Step, seconds: float) -> None:
        if (now := time.monotonic()) >= self._next:
            self._next, self._shown = now + _SECONDS_BETWEEN_LINES, True
            self._write(f" {_text(step, seconds)}", isinstance(step, WaitingForTurn))

    def close(self) -> None:
        if self._shown:
            self._write("")
