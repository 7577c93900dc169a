"""Fold a long run's plain results into a row for each test function, or for each file."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..results import difference_text
from ..wording import count, duration, times
from .records import CheckRecord
from .summary import Row, cells, namesakes, status_of

_MOST_UNFOLDED, _MOST_FUNCTIONS = 30, 100
_PLAIN = ("passed", "measured")


class Line(NamedTuple):
    row: Row
    status: str
    checks: int = 1


def _if_shared(texts: Sequence[str]) -> str:
    return texts[0] if len(set(texts)) == 1 else ""


def _folded(name: str, records: Sequence[CheckRecord]) -> Line:
    """With the worst of each figure."""
    rows, status = list(map(cells, records)), status_of(records[0])
    if len(rows) == 1:
        return Line(rows[0], status)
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
        max_abs=f"{'<= ' if max(differences) else ''}{difference_text(max(differences))}" if differences else "",
        verdict=rows[0].verdict,
    )
    return Line(row, status, len(rows))


def _grouped(
    records: Sequence[CheckRecord], name_of: Callable[[CheckRecord], str]
) -> dict[tuple[str, str], list[CheckRecord]]:
    groups: dict[tuple[str, str], list[CheckRecord]] = {}
    for record in records:
        groups.setdefault((name_of(record), status_of(record)), []).append(record)
    return groups


def summary_lines(records: Sequence[CheckRecord], show_all: bool) -> list[Line]:
    """Once any are folded, what needs attention comes last, where the eye lands."""
    if show_all or len(records) <= _MOST_UNFOLDED:
        return [Line(cells(record), status_of(record)) for record in records]
    plain = [record for record in records if status_of(record) in _PLAIN]
    groups = _grouped(plain, lambda record: record["function"])
    if len(groups) > _MOST_FUNCTIONS:
        groups = _grouped(plain, lambda record: record["function"].partition("::")[0])
    others = (Line(cells(record), status) for record in records if (status := status_of(record)) not in _PLAIN)
    unclear = namesakes(records)
    return [
        *(
            _folded(name if name in unclear else name.partition("::")[2] or name, group)
            for (name, _), group in groups.items()
        ),
        *sorted(others, key=lambda line: line.status == "failed"),
    ]
