"""A run's table and rankings, for a terminal of a given width."""

import textwrap
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from ..wording import count
from .fitting import fit
from .folding import summary_lines
from .ranking import ranking_lines, rematch_remark
from .summary import HEADER, RunRecords

Style = Literal["bold", "red", "yellow"]
_STYLES: dict[str, Style] = {"failed": "red", "inconclusive": "yellow", "new": "yellow"}
_WRAPPING = [HEADER.index(name) for name in ("check", "measured", "limit", "verdict")]
_OPTIONAL = [HEADER.index(name) for name in ("backend", "interval", "time", "max abs diff", "measured", "limit")]
_INDENT = "  "


class Styled(NamedTuple):
    text: str
    style: Style | None = None


def _table(run: RunRecords, width: int, is_verbose: bool) -> Iterator[Styled]:
    lines = summary_lines(run.named_apart, is_verbose)
    (header, *rows), left_out = fit([HEADER, *(line.row for line in lines)], width, _WRAPPING, _OPTIONAL)
    # A test's name says which backend it ran on.
    left_out = [column for column in left_out if HEADER[column] != "backend"]
    yield from (Styled(text, "bold") for text in header)
    for line, texts in zip(lines, rows, strict=True):
        if is_verbose and (rest := [f"{HEADER[at]} {line.row[at]}" for at in left_out if line.row[at]]):
            texts += textwrap.wrap("; ".join(rest), width, initial_indent=2 * _INDENT, subsequent_indent=2 * _INDENT)
        yield from (Styled(text, _STYLES.get(line.status)) for text in texts)
    hidden = (
        [count(folded, "folded check")] if (folded := sum(each.checks for each in lines if each.checks > 1)) else []
    )
    if not is_verbose and (hidden := hidden + [HEADER[column] for column in left_out]):
        yield from map(Styled, textwrap.wrap(f"-v also shows: {', '.join(hidden)}", width))


def wrapped(sentences: Iterable[str], width: int) -> Iterator[str]:
    """Paths and flags stay whole, so that they can be copied."""
    for line in "\n".join(sentences).splitlines():
        yield from textwrap.wrap(line, width, subsequent_indent=_INDENT, break_long_words=False, break_on_hyphens=False)


def terminal_lines(run: RunRecords, width: int, is_verbose: bool) -> Iterator[Styled]:
    if run.records:
        yield from _table(run, width, is_verbose)
    for record in run.named_apart:
        if record["ranking"]:
            room = width - len(_INDENT)
            yield from map(Styled, textwrap.wrap(f"settings for {record['name']}:", width))
            for text in (*ranking_lines(record["ranking"], room), *textwrap.wrap(rematch_remark(record), room)):
                yield Styled(_INDENT + text)
