"""A pass is about every call: look again at outputs that agreed on the first one."""

import contextlib
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...arrays.fingerprints import fingerprint
from ...findings import Finding, SideName, has_fault
from ...log import logger
from ...running.inputs import Inputs
from ...running.kept_buffers import overwritten
from ...running.nudging import float_bytes, nudged
from ...running.pair import SidePair
from ...running.runtime import Runtime
from ...running.side import AnySide, Side
from ...running.unwritten import block_sizes
from ...timing.result import Timing
from .outputs import OutputComparison, judge_given_outputs

_QUICK_CALL = 0.01
_STEADY_CALLS, _STEADY_SECONDS = 8, 1.0
# Bytes a second that no processor core, and no device, reads. Nothing that is slower gets a second look.
_CORE_READS, _DEVICE_READS = 1e11, 2e13
_TRIVIAL_CALL = 1e-5
_FAR_SLOWER = 20


@dataclass(frozen=True)
class RightOnlyAtFirst(Finding):
    side: SideName


@dataclass(frozen=True)
class ReferenceMoves(Finding):
    """Both sides have state or are random, so only their first calls could be compared."""

    sides: tuple[SideName, SideName]


@dataclass(frozen=True)
class IgnoresInput(Finding):
    side: SideName


@dataclass(frozen=True)
class TimedOnCache(Finding):
    side: SideName
    uncached_seconds: float


@dataclass(frozen=True)
class ReturnsOthersBuffer(Finding):
    """The candidate leaves part of the reference's answer standing, in a buffer that both return."""

    sides: tuple[SideName, SideName]


class FirstAnswers:
    """Fingerprints of two outputs that agreed, which later calls are held to."""

    def __init__(self, pair: SidePair[AnySide], inputs: Inputs, first: OutputComparison, runtime: Runtime) -> None:
        assert first.outputs and first.compared
        self._pair, self._inputs, self._runtime = pair, inputs, replace(runtime, rerun=False)
        self._reference, self._candidate = fingerprint(first.compared[0]), fingerprint(first.outputs[1])
        self._sizes = block_sizes(first.outputs[1])

    @classmethod
    def after(
        cls, pair: SidePair[AnySide], inputs: Inputs, findings: Sequence[Finding], runtime: Runtime
    ) -> "FirstAnswers | None":
        """``None`` if no outputs were compared."""
        first = next((finding for finding in findings if isinstance(finding, OutputComparison)), None)
        return cls(pair, inputs, first, runtime) if first else None

    def _candidate_repeats(self, inputs: Inputs) -> bool:
        __tracebackhide__ = True
        return fingerprint(self._pair.candidate.output(inputs, stale_sizes=self._sizes)) == self._candidate

    def _is_first_answer(self, outputs: tuple[Any, Any]) -> bool:
        __tracebackhide__ = True
        return fingerprint(self._pair.post(outputs)[0]) == self._reference

    def _reference_repeats(self, candidate_output: Any) -> bool:
        __tracebackhide__ = True
        pair = self._pair
        return self._is_first_answer(
            (pair.reshape(pair.reference.output(self._inputs), candidate_output), candidate_output)
        )

    def _reference_is_steady(self, candidate_output: Any) -> bool:
        """A few more calls, since state that cycles, or a draw from few values, may repeat by chance."""
        __tracebackhide__ = True
        clock = self._runtime.clock
        deadline = clock.now() + _STEADY_SECONDS
        for number in range(_STEADY_CALLS):
            if number >= 2 and clock.now() > deadline:
                break
            if not self._reference_repeats(candidate_output):
                return False
        return True

    def _judge(self, outputs: tuple[Any, Any], inputs: Inputs | None = None) -> list[Finding]:
        __tracebackhide__ = True
        return judge_given_outputs(self._pair, outputs, inputs or self._inputs, self._runtime)

    def after_timing(self, candidate_seconds: float) -> list[Finding]:
        """If the reference still gives its first answer, the candidate must too."""
        __tracebackhide__ = True
        pair = self._pair
        # Twice where it costs little, for a side that is wrong on every other call.
        for _ in range(2 if candidate_seconds < _QUICK_CALL else 1):
            later = pair.candidate.output(self._inputs, stale_sizes=self._sizes)
            if fingerprint(later) == self._candidate:
                del later  # before the next one is made
                continue
            outputs = pair.reshape(pair.reference.output(self._inputs), later), later
            if not self._is_first_answer(outputs):
                return [ReferenceMoves(pair.names)]
            if has_fault(findings := self._judge(outputs)):
                is_steady = self._reference_is_steady(later)
                return [*findings, RightOnlyAtFirst(pair.candidate.name)] if is_steady else [ReferenceMoves(pair.names)]
            del later, outputs, findings
        return []

    def in_a_shared_buffer(self, buffers: Sequence[Any]) -> list[Finding]:
        """Both sides return these very arrays, so the candidate may have found the answer in them."""
        __tracebackhide__ = True
        pair = self._pair
        with _no_finding_on_error("write to a buffer that both sides return"):
            with overwritten(buffers):
                reference = pair.reference.output(self._inputs)
            with overwritten(buffers):
                candidate = pair.candidate.output(self._inputs)
            outputs = pair.reshape(reference, candidate), candidate
            # A reference that does not write its answer again returns a constant, and the candidate may too.
            if self._is_first_answer(outputs) and has_fault(findings := self._judge(outputs)):
                return [*findings, ReturnsOthersBuffer(pair.names)]
        return []

    def _does_no_work(self, candidate: Side, timing: Timing) -> bool:
        """Whether it is too fast to have read its input, or hands back an array that it does not write to."""
        __tracebackhide__ = True
        speed = _DEVICE_READS if candidate.uses_device else _CORE_READS * max(1.0, timing.cores[1])
        to_read = float_bytes(self._inputs)
        reference_seconds, seconds = timing.seconds
        if not to_read or reference_seconds < to_read / speed:  # the task needs only part of its input
            return False
        if kept := list(candidate.kept_buffers.alive().values()):
            if seconds > max(to_read / speed, _TRIVIAL_CALL):
                return False
            with overwritten(kept):  # one that works on buffers bound beforehand writes them again
                return not self._candidate_repeats(self._inputs)
        return seconds < to_read / speed

    def on_changed_inputs(self, candidate: Side, timing: Timing) -> list[Finding]:
        """For a candidate that passed a limit on speed."""
        __tracebackhide__ = True
        pair = self._pair
        with _no_finding_on_error("call the candidate on changed inputs"):
            if not self._does_no_work(candidate, timing):
                return []
            changed = nudged(self._inputs)
            output = candidate.output(changed)
            if fingerprint(output) != self._candidate:
                seconds = candidate.last_call_seconds
                is_cached = seconds > max(
                    _FAR_SLOWER * timing.seconds[1], timing.seconds[0] / _FAR_SLOWER, _TRIVIAL_CALL
                )
                return [TimedOnCache(candidate.name, seconds)] if is_cached else []
            findings = self._judge((pair.reshape(pair.reference.output(changed), output), output), changed)
            if has_fault(findings) and self._reference_is_steady(output):
                return [*findings, IgnoresInput(candidate.name)]
        return []


@contextlib.contextmanager
def _no_finding_on_error(attempt: str) -> Iterator[None]:
    """The user never asked for these calls, so what they raise or warn is held against nobody."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except Exception:
        logger.debug("could not %s", attempt, exc_info=True)
