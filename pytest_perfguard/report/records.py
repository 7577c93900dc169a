"""Results as strict JSON: the form that crosses processes and is stored. A key that was released never goes."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypedDict

JsonNumber = float | str  # JSON has no infinity, so it is written as "inf", which float() reads.


def json_number(value: float) -> JsonNumber:
    return value if isinstance(value, int) or math.isfinite(value) else str(value)


class Environment(TypedDict):
    python: str
    perfguard: str
    system: str
    processor: str
    cores: int | None
    devices: list[str]
    packages: dict[str, str]
    settings: Mapping[str, Mapping[str, object]]
    variables: dict[str, str]


class TimingRecord(TypedDict):
    speedup: float | None
    interval: list[JsonNumber] | None
    required: float | None
    seconds_per_call: list[float]
    calls_per_block: list[int]
    pairs: list[list[float]]
    elapsed: float


class ColdPassRecord(TypedDict):
    seconds: float
    compiling: float
    running: float
    unaccounted: float
    warm_seconds: float


class VariedRecord(TypedDict):
    """Numbers of inputs, by kind."""

    tried: dict[str, int]
    dropped: dict[str, int]
    excused: int  # This one counts elements.


class ByCase(TypedDict):
    """How far apart the sides are, over the cases."""

    unit: str  # This is "max_abs", "snr" or "cosine".
    points: list[tuple[int, JsonNumber]]  # Each is the position and the value of the furthest in a stretch of cases.
    first_differing: int | None
    furthest: list[tuple[int | str, JsonNumber]]


class Judged(TypedDict):
    limit: str
    figure: str | None  # It is in the limit's own terms, or None if it was not measured.


class RankingRow(NamedTuple):
    """JSON holds it as a list."""

    rank: str
    setting: str
    time: str
    against_best: str
    note: str


class Figures(TypedDict, total=False):
    """The keys of a ``ResultRecord`` that single findings fill. A record has them all, most often as None."""

    max_abs: JsonNumber | None
    error: str | None
    new: str | None
    memory: tuple[int, int] | None
    exponent: list[JsonNumber] | None  # The estimate comes first, and then its interval.
    by_size: Sequence[tuple[float, float]] | None
    allowed_by_size: Sequence[tuple[float, float]] | None  # These are the ends of the line that max_exponent draws.
    compiles: int | None
    cold_pass: ColdPassRecord | None
    ranking: Sequence[RankingRow] | None
    timing: TimingRecord | None
    error_ratio: JsonNumber | None
    excused: int
    layer: str | None
    case: int | str | None  # This is the failing or worst case, and the next how many were compared.
    cases: int | None
    by_case: ByCase | None
    changes: int | None  # This many changes were compared.
    waived: list[str] | None
    advice: str | None  # This says why a timing is undecided, and what would settle it.
    varied: VariedRecord | None
    process_speedups: list[float] | None
    imported: Mapping[str, Mapping[str, str]] | None
    left_out: list[str] | None
    together: bool


class ResultRecord(Figures):
    """What a check concluded. A bundle's manifest holds one."""

    verdict: str
    kind: str  # This is "pass", or the fault.
    message: str
    warnings: list[str]
    sides: list[str]
    roles: list[str]
    backends: list[str]
    limit: str
    found: str
    judged: list[Judged]
    marks: list[str]  # These say which sides are recorded or adapted.


class PlaceInGrid(TypedDict):
    test: str
    function: str
    parameters: str  # The backend is left out.


class CheckRecord(PlaceInGrid, ResultRecord):
    """One check of a pytest run."""

    name: str
    suffix: str
    check: str
    position: int
    against: str | None
    backend: str | None
    measured_only: bool
    note: str | None
    bundle: str | None
    expected_to_fail: bool
    caught: bool  # True if the test went on after the check had failed, as under pytest.raises.
    export_seconds: list[float]  # Each export that was made for the check has an entry.
    examples: int  # The record stands for this many of Hypothesis's examples, or for none.
    group: str | None  # Only a benchmark sets this and the next.
    extra_info: Mapping[str, object]
    params: Mapping[str, object]  # These are the test's parameters.
    environment: Environment | None  # It is None if no report needs it.


# These hold only words and paths of our own, which programs read. A weak password may look like one of them.
OWN_WORDS = frozenset({"verdict", "kind", "roles", "backends", "backend", "check", "bundle"})


class SkipRecord(PlaceInGrid):
    backend: str
    reason: str


class OtherTest(TypedDict):
    """A test that failed or skipped, and not through a check or a backend."""

    test: str
    reason: str


class Omission(TypedDict):
    """A part of a case that its bundle lacks."""

    what: str
    why: str
    needed: bool  # True if a replay cannot do without it.
