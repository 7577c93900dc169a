"""Fit a table into a terminal's width. ``tune``'s ranking is one, in the summary and in a failure's message."""

import itertools
import textwrap
from collections.abc import Collection, Iterable, Sequence

from ..wording import times
from .records import RankingRow, ResultRecord

RANKING_HEADER = ("rank", "setting", "time", "vs best", "note")
NO_RANK = "-"
_MOST_SHOWN = 5
_GAP = 2
# Optional columns give way before one that wraps gets narrower than the first, and none is narrower than the second.
_COMFORTABLE, _NARROWEST = 24, 18


def _wrapped(text: str, width: int) -> list[str]:
    return [text] if len(text) <= width else textwrap.wrap(text, width, subsequent_indent=" ")


def _lines(row: Sequence[str], widths: dict[int, int], width: int) -> list[str]:
    """A long name in the first column gets a line of its own, so that it can be read and copied."""
    if len(row[0]) > widths.get(0, 0) > 0:
        return [*_wrapped(row[0], width), *_lines(["", *row[1:]], widths, width)]
    cells = (_wrapped(row[column], each) for column, each in widths.items())
    return [
        (" " * _GAP).join(text.ljust(each) for text, each in zip(line, widths.values(), strict=True)).rstrip()
        for line in itertools.zip_longest(*cells, fillvalue="")
    ]


def fit(
    rows: Sequence[Sequence[str]], width: int, wrapping: Collection[int], optional: Sequence[int] = ()
) -> tuple[list[list[str]], list[int]]:
    """Return the lines of each row, and the columns that were left out for lack of room.

    The first row is the header, and columns with nothing under it are dropped. ``optional`` columns are left out, in
    that order, until the ``wrapping`` ones have room. No text is ever cut.
    """
    columns = enumerate(zip(*rows, strict=True))
    widths = {at: max(map(len, column)) for at, column in columns if any(column[1:])}

    def needed(most: int) -> int:
        return sum(_GAP + (min(each, most) if at in wrapping else each) for at, each in widths.items()) - _GAP

    left_out = []
    for column in optional:
        if column in widths and needed(_COMFORTABLE) > width:
            left_out.append(column)
            del widths[column]
    most = next((each for each in range(width, _NARROWEST, -1) if needed(each) <= width), _NARROWEST)
    widths = {at: min(each, most) if at in wrapping else each for at, each in widths.items()}
    return [_lines(row, widths, width) for row in rows], sorted(left_out)


def ranking_lines(ranking: Iterable[Sequence[str]], width: int = 200) -> list[str]:
    """Show the first few settings, the chosen one, and a few that could not win."""
    rows = [RankingRow(*row) for row in ranking]
    ranked = [row for row in rows if row.rank != NO_RANK]
    disqualified = [row for row in rows if row.rank == NO_RANK]
    shown = [row for position, row in enumerate(ranked) if position < _MOST_SHOWN or row.note]
    wrapping = [RANKING_HEADER.index(name) for name in ("setting", "note")]
    optional = [RANKING_HEADER.index("time")]
    fitted, _ = fit([RANKING_HEADER, *shown, *disqualified[:_MOST_SHOWN]], width, wrapping, optional)
    lines = [line for row in fitted for line in row]
    if len(disqualified) > _MOST_SHOWN:
        lines.append(f"... and {len(disqualified) - _MOST_SHOWN:,} more that cannot win")
    return lines


def rematch_text(speedup: float) -> str:
    return (
        "The ranking is a quick estimate. The verdict comes from timing the first and the chosen setting again: "
        f"there the chosen one took {times(1 / speedup)} the time of the first."
    )


def rematch_remark(record: ResultRecord) -> str:
    """The remark is empty if no settings were timed again."""
    timing = record["timing"]
    return rematch_text(timing["speedup"]) if timing and timing["speedup"] else ""
