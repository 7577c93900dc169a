"""What the search for a place can find."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from ...arrays.tracing import Place
from ...backends.runners import StageName
from ...findings import Attachment, Files, Finding, SideName
from .budget import SearchLimit


class Spot(NamedTuple):
    """One step, or a few in one module."""

    place: Place  # of the last
    first: Place
    visit: int | None = None  # which one this is, on a line that runs several times

    @property
    def name(self) -> str:
        place = self.place
        return place.module or place.node or place.source or place.operation


@dataclass(frozen=True)
class Where(Finding):
    """Spots are the reference's, unless they say otherwise."""

    sides: tuple[SideName, SideName]

    @property
    def layer(self) -> str | None:
        return None


@dataclass(frozen=True)
class Located(Where):
    spot: Spot
    in_candidate: Spot | None  # None if the candidate lacks this step
    agreeing: int  # values before it
    mends_outputs: bool

    @property
    def layer(self) -> str:
        return self.spot.name


@dataclass(frozen=True)
class Between(Where):
    after: Spot | None  # the last that agrees; None for the inputs
    until: Spot | None  # the first that does not; None for the output
    in_candidate: Spot | None = None
    fused_from: Spot | None = None  # the first of the steps that are one in the candidate
    is_extra: bool = False  # the candidate's steps have none to match them
    within: str | None = None  # a layer that is confirmed to hold it

    @property
    def layer(self) -> str | None:
        return self.within


class Contribution(NamedTuple):
    spot: Spot
    error: float  # with exact inputs, as a share of its values
    start: Spot | None  # if it may have arisen in an earlier place too


@dataclass(frozen=True)
class BuildsUp(Where):
    largest: tuple[Contribution, ...]
    adding: int  # how many steps add error
    follows_a_place: bool  # one was located, and these differ too


@dataclass(frozen=True)
class RowsMix(Where):
    spot: Spot

    @property
    def layer(self) -> str:
        return self.spot.name


@dataclass(frozen=True)
class InStage(Finding):
    """The first of a side's forms that shows the mismatch."""

    side: SideName
    stage: StageName | None  # None if it is gone whenever the side runs step by step
    earlier: tuple[StageName, ...]  # those that do not show it


@dataclass(frozen=True)
class SearchEnded(Finding):
    limit: SearchLimit
    side: SideName | None  # the one that was being followed; None once both had been
    values: int  # how many of its values had been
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
    runnable: tuple[str, ...]  # the files with a model that was checked to give the stored output

    @property
    def attachment(self) -> Attachment:
        return Attachment("the steps that differ", "where", Files(self.files))
