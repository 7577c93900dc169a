"""Put the recording itself in the place of ``recorded(...)``, for as long as a check and its bundle need it."""

import contextlib
import io
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import cast

from ..backends.sides import Recorded
from ..bundle.file_names import GIT_ATTRIBUTES
from ..checks.check import Assertion
from ..checks.compare import COMPARE
from ..errors import PerfguardError
from ..options import Options
from ..running.recorded import Recording
from .examples import in_example
from .recording_places import RECORDINGS, SUFFIX, RecordingPlace, shown

__tracebackhide__ = True


def _refuse_what_needs_the_original(options: Options) -> None:
    if options.vary:
        raise PerfguardError(
            "vary needs the original's answers to new inputs, which a recording lacks. Give vary=False, and record "
            "more inputs with cases=."
        )
    for limit in COMPARE.limits_in(options):
        raise PerfguardError(
            f"{limit.name} needs the original on this machine, and the reference is a recording. Give "
            f"{limit.name}=None. To guard the candidate's speed, run pytest with --perfguard-against."
        )
    if in_example():
        raise PerfguardError("a recording is for fixed inputs, and Hypothesis draws new ones. Give cases= instead.")


def _make_folder(folder: Path) -> None:
    """A project may tell git that all its files are text, whose line ends git would then convert."""
    folder.mkdir(parents=True, exist_ok=True)
    top = folder.parent.parent if folder.parent.parent.name == RECORDINGS else folder
    with contextlib.suppress(FileExistsError), (top / GIT_ATTRIBUTES).open("xb") as file:
        file.write(f"*{SUFFIX} -text\n".encode())


@contextlib.contextmanager
def _nameless_file(folder: Path) -> Iterator[io.BufferedIOBase]:
    """A run that is killed leaves nothing of it behind."""
    with tempfile.TemporaryFile(dir=folder) as file:
        yield cast(io.BufferedIOBase, file)


def _opened(recorded: Recorded, assertion: Assertion, place: RecordingPlace, stack: contextlib.ExitStack) -> Recording:
    from ..bundle.recordings.playback import Playback, Wording
    from ..bundle.recordings.renewal import Renewal
    from ..comparison.recorder import Recorder

    words = Wording(shown(place.file, place.seen_from), place.remedy)
    recorder = Recorder(recorded.make, assertion.options, assertion.cases is not None) if place.renews else None
    try:
        if recorder:
            stack.callback(recorder.close)
            _make_folder(place.file.parent)
            scratch = stack.enter_context(_nameless_file(place.file.parent))
            return Renewal(recorder, scratch, place.file, words, place.tell, place.is_taken)
        playback = Playback.verified(stack.enter_context(place.file.open("rb")), words)
    except FileNotFoundError:
        raise words.error("does not exist") from None
    except OSError as error:
        verb, advice = "written" if recorder else "read", " path= names a folder." * bool(recorded.folder)
        raise PerfguardError(f"the recording {words.path} cannot be {verb}: {error.strerror}.{advice}") from None
    playback.refuse_other_options(assertion.options)
    return playback


@contextlib.contextmanager
def with_recording(assertion: Assertion, place_in: Callable[[Path | None], RecordingPlace]) -> Iterator[Assertion]:
    """``place_in`` gets the folder that the user has named, if any."""
    reference = assertion.callables.get("reference")
    if not isinstance(reference, Recorded | Recording):
        yield assertion
        return
    _refuse_what_needs_the_original(assertion.options)
    with contextlib.ExitStack() as stack:
        if isinstance(reference, Recorded):
            reference = _opened(reference, assertion, place_in(reference.folder), stack)
        yield replace(assertion, callables={**assertion.callables, "reference": reference})
