"""``tune``: the chosen setting is still near the fastest correct one."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ..backends.state import current_settings, limit_threads, use_settings
from ..errors import PerfguardError
from ..findings import Finding
from ..running.inputs import Inputs
from ..running.runtime import Runtime
from ..running.search import Search
from ..running.side_findings import Raised, SideRaisedError
from ..running.space import Point, Space
from ..wording import brief, error_line
from .common.check import Case, Check, Conclusion, limit_named
from .common.concluding import conclude
from .common.speed import Speedup, TimedFinding
from .common.two_sides import SAME_AND_FAST
from .compare import COMPARE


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


@dataclass(frozen=True)
class Unchallenged(Finding):
    """The best setting is the chosen one, or none was chosen."""

    best: str


@dataclass(frozen=True)
class RematchFailed(Finding):
    """Built again, the best and the chosen setting did not get as far as being timed."""

    best: str


@dataclass(frozen=True)
class Regret(TimedFinding):
    """The best setting's time over the chosen one's."""

    best: str
    chosen: str


def _checked(case: Case) -> tuple[Space, Point | None]:
    __tracebackhide__ = True
    space, build, chosen = Space(case.callables["space"]), case.callables["build"], case.callables["chosen"]
    if not callable(build):
        raise PerfguardError(f"build is not callable: got {brief(build)}. It takes a setting by keyword.")
    if chosen is None and case.options.max_regret is not None:
        raise PerfguardError("max_regret needs chosen={...}, the setting that you ship. Give it, or max_regret=None.")
    return space, None if chosen is None else space.point_of(chosen)


def _ranking(search: Search, space: Space, chosen: Point | None) -> Ranking:
    __tracebackhide__ = True
    points = search.ranked()
    if not points:
        error = next(iter(search.disqualified.values()))
        why = f"it raised {error_line(error)}" if error else "its outputs differ"
        raise PerfguardError(f"no setting could run. For the first, {why}")
    return Ranking(
        best=space.setting(points[0]),
        ranked=tuple(RankedSetting(space.text(point), search.seconds[point], point == chosen) for point in points),
        disqualified=tuple(DisqualifiedSetting(space.text(at), error) for at, error in search.disqualified.items()),
        space_size=space.size,
    )


def _rematch(searched: Conclusion, search: Search, space: Space, chosen: Point, runtime: Runtime) -> Conclusion:
    """On new builds and new samples, so that luck in the search cannot fail a test."""
    __tracebackhide__ = True
    case, best = searched.case, search.ranked()[0]
    try:
        callables = {"reference": search.build(best), "candidate": search.build(chosen)}
    except SideRaisedError as raised:
        return replace(searched, findings=(Raised(raised.side, raised.error),))
    limit = limit_named("max_regret", case.options)
    options = replace(
        case.options,
        min_speedup=None,
        max_memory_ratio=None,
        strict=(),
        vary=False,
        max_slowdown=case.options.max_regret,
        measure=True,
    )
    compared = COMPARE.run(Case(COMPARE.name, callables, case.args, options, {"seeks_truth": False}), runtime)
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
        findings.insert(0, RematchFailed(space.text(best)))
    return replace(compared, limits=searched.limits, findings=(*findings, *searched.findings))


def _run(case: Case, runtime: Runtime) -> Conclusion:
    __tracebackhide__ = True
    space, chosen = _checked(case)
    search = Search(case.callables["build"], space, case.options, runtime)

    def find(inputs: Inputs) -> Iterator[Finding]:
        __tracebackhide__ = True
        search.run(inputs, chosen)
        ranking = _ranking(search, space, chosen)
        if runtime.timing:
            yield ranking

    with use_settings(current_settings()):
        searched = replace(conclude(TUNE, case, [], find), backends=tuple(search.backends))
        if not searched.find(Ranking):
            return searched
        best = search.ranked()[0]
        if chosen is None or chosen == best:
            return replace(searched, findings=(Unchallenged(space.text(best)), *searched.findings))
        with limit_threads(case.options.threads):
            return _rematch(searched, search, space, chosen, runtime)


TUNE = Check(
    name="tune", run=_run, purpose=SAME_AND_FAST, limits=("max_regret",), always_times=True, bundled_as=COMPARE.name
)
