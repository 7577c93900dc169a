"""The host of a check that no pytest test surrounds."""

import functools
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import NoReturn

from ..bundle.file_names import Origin
from ..bundle.run_room import RunRoom
from ..caches import cached
from ..checks.catalog import CHECKS
from ..checks.check import Assertion, Check
from ..errors import NoValuesError, PerfguardError
from ..options import Level, Options, to_switch
from ..own_code import nearest_users_frame
from ..results import Result
from ..running.runtime import Runtime
from .examples import Positions, in_example, is_searching
from .finishing import deliver, finish
from .host import DEFAULT_BUNDLE_SIZE, DEFAULT_DIRECTORY, BundlePlace
from .levels import call_level, merge_for_backend, refuse_values_by_backend
from .recording_places import SWITCH, RecordingPlace, file_in, folder_of
from .recordings import with_recording

__tracebackhide__ = True

_positions = defaultdict[str, Positions](Positions)
_recordings = defaultdict[Path, Positions](Positions)
_room = RunRoom(DEFAULT_BUNDLE_SIZE)  # Outside pytest, the process is the run.


@cached()
def _caller_name(file_name: str, class_name: str | None, function: str, directory: str) -> str:
    """Give a name like a pytest id: the file, the class if there is one, and the function."""
    file = Path(file_name)
    shown = file.relative_to(directory).as_posix() if file.is_relative_to(directory) else file.name
    return "::".join(filter(None, [shown, class_name, file.stem if function == "<module>" else function]))


def _next_origin(frame: FrameType | None) -> Origin:
    caller = "script"
    if frame:
        class_name = type(frame.f_locals["self"]).__name__ if "self" in frame.f_locals else None
        caller = _caller_name(frame.f_code.co_filename, class_name, frame.f_code.co_name, os.getcwd())  # noqa: PTH109
    return Origin(caller, _positions[caller].next(), backend=None)


def _by_the_environment(file: Path) -> RecordingPlace:
    try:
        renews = to_switch(os.environ.get(SWITCH, "").strip() or False)
    except ValueError:
        raise PerfguardError(f"the environment variable {SWITCH} must be 1 or 0.") from None
    remedy = f"To record it, run this where the original can run, with the environment variable {SWITCH}=1."
    return RecordingPlace(file, Path.cwd(), renews, remedy, lambda line: print(f"perfguard: {line}", file=sys.stderr))


def _skip(reason: str) -> NoReturn:
    import unittest

    raise unittest.SkipTest(reason)


@cached()
def _place_in(directory: str) -> BundlePlace:
    # The same line of a script may check another model in each run, so nothing tells that a bundle is out of date.
    return BundlePlace(
        Path(directory, DEFAULT_DIRECTORY), Path(directory), "another working directory", _room, replaces=False
    )


@dataclass(frozen=True)
class StandaloneHost:
    """The fields are for a check that pytest runs outside any test, as in a module's fixture."""

    place: BundlePlace = field(default_factory=lambda: _place_in(os.getcwd()))  # noqa: PTH109
    overrides: Level = field(default_factory=dict)
    defaults: Level = field(default_factory=dict)
    timing: bool = True
    backend: str | None = None
    place_of_recording: Callable[[Path], RecordingPlace] = _by_the_environment

    def options_for(self, check: Check, given: Mapping[str, object]) -> Options:
        level = call_level(given, check.name, check.limits, check.is_comparison)  # no other revision is at hand
        refuse_values_by_backend(level, "outside a test no backend is the current one. Give one value.")
        return merge_for_backend([self.overrides, level, self.defaults], self.backend)

    def _recording_place(self, caller: Path, origin: Origin, folder: Path | None) -> RecordingPlace:
        if folder:
            return self.place_of_recording(file_in(folder))
        if not caller.is_file():
            raise PerfguardError("this check is in no file beside which its recording could lie. Give recorded(path=).")
        folder = folder_of(caller.absolute(), origin.test.partition("::")[2])
        return self.place_of_recording(file_in(folder, _recordings[folder].next()))

    def run(self, assertion: Assertion) -> Result:
        frame, _ = nearest_users_frame()
        origin, runtime = _next_origin(frame), Runtime(timing=self.timing, diagnoses=not is_searching())
        caller = Path(frame.f_code.co_filename if frame else "")
        try:
            with with_recording(assertion, functools.partial(self._recording_place, caller, origin)) as ready:
                return deliver(finish(CHECKS[assertion.check].run(ready, runtime), origin, self.place), _skip)
        except NoValuesError:
            if not in_example():
                raise
            return Result("pass")
        finally:
            if runtime.diagnosis.was_interrupted:  # Python prints the failure too, as this exception's context.
                raise KeyboardInterrupt
