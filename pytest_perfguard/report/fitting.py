"""Fit a table into a terminal's width."""

import itertools
import re
import textwrap
from collections.abc import Collection, Sequence
from typing import NamedTuple

_GAP = 2
_NARROWEST = 18  # of a column whose text wraps
_COMFORTABLE = 24


class Fitted(NamedTuple):
    rows: list[list[str]]  # the lines of each, the header's first
    left_out: list[int]  # columns


def _wrapped(text: str, width: int) -> list[str]:
    """A test's name breaks before its parameters, where that is enough."""
    parts = re.split(r"(?=\[)", text, maxsplit=1)
    if len(text) > width and len(parts) == 2 and len(parts[0]) <= width:
        return [parts[0], *textwrap.wrap(parts[1], width, initial_indent=" ", subsequent_indent=" ")]
    return [text] if len(text) <= width else textwrap.wrap(text, width, subsequent_indent=" ")


def _lines(row: Sequence[str], widths: dict[int, int]) -> list[str]:
    cells = (_wrapped(row[column], width) for column, width in widths.items())
    return [
        (" " * _GAP).join(text.ljust(width) for text, width in zip(line, widths.values(), strict=True)).rstrip()
        for line in itertools.zip_longest(*cells, fillvalue="")
    ]


def fit(rows: Sequence[Sequence[str]], width: int, wrapping: Collection[int], optional: Sequence[int] = ()) -> Fitted:
    """The first row is the header, and columns with nothing under it are dropped.

    ``optional`` columns are left out, in that order, until the ``wrapping`` ones have room. No text is ever cut.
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
    return Fitted([_lines(row, widths) for row in rows], sorted(left_out))
