"""A pass is about every call: look again at outputs that agreed on the first one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..arrays.cases import Case
from ..arrays.fingerprints import fingerprint
from ..findings import Finding, SideName, has_fault
from ..running.pair import SidePair
from ..running.runtime import Runtime
from ..running.side import AnySide
from ..running.unwritten import block_sizes
from ..timing.blocks import Clock
from .outputs import OutputComparison, judge_given_outputs

__tracebackhide__ = True

_QUICK_CALL = 0.01
_FEWEST_CONFIRMATIONS, _MOST_CONFIRMATIONS, _CONFIRMING_SECONDS = 2, 8, 1.0


@dataclass(frozen=True)
class RightOnlyAtFirst(Finding):
    side: SideName


@dataclass(frozen=True)
class ReferenceMoves(Finding):
    """Both sides have state or are random, so only their first calls could be compared."""

    sides: tuple[SideName, SideName]


def confirmations(clock: Clock) -> Iterator[int]:
    """How often to repeat an observation, since state that cycles, or a draw from few values, may repeat by chance."""
    deadline = clock.now() + _CONFIRMING_SECONDS
    for number in range(_MOST_CONFIRMATIONS):
        if number >= _FEWEST_CONFIRMATIONS and clock.now() > deadline:
            return
        yield number


class FirstAnswers:
    """Fingerprints of two outputs that agreed, which later calls are held to."""

    def __init__(self, pair: SidePair[AnySide], case: Case, first: OutputComparison, runtime: Runtime) -> None:
        assert first.outputs and first.compared
        self._pair, self._case, self._runtime = pair, case, replace(runtime, rerun=False)
        self._reference, self._candidate = self._fingerprint(first.compared[0]), self._fingerprint(first.outputs[1])
        self._returned_by_reference = self._fingerprint(first.outputs[0]) if pair.options.post else self._reference
        self._sizes = block_sizes(first.outputs[1])

    @classmethod
    def after(
        cls, pair: SidePair[AnySide], case: Case, findings: Sequence[Finding], runtime: Runtime
    ) -> "FirstAnswers | None":
        """``None`` if no outputs were compared."""
        first = next((finding for finding in findings if isinstance(finding, OutputComparison)), None)
        return cls(pair, case, first, runtime) if first else None

    def _fingerprint(self, output: Any) -> object:
        return fingerprint(self._pair.without_left_out(output))

    def is_first_answer(self, outputs: tuple[Any, Any]) -> bool:
        return self._fingerprint(self._pair.post(outputs)[0]) == self._reference

    def only_reference_moved(self, outputs: tuple[Any, Any]) -> bool:
        """In the outputs as they were returned, before ``post``."""
        return (
            self._fingerprint(outputs[1]) == self._candidate
            and self._fingerprint(outputs[0]) != self._returned_by_reference
        )

    def _reference_repeats(self, candidate_output: Any) -> bool:
        pair = self._pair
        return self.is_first_answer(
            (pair.reshape(pair.reference.output(self._case), candidate_output), candidate_output)
        )

    def _reference_is_steady(self, candidate_output: Any) -> bool:
        return all(self._reference_repeats(candidate_output) for _ in confirmations(self._runtime.clock))

    def after_timing(self, candidate_seconds: float) -> list[Finding]:
        """If the reference still gives its first answer, the candidate must too."""
        pair = self._pair
        # Twice where it costs little, for a side that is wrong on every other call.
        for _ in range(2 if candidate_seconds < _QUICK_CALL else 1):
            later = pair.candidate.output(self._case, stale_sizes=self._sizes)
            if self._fingerprint(later) == self._candidate:
                del later  # before the next one is made
                continue
            outputs = pair.reshape(pair.reference.output(self._case), later), later
            if not self.is_first_answer(outputs):
                return [ReferenceMoves(pair.names)]
            if has_fault(findings := judge_given_outputs(pair, outputs, self._case, self._runtime)):
                is_steady = self._reference_is_steady(later)
                return [*findings, RightOnlyAtFirst(pair.candidate.name)] if is_steady else [ReferenceMoves(pair.names)]
            del later, outputs, findings
        return []
