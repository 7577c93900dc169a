"""What a recording holds, and the side that gives its answers."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ..arrays.cases import Case
from ..arrays.gradients import NO_PARTNER, Differentiated
from ..arrays.libraries import Array
from ..arrays.randomness import RandomState, random_state, set_random_state
from ..arrays.runs import Run
from ..backends.runners import Runner
from ..equivalence.excuses import NoTruth
from ..findings import Finding
from ..options import Options
from .differentiating import GradientPlan, Parameter, Shape, parameter_label
from .side import Side

__tracebackhide__ = True


class Original(NamedTuple):
    """What is known of the recorded side, whatever the case."""

    argument_names: Sequence[str]
    parameters: Mapping[str, Parameter]  # These are known only under ``grad``.
    has_gradients: bool
    is_truth_given: bool

    @property
    def options(self) -> dict[str, bool]:
        """Whether it was recorded with each option that a check of it has to share."""
        return {"grad=True": self.has_gradients, "truth=": self.is_truth_given}


class Movement(NamedTuple):
    """How far each element of one output moves, when the original runs again or on nudged inputs."""

    name: str
    sample: Array  # These values tell which output it is, since the candidate has a say in the names.
    distances: Array


class Answer(NamedTuple):
    """What the original did with one case, and the evidence about that."""

    run: Run
    # These are the states before and after the call, of only those libraries from which it drew.
    drawn: tuple[Mapping[str, Any], Mapping[str, Any]] = ({}, {})
    upstream_shapes: Sequence[Shape] = ()
    again: Run | None = None  # This is None if a second run gave the same bits.
    truth: Run | NoTruth | None = None
    moved_truth: Run | None = None  # Only a coarse original has this run on slightly other inputs in float64.
    weights: int = 0  # This stands for the 16-bit weights that took part in the truth.
    movements: Sequence[Movement] = ()


class Recording(ABC):
    """The original's answers, in the order of their cases."""

    original: Original
    is_being_made = False  # If so, it needs to see all cases, whatever becomes of the check.

    @abstractmethod
    def answer_to(self, name: object, case: Case) -> tuple[Case, Answer]:
        """Give the next answer, and the case with the stored values. This raises if the inputs do not fit."""

    @abstractmethod
    def end(self) -> None:
        """Say that there are no more cases."""

    @abstractmethod
    def findings(self) -> Iterator[Finding]: ...


class _NothingToRun(Runner):
    is_a_model = True  # It has no state that a bundle could miss.

    def parameters(self) -> Mapping[str, Any] | None:
        parameters: Mapping[str, Parameter] = self.model.original.parameters
        return parameters


def _state_with(drawn: Mapping[str, Any], state: RandomState) -> RandomState:
    """The original may have drawn from a library or a device that is not here."""

    def merged(own: Any, stored: Any) -> Any:
        return {key: stored.get(key, each) for key, each in own.items()} if isinstance(own, dict) else stored

    found = {name: merged(own, drawn[name]) for name, own in state.by_library.items() if name in drawn}
    return RandomState({**state.by_library, **found}) if found else state


class RecordedSide(Side):
    """It knows only the case that it has been turned to, so no step may give it another."""

    answer: Answer

    def __init__(self, recording: Recording, options: Options, gradients: GradientPlan) -> None:
        super().__init__("recorded reference", _NothingToRun(recording), options, gradients=gradients)
        self._recording, self._plan = recording, gradients

    def turn_to(self, name: object, case: Case) -> Case:
        """Give the case for the candidate, and set the global random state to where the original began."""
        self.answer = Answer(Run(None))  # The last one may be large, and goes before the next is read.
        case, self.answer = self._recording.answer_to(name, case)
        if self.differentiation:
            self.differentiation.shapes = list(self.answer.upstream_shapes)
        if self.answer.drawn[0]:
            set_random_state(_state_with(self.answer.drawn[0], random_state()))
        return case

    def leave_case(self) -> None:
        """Set the global random state to where the original ended."""
        if self.answer.drawn[1]:
            set_random_state(_state_with(self.answer.drawn[1], random_state()))

    def as_given(self, run: Run) -> Run:
        """A recording has the gradients of all parameters, of which only the candidate's partners count."""
        run = run._replace(random_end=self.random_start and _state_with(self.answer.drawn[1], self.random_start))
        if not isinstance(run.output, Differentiated):
            return run
        gradients = dict(run.output.gradients)
        for name, parameter in self._recording.original.parameters.items():
            if parameter.is_trained and name not in (self._plan.parameters or {}):
                gradients.pop(parameter_label(name) if parameter_label(name) in gradients else name, None)
        gradients |= dict.fromkeys(self._plan.without_partner, NO_PARTNER)
        return run._replace(output=run.output._replace(gradients=gradients))

    def run(
        self,
        case: Case,
        keep: bool = True,
        stale_sizes: Mapping[int, int] | None = None,
        random_start: RandomState | None = None,
    ) -> Run:
        run = self.as_given(self.answer.run)
        self._first_random_end = run.random_end
        return run

    def findings(self) -> Iterator[Finding]:
        return self._recording.findings()
