"""Make a recording out of sight, and move it into place in one step."""

import contextlib
import glob
import io
import itertools
import os
import random
import shutil
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from ...arrays.cases import Case
from ...arrays.changes import as_plain
from ...arrays.fingerprints import fingerprint
from ...comparison.recorder import Recorder
from ...equivalence.changes import with_changes
from ...equivalence.leaves import compare_values
from ...equivalence.tolerance import EXACT, GivenTolerances
from ...errors import NotCapturedError, PerfguardError
from ...findings import Finding
from ...log import logger
from ...results import OutputDiff, difference_text
from ...running.recorded import Answer
from ...wording import count, size_in_bytes
from .blocks import BlockWriter, size_of_file
from .forms import Entry, entry_as_plain, original_as_plain
from .inputs import inputs_of, misfit
from .playback import Playback, Wording

__tracebackhide__ = True

_ABANDONED_AFTER = 3600  # A copy that is this many seconds old was left by a run that was killed.
_SECONDS_TO_WAIT = 30
_PAUSES = 0.05, 0.5  # They vary, or two workers could keep getting in each other's way.


def _differing(old: Answer, new: Answer, tolerances: GivenTolerances) -> list[OutputDiff]:
    one, other = (as_plain(with_changes(each.run, each.run, ())[0]) for each in (old, new))
    try:
        return [leaf.output for leaf in compare_values(one, other, tolerances) if not leaf.output.ok]
    except PerfguardError as error:
        return [OutputDiff("", problem=str(error))]


def _largest_difference(old: Answer, new: Answer) -> float | None:
    """Give None if the outputs have another form, or differ in what is no number."""
    sizes = [None if each.problem or each.misplaced else each.max_abs for each in _differing(old, new, EXACT)]
    return None if None in sizes else max(filter(None, sizes), default=0)


def _agree(old: Playback, new: Playback) -> bool:
    return old.original.options == new.original.options and all(
        was
        and now
        and not (misfit(was.inputs, now.inputs, ()) or _differing(was.answer, now.answer, GivenTolerances()))
        for was, now in itertools.zip_longest(old.entries(), new.entries())
    )


def _changes(old: Playback, new: Playback) -> list[str]:
    counts, other_inputs, largest, has_other_form = [0, 0], 0, 0.0, False
    differs = fingerprint(old.original) != fingerprint(new.original)
    for was, now in itertools.zip_longest(old.entries(), new.entries()):
        counts = [counts[0] + bool(was), counts[1] + bool(now)]
        if was and now and fingerprint(entry_as_plain(was)) != fingerprint(entry_as_plain(now)):
            differs = True
            other_inputs += fingerprint(was.inputs) != fingerprint(now.inputs)
            size = _largest_difference(was.answer, now.answer)
            largest, has_other_form = max(largest, size or 0), has_other_form or size is None
    found = [
        f"it had {count(counts[0], 'case')}" * (counts[0] != counts[1]),
        f"other inputs in {count(other_inputs, 'case')}" * bool(other_inputs),
        f"outputs moved by up to {difference_text(largest)}" * bool(largest),
        "outputs differ in their form, or in what is no number" * has_other_form,
    ]
    return list(filter(None, found)) or ["the outputs are the same, and only the evidence is new"] * differs


def _replace(target: Path, source: io.BufferedIOBase) -> None:
    for left in target.parent.glob(f"{glob.escape(target.name)}.*.partial"):
        with contextlib.suppress(OSError):
            if left.stat().st_mtime < time.time() - _ABANDONED_AFTER:
                left.unlink()
    partial = target.with_name(f"{target.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with partial.open("xb") as file:
            source.seek(0)
            shutil.copyfileobj(source, file)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


class Renewal(Playback):
    """Each answer is written to ``scratch`` and read back, so that this run is judged as later ones will be.

    ``tell`` gets a line about what became of ``target``. One that ``is_taken`` stays, and has to agree.
    """

    is_being_made = True

    def __init__(
        self,
        recorder: Recorder,
        scratch: io.BufferedIOBase,
        target: Path,
        words: Wording,
        tell: Callable[[str], None],
        is_taken: bool,
    ) -> None:
        self._recorder, self._writer, self._target, self._tell = recorder, BlockWriter(scratch), target, tell
        self._is_taken = is_taken
        self._add(original_as_plain(recorder.original))
        super().__init__(scratch, words)

    def _add(self, values: Mapping[str, object]) -> None:
        try:
            self._writer.add(values)
        except NotCapturedError as error:
            raise PerfguardError(
                f"a case or its output cannot be recorded, since {error}. Keep that out of both."
            ) from None

    def answer_to(self, name: object, case: Case) -> tuple[Case, Answer]:
        inputs = inputs_of(case)
        self._add(entry_as_plain(Entry(inputs, self._recorder.answer_to(name, case))))
        return self._next_answer(name, case, inputs)

    def _news(self) -> tuple[str, list[str]]:
        try:
            with self._target.open("rb") as file:
                changes = _changes(Playback.verified(file, self._words), self)
        except FileNotFoundError:
            return "wrote", []
        except PerfguardError:
            logger.debug("the old recording cannot be read", exc_info=True)
            return "replaced", ["the old one could not be read"]
        return ("changed", changes) if changes else ("kept", ["nothing has changed"])

    def _publish(self) -> tuple[str, list[str]]:
        """Windows replaces no file that is open, as it may be in another worker of pytest-xdist."""
        deadline = time.monotonic() + _SECONDS_TO_WAIT
        while True:
            try:
                verb, details = self._news()  # That worker may have written the same meanwhile.
                if verb != "kept":
                    _replace(self._target, self._file)
                return verb, details
            except PermissionError as error:
                if os.name != "nt":
                    raise
                if time.monotonic() >= deadline:
                    raise PerfguardError(
                        f"the recording {self._words.path} cannot be replaced: {error.strerror}. "
                        "It is read-only, or another program has it open."
                    ) from None
            time.sleep(random.SystemRandom().uniform(*_PAUSES))

    def end(self) -> None:
        self._writer.finish()
        if self._is_taken:
            with self._target.open("rb") as file:
                if _agree(Playback.verified(file, self._words), self):
                    return
            raise PerfguardError(
                f"another check of this run has recorded {self._words.path} from other inputs or another original. "
                "Give each its own folder with recorded(path=)."
            )
        verb, details = self._publish()
        size = f"{count(self._answered, 'case')}, {size_in_bytes(size_of_file(self._file))}"
        self._tell(f"{verb} {self._words.path} ({size}){': ' * bool(details)}{'; '.join(details)}")

    def findings(self) -> Iterator[Finding]:
        return self._recorder.findings()
