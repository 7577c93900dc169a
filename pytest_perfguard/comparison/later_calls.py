"""A pass is about every call, so a candidate that was timed must still give the answer."""

from dataclasses import replace

from ..arrays.cases import Case
from ..arrays.changes import as_plain
from ..arrays.fingerprints import fingerprint
from ..arrays.nested import unwrap_single
from ..arrays.runs import Run
from ..equivalence.align import WHOLE
from ..equivalence.changes import pairs_of, with_changes
from ..equivalence.judge import Score
from ..findings import Cause, Finding, Note
from ..running.unwritten import block_sizes
from ..timing.blocks import Clock
from ..wording import some
from .evidence import judge_unasked
from .outputs import findings_of
from .pair import SidePair, SideType

__tracebackhide__ = True

_QUICK_CALL = 0.01  # Below these seconds a second call costs little, and finds a side that is wrong every other time.


class FirstAnswers:
    """Fingerprints of two outputs that agreed, which later calls are held to."""

    def __init__(self, score: Score) -> None:
        self._left_out, self._names = score.rules.left_out, score.rules.argument_names
        self._reference, self._candidate = self._fingerprint(score.outputs[0]), self._of_run(score.runs[1])
        self._posted = self._fingerprint(score.posted[0]) if score.rules.options.post else self._reference
        self.sizes = block_sizes(score.runs[1].output)

    def _fingerprint(self, output: object) -> object:
        if self._left_out:
            output = [each.reference for each in pairs_of(output, output) if each.name not in self._left_out]
        return fingerprint(unwrap_single(as_plain(output)))

    def _of_run(self, run: Run) -> object:
        return self._fingerprint(with_changes(run, run, self._names)[0])

    def is_candidates(self, run: Run) -> bool:
        return self._of_run(run) == self._candidate

    def has_same_reference(self, score: Score) -> bool:
        return self._fingerprint(score.posted[0]) == self._posted

    def only_reference_moved(self, score: Score) -> bool:
        """Look at the outputs as they were returned, before ``post``."""
        return self.is_candidates(score.runs[1]) and self._fingerprint(score.outputs[0]) != self._reference


def judge_later_calls(
    pair: SidePair[SideType], case: Case, reference: Run, first: FirstAnswers, seconds: float, clock: Clock
) -> tuple[list[Finding], SidePair[SideType]]:
    """Hold the candidate, whose call takes ``seconds``, to the reference's first run.

    The pair that comes back leaves out the outputs in which both sides have turned out to move.
    """
    for _ in range(2 if seconds < _QUICK_CALL else 1):
        later = pair.candidate.run(case, stale_sizes=first.sizes)
        if not first.is_candidates(later):
            score = judge_unasked(pair, case, (reference, later), clock)
            if not score.ok:
                cause = Cause(
                    f"the first call of the {pair.candidate.name.role} agreed, and this is one after timing, when the "
                    "other side still gave its first answer; look for state that lasts between calls, such as a "
                    "buffer that is not cleared"
                )
                return [*findings_of(score, case), cause], pair
            if moving := score.rules.left_out - pair.rules.left_out:
                what = "their output" if moving == {WHOLE} else some(sorted(moving), 3)
                note = Note(f"both sides change {what} from call to call, so only their first calls were compared")
                return [note], replace(pair, rules=score.rules)
            del score
        del later  # It goes before the next one is made.
    return [], pair
