"""Fit a table into a terminal's width."""

import itertools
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
    return Fitted([_lines(row, widths, width) for row in rows], sorted(left_out))
