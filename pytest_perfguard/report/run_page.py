"""A run as one HTML page."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from .html import Section, Table, render_page
from .records import CheckRecord
from .summary import Row, RunRecords, cells, status_of
from .svg import growth_plot
from .tables import RANKING_HEADER, rematch_remark

_BY_URGENCY = ("failed", "inconclusive", "new", "xfailed", "measured", "passed")
# A bar's scale is linear within 5% of the limit, and ends at a factor of 10.
_FARTHEST, _EVEN_UP_TO = math.log(10), 0.05


class Bar(NamedTuple):
    """An interval and its estimate in percent of the width, with the limit in the middle."""

    low: float
    value: float
    high: float
    has_limit: bool


class Entry(NamedTuple):
    record: CheckRecord
    row: Row
    status: str
    label: str  # This tells the check from the others of its test function.
    bar: Bar | None
    link: str | None

    @property
    def keys(self) -> dict[str, object]:
        """What the columns are sorted by."""
        timing, difference = self.record["timing"], self.record["max_abs"]
        return {
            "verdict": _BY_URGENCY.index(self.status),
            "speedup": timing and timing["speedup"],
            "margin": timing["speedup"] / timing["required"]
            if timing and timing["speedup"] and timing["required"]
            else None,
            "time": timing and timing["seconds_per_call"][-1],
            "difference": None if difference is None else min(float(difference), 1e308),
        }


def _position(ratio: float) -> float:
    """The scale is stretched near the limit, so that a miss by 3% and one by a factor of 3 both show."""
    distance = min(max(math.log(ratio), -_FARTHEST), _FARTHEST) if ratio > 0 else -_FARTHEST
    return round(50 + 48 * math.asinh(distance / _EVEN_UP_TO) / math.asinh(_FARTHEST / _EVEN_UP_TO), 1)


def _bar(record: CheckRecord) -> Bar | None:
    timing = record["timing"]
    if not (timing and timing["speedup"] and timing["interval"]):
        return None
    low, high = map(float, timing["interval"])
    low, value, high = (_position(each / (timing["required"] or 1)) for each in (low, timing["speedup"], high))
    return Bar(low, value, high, timing["required"] is not None)


def _entry(record: CheckRecord, link: Callable[[str], str]) -> Entry:
    label = (record["test"].removeprefix(record["function"])[1:-1] + record["suffix"]).strip()
    url = link(record["bundle"]) if record["bundle"] else None
    return Entry(record, cells(record), status_of(record), label, _bar(record), url)


def _by_test(entries: Sequence[Entry]) -> dict[str, list[Entry]]:
    """What needs attention comes first, among the tests and within each."""
    groups: dict[str, list[Entry]] = {}
    for entry in sorted(entries, key=lambda entry: min(_BY_URGENCY.index(entry.status), _BY_URGENCY.index("xfailed"))):
        groups.setdefault(entry.record["function"], []).append(entry)
    return groups


def _grid(function: str, entries: Sequence[Entry], run: RunRecords) -> Iterator[Section]:
    """A table for each of a test's checks that ran on several backends."""
    skipped = {(each["parameters"], each["backend"]): "skipped" for each in run.skips if each["function"] == function}
    for suffix in dict.fromkeys(entry.record["suffix"] for entry in entries):
        found = {
            (record["parameters"], record["backend"] or ""): f"{row.speedup or row.measured} {row.verdict}".strip()
            for record, row, *_ in entries
            if record["suffix"] == suffix
        }
        parameters, backends = (list(dict.fromkeys(each)) for each in zip(*found, *skipped, strict=True))
        if len(backends) > 1 and len(found) > 1:
            texts = skipped | found
            rows = [[row or "all", *(texts.get((row, backend), "") for backend in backends)] for row in parameters]
            yield Section("Parameters by backend for", function + suffix, table=Table(["parameters", *backends], rows))


def _details(record: CheckRecord) -> Iterator[Section]:
    if record["by_size"]:
        yield Section("Time by size for", record["name"], record["found"], figure=growth_plot(record["by_size"]))
    if record["ranking"]:
        text = f"It {record['found']}. {rematch_remark(record)}"
        yield Section("Settings for", record["name"], text, Table(RANKING_HEADER, record["ranking"]))


def run_as_page(run: RunRecords, link: Callable[[str], str]) -> str:
    """``link`` gives the URL of a bundle's report."""
    entries = [_entry(record, link) for record in run.records]
    groups = _by_test(entries)
    return render_page(
        "run.html",
        run=run,
        failures=[entry for entry in entries if entry.status == "failed"],
        groups=groups,
        columns={name for entry in entries for name, text in entry.row._asdict().items() if text},
        statuses=sorted({entry.status for entry in entries}, key=_BY_URGENCY.index),
        sections=[
            *(section for record in run.named_apart for section in _details(record)),
            *(section for function, group in groups.items() for section in _grid(function, group, run)),
        ],
        environment=run.records[0]["environment"] if run.records else None,
    )
