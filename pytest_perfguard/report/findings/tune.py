"""The findings of ``tune``."""

from collections.abc import Iterator

from ...checks.tune import Ranking, Regret
from ...results import labelled
from ...wording import duration, error_line, times
from ..records import RankingRow
from ..rendering import Rendering, limit_text, render
from ..tables import NO_RANK, ranking_lines, rematch_text
from .speed import speedup_rendering


def _rows(finding: Ranking) -> Iterator[RankingRow]:
    fastest = finding.ranked[0].seconds
    for rank, (name, seconds, is_chosen) in enumerate(finding.ranked, start=1):
        yield RankingRow(str(rank), name, duration(seconds), times(seconds / fastest), "chosen" if is_chosen else "")
    for name, error in finding.disqualified:
        why = "its outputs differ" if error is None else f"it raised {error_line(error)}"
        yield RankingRow(NO_RANK, name, "", "", why)


@render.register
def _ranking(finding: Ranking) -> Rendering:
    rows = list(_rows(finding))
    tried = f"tried {len(rows):,} of {finding.space_size:,} settings"
    lines = [labelled("search", tried), *ranking_lines(rows)]
    if finding.rematch_speedup:
        lines.append(rematch_text(finding.rematch_speedup))
    best = f"best {rows[0].time}"
    judged = {"max_regret": rows[0].against_best} if finding.ranked[0].is_chosen else {}
    return Rendering(lines, measured=[tried, best], judged=judged, figures={"ranking": rows})


@render.register
def _regret(finding: Regret) -> Rendering:
    headline = f"{finding.best} is {times(1 / finding.paired.timing.ratio)} as fast as the chosen {finding.chosen}"
    if finding.limit:
        headline += f", {limit_text(finding.limit)} allowed"
    return speedup_rendering(finding, headline, ("best", "chosen"))
