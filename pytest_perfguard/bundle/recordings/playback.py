"""Read a recording case by case, and hold each case to the stored inputs."""

import contextlib
import io
import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ...arrays.cases import Case
from ...errors import PerfguardError
from ...findings import Finding, Note
from ...inputs.given import case_text, plain_name
from ...log import logger
from ...options import Options
from ...running.recorded import Answer, Recording
from ...wording import count, error_line, some
from .blocks import FIRST_BLOCK, Block, BlockWriter, UnreadableError, block_at, read_block, verify
from .forms import Entry, entry_as_plain, entry_from, original_as_plain, original_from, stand_in_for
from .inputs import Inputs, inputs_of, misfit, with_stored_values

__tracebackhide__ = True


class Wording(NamedTuple):
    path: str
    remedy: str

    def error(self, trouble: str) -> PerfguardError:
        return PerfguardError(f"the recording {self.path} {trouble}.\n{self.remedy}")


class Playback(Recording):
    """Secrets that it holds as marks are looked up in ``environment``."""

    def __init__(self, file: io.BufferedIOBase, words: Wording, environment: Mapping[str, str] = os.environ) -> None:
        self._file, self._words, self._environment = file, words, environment
        self._unset: dict[str, None] = {}
        self._answered = self._replaced = 0
        self._positions: dict[object, int] = {}  # These are of the cases that have a name.
        with self._reading():
            first = next(self._blocks(FIRST_BLOCK))
            self.original = original_from(self._values(first))
        self._first_entry = self._next_entry = first.end

    @classmethod
    def verified(
        cls, file: io.BufferedIOBase, words: Wording, environment: Mapping[str, str] = os.environ
    ) -> "Playback":
        try:
            verify(file)
        except UnreadableError as error:
            raise words.error(str(error)) from None
        return cls(file, words, environment)

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except PerfguardError:
            raise
        except ImportError as error:
            raise PerfguardError(
                f"the recording {self._words.path} holds a value of {error.name or error}, so install that."
            ) from None
        except Exception as error:
            logger.debug("%s cannot be read", self._words.path, exc_info=True)
            raise self._words.error(f"cannot be read ({error_line(error)})") from None

    def _blocks(self, offset: int) -> Iterator[Block]:
        while block := block_at(self._file, offset):
            yield block
            offset = block.end

    def _values(self, block: Block) -> dict[str, Any]:
        values, unset = read_block(self._file, block, stand_in_for, self._environment)
        self._unset.update(dict.fromkeys(unset))
        return values

    def entries(self) -> Iterator[Entry]:
        with self._reading():
            for block in self._blocks(self._first_entry):
                yield entry_from(self._values(block))

    def refuse_other_options(self, options: Options) -> None:
        asked = self.original._replace(has_gradients=options.grad, is_truth_given=options.truth is not None).options
        for name, was_asked in self.original.options.items():
            if asked[name] != was_asked:
                raise self._words.error(f"was made {'with' if was_asked else 'without'} {name}, unlike this check")

    def answer_to(self, name: object, case: Case) -> tuple[Case, Answer]:
        return self._next_answer(name, case, inputs_of(case))

    def _next_answer(self, name: object, case: Case, today: Inputs) -> tuple[Case, Answer]:
        with self._reading():
            block = block_at(self._file, self._next_entry)
            entry = block and entry_from(self._values(block))
        if not (block and entry):
            raise self._words.error(f"has only {count(self._answered, 'case')}, and none for {case_text(name)}")
        if difference := misfit(entry.inputs, today, self.original.argument_names):
            where = "" if name is None else f" in {case_text(name)},"
            unset = f"; it holds a mark for the secret in {some(self._unset)}, which is not set" * bool(self._unset)
            advice = "If they were not meant to change, seed them, and give a file as a Path"
            raise self._words.error(f"is for other inputs:{where} {difference}{unset}.\n{advice}")
        if name is not None and name != self._answered:
            self._positions[plain_name(name)] = self._answered
        fitted = with_stored_values(case, entry.inputs, today)
        self._next_entry, self._answered = block.end, self._answered + 1
        self._replaced += fitted is not case
        return fitted, entry.answer

    def end(self) -> None:
        with self._reading():
            total = self._answered + sum(1 for _ in self._blocks(self._next_entry))
        if total != self._answered:
            raise self._words.error(f"has {count(total, 'case')}, and this check has only {self._answered:,}")

    def findings(self) -> Iterator[Finding]:
        if self._replaced:
            where = f" of {count(self._replaced, 'case')}" * (self._answered > 1)
            yield Note(f"the inputs{where} differ slightly from the recorded ones, so the candidate got those")
        if self._unset:
            yield Note(f"the recording holds a mark for the secret in {some(self._unset)}, which is not set")

    def write_excerpt(self, names: Sequence[Any], file: io.BufferedIOBase) -> None:
        """Write a recording of only these cases, in this order."""
        positions = [self._positions.get(name, name) for name in names]
        wanted, blocks = set(positions), itertools.islice(self._blocks(self._first_entry), max(positions) + 1)
        found = {position: block for position, block in enumerate(blocks) if position in wanted}
        writer = BlockWriter(file)
        writer.add(original_as_plain(self.original))
        for position in positions:
            writer.add(entry_as_plain(entry_from(self._values(found[position]))))
        writer.finish()
