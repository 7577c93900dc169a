"""``tune``: the chosen setting is still near the fastest correct one."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ..arrays.cases import Case
from ..backends.state import current_settings, limit_threads, use_settings
from ..comparison.limits import Speedup, TimedFinding, limit_named
from ..errors import PerfguardError
from ..findings import Finding, Line, Raised
from ..running.blame import SideRaisedError
from ..running.runtime import Runtime
from ..running.space import Point, Space
from ..running.tournament import Tournament
from ..wording import brief, error_line
from .check import Assertion, Check, Conclusion, conclude
from .compare import COMPARE

__tracebackhide__ = True


class RankedSetting(NamedTuple):
    name: str
    seconds: float
    is_chosen: bool


class DisqualifiedSetting(NamedTuple):
    name: str
    error: Exception | None  # None if its outputs differ


@dataclass(frozen=True)
class Ranking(Finding):
    best: Mapping[str, Any]
    ranked: tuple[RankedSetting, ...]  # fastest first
    disqualified: tuple[DisqualifiedSetting, ...]
    space_size: int
    rematch_speedup: float | None = None  # the best setting's time over the chosen one's, when both were timed again

    @property
    def result_fields(self) -> Mapping[str, object]:
        return {"best": self.best}


@dataclass(frozen=True)
class Regret(TimedFinding):
    """The best setting's time over the chosen one's."""

    best: str
    chosen: str


def _checked(assertion: Assertion) -> tuple[Space, Point | None]:
    space, build, chosen = (
        Space(assertion.callables["space"]),
        assertion.callables["build"],
        assertion.callables["chosen"],
    )
    if not callable(build):
        raise PerfguardError(f"build is not callable: got {brief(build)}. It takes a setting by keyword.")
    if chosen is None and assertion.options.max_regret is not None:
        raise PerfguardError("max_regret needs chosen={...}, the setting that you ship. Give it, or max_regret=None.")
    return space, None if chosen is None else space.point_of(chosen)


def _ranking(tournament: Tournament, space: Space, chosen: Point | None) -> Ranking:
    points = tournament.ranked()
    if not points:
        error = next(iter(tournament.disqualified.values()))
        why = f"it raised {error_line(error)}" if error else "its outputs differ"
        raise PerfguardError(f"no setting could run. For the first, {why}")
    return Ranking(
        best=space.setting(points[0]),
        ranked=tuple(RankedSetting(space.text(point), tournament.seconds[point], point == chosen) for point in points),
        disqualified=tuple(DisqualifiedSetting(space.text(at), error) for at, error in tournament.disqualified.items()),
        space_size=space.size,
    )


def _rematch(searched: Conclusion, tournament: Tournament, space: Space, chosen: Point, runtime: Runtime) -> Conclusion:
    """On new builds and new samples, so that luck in the search cannot fail a test."""
    assertion, best = searched.assertion, tournament.ranked()[0]
    try:
        callables = {"reference": tournament.build(best), "candidate": tournament.build(chosen)}
    except SideRaisedError as raised:
        return replace(searched, findings=(Raised(raised.side, raised.error),))
    limit = limit_named("max_regret", assertion.options)
    options = replace(
        assertion.options,
        min_speedup=None,
        max_memory_ratio=None,
        strict=(),
        vary=False,
        max_slowdown=assertion.options.max_regret,
        measure=True,
    )
    compared = COMPARE.run(Assertion(COMPARE.name, callables, assertion.args, options, {"seeks_truth": False}), runtime)
    findings = [
        Regret(each.paired, limit, space.text(best), space.text(chosen)) if isinstance(each, Speedup) else each
        for each in compared.findings
    ]
    if rematch := compared.find(Speedup):
        ratio = rematch.paired.timing.ratio
        found = (
            replace(each, rematch_speedup=ratio) if isinstance(each, Ranking) else each for each in searched.findings
        )
        searched = replace(searched, findings=tuple(found))
    else:
        findings.insert(0, Line(f"the chosen setting is the candidate, and {space.text(best)} the reference"))
    return replace(compared, limits=searched.limits, purpose=searched.purpose, findings=(*findings, *searched.findings))


def _run(assertion: Assertion, runtime: Runtime) -> Conclusion:
    space, chosen = _checked(assertion)
    tournament = Tournament(assertion.callables["build"], space, assertion.options, runtime)

    def find(case: Case) -> Iterator[Finding]:
        tournament.run(case, chosen)
        ranking = _ranking(tournament, space, chosen)
        if runtime.timing:
            yield ranking

    with use_settings(current_settings()):
        searched = replace(conclude(TUNE, assertion, [], find), backends=tuple(tournament.backends))
        if not searched.find(Ranking):
            return searched
        best = tournament.ranked()[0]
        if chosen is None or chosen == best:
            return replace(searched, findings=(Line(f"the best setting is {space.text(best)}"), *searched.findings))
        with limit_threads(assertion.options.threads):
            return _rematch(searched, tournament, space, chosen, runtime)


TUNE = Check(
    name="tune",
    run=_run,
    purpose="tries many settings. It requires that no setting with the right answer is far faster than the chosen one.",
    limits=("max_regret",),
    always_times=True,
    bundled_as=COMPARE.name,
)
