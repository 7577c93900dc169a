"""What the search for a place can find."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ...arrays.tracing import Place
from ...backends.runners import StageName
from ...findings import Attachment, Files, Finding, SideName
from .watching import SearchLimit


class Spot(NamedTuple):
    """One step, or a few in one module."""

    place: Place  # This is the place of the last step.
    first: Place
    visit: int | None = None  # This counts the calls on a line that runs several times.

    @property
    def name(self) -> str:
        place = self.place
        return place.module or place.node or place.source or place.operation


@dataclass(frozen=True)
class Where(Finding):
    """A place of the mismatch. Its spots are the reference's, unless their names say otherwise."""

    sides: tuple[SideName, SideName]

    @property
    def layer(self) -> str | None:
        return None

    @property
    def result_fields(self) -> Mapping[str, object]:
        return {"layer": self.layer} if self.layer else {}  # A later finding that names none must not erase it.


@dataclass(frozen=True)
class Located(Where):
    spot: Spot
    in_candidate: Spot | None  # It is None if the candidate lacks this step.
    agreeing: int  # This many values before it agree.
    mends_outputs: bool

    @property
    def layer(self) -> str:
        return self.spot.name


@dataclass(frozen=True)
class Between(Where):
    after: Spot | None  # This is the last step that agrees, or None for the inputs.
    until: Spot | None  # This is the first step that does not, or None for the output.
    in_candidate: Spot | None = None
    fused_from: Spot | None = None  # The steps from this one on are one step in the candidate.
    is_extra: bool = False  # The reference has no steps to match the candidate's.
    within: str | None = None  # This layer is confirmed to hold the fault.

    @property
    def layer(self) -> str | None:
        return self.within


class Contribution(NamedTuple):
    spot: Spot
    error: float  # This is the step's relative error when its inputs are exact.
    start: Spot | None  # The error may have arisen anywhere from this earlier place on.


@dataclass(frozen=True)
class BuildsUp(Where):
    largest: tuple[Contribution, ...]
    adding: int  # This many steps add error.
    follows_a_place: bool  # One place was located, and these differ too.


@dataclass(frozen=True)
class RowsMix(Where):
    spot: Spot

    @property
    def layer(self) -> str:
        return self.spot.name


# The model's value for a step explains the mismatch, perhaps though it differs only by rounding. Or the model has no
# such value, or all steps before the last one agree.
Shown = Literal["explains", "rounding", "nowhere", "last"]


@dataclass(frozen=True)
class InPipeline(Where):
    """A step of a scikit-learn pipeline."""

    name: str
    kind: str
    agreeing: int  # This many steps before it agree.
    shown: Shown

    @property
    def layer(self) -> str:
        return self.name


@dataclass(frozen=True)
class InStage(Finding):
    """The first of a side's forms that shows the mismatch."""

    side: SideName
    stage: StageName | None  # It is None if the mismatch is gone whenever the side runs step by step.
    earlier: tuple[StageName, ...]  # These stages do not show the mismatch.


@dataclass(frozen=True)
class InRuntimes(Finding):
    """Both sides run one graph, and differ even without optimisation."""


@dataclass(frozen=True)
class SearchEnded(Finding):
    limit: SearchLimit
    side: SideName | None  # This side was being recorded. It is None once both had been.
    values: int  # This many of its values had been recorded.
    last: Place | None
    budget: float


class LayerError(NamedTuple):
    name: str
    error: float
    is_past_the_place: bool


@dataclass(frozen=True)
class ErrorByLayer(Finding):
    errors: tuple[LayerError, ...]


@dataclass(frozen=True)
class Excerpt(Finding):
    files: Mapping[str, bytes]
    runnable: tuple[str, ...]  # Each of these files holds a model that was checked to give the stored output.

    @property
    def attachment(self) -> Attachment:
        return Attachment("the steps that differ", "where", Files(self.files))
