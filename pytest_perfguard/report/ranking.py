"""The table of ``tune``'s settings."""

from collections.abc import Iterable, Sequence

from ..wording import times
from .fitting import fit
from .records import CheckRecord, RankingRow

RANKING_HEADER = ("rank", "setting", "time", "vs best", "note")
NO_RANK = "-"
_MOST_SHOWN = 5


def ranking_lines(ranking: Iterable[Sequence[str]], width: int = 200) -> list[str]:
    """The first few, the chosen one, and a few that could not win."""
    rows = [RankingRow(*row) for row in ranking]
    ranked = [row for row in rows if row.rank != NO_RANK]
    disqualified = [row for row in rows if row.rank == NO_RANK]
    shown = [row for position, row in enumerate(ranked) if position < _MOST_SHOWN or row.note]
    wrapping = [RANKING_HEADER.index(name) for name in ("setting", "note")]
    optional = [RANKING_HEADER.index("time")]
    lines = [
        line
        for row in fit([RANKING_HEADER, *shown, *disqualified[:_MOST_SHOWN]], width, wrapping, optional).rows
        for line in row
    ]
    if len(disqualified) > _MOST_SHOWN:
        lines.append(f"... and {len(disqualified) - _MOST_SHOWN:,} more that cannot win")
    return lines


def rematch_text(speedup: float) -> str:
    return (
        "The ranking is a quick estimate. The verdict comes from timing the first and the chosen setting again: "
        f"there the chosen one took {times(1 / speedup)} the time of the first."
    )


def rematch_remark(record: CheckRecord) -> str:
    """Empty if there was none."""
    timing = record["timing"]
    return rematch_text(timing["speedup"]) if timing and timing["speedup"] else ""
