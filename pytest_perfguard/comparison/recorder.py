"""Run the original for a recording.

Nobody knows yet in which outputs a candidate will differ, so each case gets all the calls that evidence.py lists.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from ..arrays.cases import Case
from ..arrays.fingerprints import fingerprint
from ..arrays.randomness import RandomState, changed_states, random_state, set_random_state
from ..arrays.runs import OutputMemory, Run
from ..arrays.weights import Weights
from ..backends.runners import names_of
from ..backends.sides import runner_for
from ..backends.state import limit_threads
from ..equivalence.excuses import Evidence, NoTruth, distance_between
from ..equivalence.judge import Rules, Score, judge
from ..equivalence.numeric import Compared
from ..equivalence.tolerance import is_float, precision_of, sample, widened
from ..errors import PerfguardError, add_note
from ..findings import Finding
from ..inputs.given import Buffers, case_text
from ..log import logger
from ..options import Options
from ..running.blame import SideRaisedError
from ..running.broken_device import DeviceBrokenError
from ..running.differentiating import GradientPlan
from ..running.recorded import Answer, Movement, Original
from ..running.side import Side
from ..wording import error_line
from .evidence import SAMPLED_VALUES, nudged_rounds, run_of_truth, sought_truth, unasked, with_movement
from .float64 import moved_in_float64
from .gradients import parameters_of, sample_of

__tracebackhide__ = True

_ROLE = "original"


def _is_coarse(leaf: Compared, evidence: Evidence) -> bool:
    """A bug can hide in such an output's rounding, so that both sides may have to be compared in float64."""
    assert leaf.numeric
    values, truth = leaf.numeric[0], evidence.truth.get(leaf.output.path)
    if truth is None or truth.shape != values.shape:
        return False
    return values.itemsize == 2 or distance_between(values, truth) > precision_of(np.dtype(np.float32)).rtol


def _movements(leaves: Sequence[Compared], evidence: Evidence) -> Iterator[Movement]:
    for leaf in leaves if evidence.movement else ():
        assert leaf.numeric
        values = leaf.numeric[0]
        distances = evidence.movement.get(leaf.output.path, np.zeros(values.shape))
        # Only float64 has values that lie outside float32's range.
        distances = distances.astype(np.float32 if values.real.itemsize < distances.itemsize else np.float64)
        yield Movement(leaf.output.path, widened(sample(values, SAMPLED_VALUES)), distances)


class Recorder:
    """One side gives the runs, with one call for each case. If those may move its state, a twin gives the evidence."""

    def __init__(self, make: Callable[[], object], options: Options, has_cases: bool) -> None:
        self._make, self._options = make, replace(options, strict=("array",))  # A later check may be strict.
        self._side = self._new_side()
        runner = self._side.runner
        parameters = parameters_of(runner) if options.grad else {}
        parameters = {name: each._replace(values=sample_of(each)) for name, each in parameters.items()}
        self.original = Original(names_of(runner), parameters, options.grad, options.truth is not None)
        self._first_state = runner.own_state() if has_cases else None
        self._witness: Side | NoTruth | None = None if has_cases else self._side
        self._buffers: Buffers = {}
        self._is_disturbed = False

    def _new_side(self) -> Side:
        before = random_state()
        try:
            target = self._make()
        except Exception as error:
            add_note(error, "perfguard: the function in recorded() raised this. Record where the original can run.")
            raise
        finally:
            set_random_state(before)  # A later run does not call it, and must draw the same inputs.
        if target is None:
            raise PerfguardError("the function in recorded() returns None. Have it return the original.")
        plan = GradientPlan(names_of(runner_for(target, "result of the function in recorded()")))
        return Side(_ROLE, target, self._options, gradients=plan)

    def close(self) -> None:
        for side in {self._side, self._witness if isinstance(self._witness, Side) else self._side}:
            side.close()

    def findings(self) -> Iterator[Finding]:
        return self._side.findings()

    def answer_to(self, name: object, case: Case) -> Answer:
        """The global random state stays as it is."""
        start = random_state()
        try:
            with limit_threads(self._options.threads):
                return self._answer_to(case, start)
        except (SideRaisedError, DeviceBrokenError) as raised:
            if name is not None:
                add_note(raised.error, f"perfguard: this was on {case_text(name)}")
            raise raised.error from None
        finally:
            set_random_state(start)

    def _find_witness(self) -> Side | NoTruth:
        if self._first_state is not None and self._first_state == self._side.runner.own_state():
            return self._side
        try:
            return self._new_side()
        except Exception as error:  # Two large models may not fit.
            logger.debug("there is no second original", exc_info=True)
            return NoTruth("cannot widen", f"a second one could not be made: {error_line(error)}")

    def _answer_to(self, case: Case, start: RandomState) -> Answer:
        if self._is_disturbed:
            raise PerfguardError(
                "the original gave another result when it ran again on the case before this one, and the function in "
                "recorded() cannot make a second one with a state of its own. Have that function create the state or "
                "the generator, as in a closure or an object, or pass it as an argument."
            )
        self._side.start_from(start, self._buffers)
        run = self._side.run(case)._replace(memory=OutputMemory())
        shapes = self._side.differentiation.shapes if self._side.differentiation else ()
        answer = Answer(run, changed_states(start, run.random_end or start), shapes)
        self._witness = witness = self._witness or self._find_witness()
        if isinstance(witness, NoTruth):
            answer = answer._replace(truth=witness)
        else:
            witness.start_from(start, self._buffers)
            with unasked():
                answer = self._with_evidence(witness, answer, case)
            is_the_same = witness.runner.model is self._side.runner.model
            self._is_disturbed = bool(is_the_same and answer.again and not self._repeats(run, answer.again))
        self._buffers = {**self._buffers, **run.new_buffers}
        return answer

    def _against_itself(self, run: Run, options: Options) -> Score:
        rules = Rules(options, (self._side.name, self._side.name), self.original.argument_names, is_among_cases=True)
        return judge(run, run, rules)

    def _repeats(self, run: Run, again: Run) -> bool:
        score = self._against_itself(run, self._options)
        return not score.not_repeated_in(score.as_reference(again))

    def _for_any_tolerances(self, run: Run) -> Score | None:
        """Tests with other tolerances share a recording."""
        options = self._options
        try:
            return self._against_itself(run, Options(grad=options.grad, post=options.post, truth=options.truth))
        except Exception:  # That may be why the user has a check of their own.
            logger.debug("the original's outputs cannot be compared by tolerances", exc_info=True)
            return None

    def _with_evidence(self, side: Side, answer: Answer, case: Case) -> Answer:
        weights = Weights()
        if (score := self._for_any_tolerances(answer.run)) is None:
            return answer
        leaves = [leaf for leaf in score.leaves if leaf.numeric and is_float(leaf.numeric[0].dtype)]
        truth, evidence = sought_truth(side, case, score, leaves, weights)
        if any(_is_coarse(leaf, evidence) for leaf in leaves):
            moved = run_of_truth(side, moved_in_float64(case), score)
            answer = answer._replace(moved_truth=moved if isinstance(moved, Run) else None)
        evidence = [Evidence(), *(nudged_rounds(side, case, score, leaves, Evidence()) if leaves else ())][-1]
        again = side.run(case)  # This comes last, and so shows any state that the other calls have moved.
        if fingerprint([again.output, again.changes]) != fingerprint([answer.run.output, answer.run.changes]):
            answer = answer._replace(again=again)
            evidence = with_movement(evidence, score, leaves, score.as_reference(again))
        return answer._replace(truth=truth, weights=weights.total, movements=list(_movements(leaves, evidence)))
