"""A run's table and rankings, for a terminal of a given width."""

import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from ..results import difference_text
from ..wording import count, duration, times
from .records import CheckRecord
from .summary import HEADER, PLAIN, Row, RunRecords, cells, namesakes, status_of
from .tables import fit, ranking_lines, rematch_remark

Style = Literal["bold", "red", "yellow"]
_STYLES: dict[str, Style] = {"failed": "red", "inconclusive": "yellow", "new": "yellow"}
_WRAPPING = [HEADER.index(name) for name in ("check", "measured", "limit", "verdict")]
_OPTIONAL = [HEADER.index(name) for name in ("backend", "interval", "time", "max abs diff", "measured", "limit")]
_INDENT = "  "
# More checks than fit on a screen are folded by function, and more functions than fit on a few, by file.
_MOST_UNFOLDED, _MOST_FUNCTIONS = 30, 100


class Styled(NamedTuple):
    text: str
    style: Style | None = None


class _Line(NamedTuple):
    row: Row
    status: str
    checks: int = 1


def _if_shared(texts: Sequence[str]) -> str:
    return texts[0] if len(set(texts)) == 1 else ""


def _folded(name: str, records: Sequence[CheckRecord]) -> _Line:
    """One line for several checks, with the worst of each figure."""
    rows, status = list(map(cells, records)), status_of(records[0])
    if len(rows) == 1:
        return _Line(rows[0], status)
    timings = [timing for record in records if (timing := record["timing"])]
    seconds = [each["seconds_per_call"][-1] for each in timings]
    speedups = [speedup for each in timings if (speedup := each["speedup"])]
    differences = [float(each) for record in records if (each := record["max_abs"]) is not None]
    row = Row(
        check=f"{name} ({count(len(rows), 'check')})",
        backend=_if_shared([each.backend for each in rows]),
        time=f"<= {duration(max(seconds))}" if seconds else "",
        speedup=f">= {times(min(speedups))}" if speedups else "",
        interval="",
        measured=_if_shared([each.measured for each in rows]),
        limit=_if_shared([each.limit for each in rows]),
        max_abs_diff=f"{'<= ' if max(differences) else ''}{difference_text(max(differences))}" if differences else "",
        verdict=rows[0].verdict,
    )
    return _Line(row, status, len(rows))


def _grouped(
    records: Sequence[CheckRecord], name_of: Callable[[CheckRecord], str]
) -> dict[tuple[str, str], list[CheckRecord]]:
    groups: dict[tuple[str, str], list[CheckRecord]] = {}
    for record in records:
        groups.setdefault((name_of(record), status_of(record)), []).append(record)
    return groups


def _summary_lines(records: Sequence[CheckRecord], show_all: bool) -> list[_Line]:
    """Once any are folded, what needs attention comes last, where the eye lands."""
    if show_all or len(records) <= _MOST_UNFOLDED:
        return [_Line(cells(record), status_of(record)) for record in records]
    plain = [record for record in records if status_of(record) in PLAIN]
    groups = _grouped(plain, lambda record: record["function"])
    if len(groups) > _MOST_FUNCTIONS:
        groups = _grouped(plain, lambda record: record["function"].partition("::")[0])
    others = (_Line(cells(record), status) for record in records if (status := status_of(record)) not in PLAIN)
    unclear = namesakes(records)
    return [
        *(
            _folded(name if name in unclear else name.partition("::")[2] or name, group)
            for (name, _), group in groups.items()
        ),
        *sorted(others, key=lambda line: line.status == "failed"),
    ]


def _table(run: RunRecords, width: int, is_verbose: bool) -> Iterator[Styled]:
    lines = _summary_lines(run.named_apart, is_verbose)
    (header, *rows), left_out = fit([HEADER, *(line.row for line in lines)], width, _WRAPPING, _OPTIONAL)
    # A test's name says which backend it ran on.
    left_out = [column for column in left_out if HEADER[column] != "backend"]
    yield from (Styled(text, "bold") for text in header)
    for line, texts in zip(lines, rows, strict=True):
        if is_verbose and (rest := [f"{HEADER[at]} {line.row[at]}" for at in left_out if line.row[at]]):
            texts += textwrap.wrap("; ".join(rest), width, initial_indent=2 * _INDENT, subsequent_indent=2 * _INDENT)
        yield from (Styled(text, _STYLES.get(line.status)) for text in texts)
    folded = sum(each.checks for each in lines if each.checks > 1)
    hidden = ([count(folded, "folded check")] if folded else []) + [HEADER[column] for column in left_out]
    if hidden and not is_verbose:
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
