"""The table of ``tune``'s settings."""

from collections.abc import Iterable, Sequence

from ..wording import table
from .records import RankingRow

RANKING_HEADER = ("rank", "setting", "time", "vs best", "note")
NO_RANK = "-"
_MOST_SHOWN = 5


def ranking_lines(ranking: Iterable[Sequence[str]]) -> list[str]:
    """The first few, the chosen one, and a few that could not win."""
    rows = [RankingRow(*row) for row in ranking]
    ranked = [row for row in rows if row.rank != NO_RANK]
    disqualified = [row for row in rows if row.rank == NO_RANK]
    shown = [row for position, row in enumerate(ranked) if position < _MOST_SHOWN or row.note]
    lines = table([RANKING_HEADER, *shown, *disqualified[:_MOST_SHOWN]])
    if len(disqualified) > _MOST_SHOWN:
        lines.append(f"... and {len(disqualified) - _MOST_SHOWN:,} more that cannot win")
    return lines
