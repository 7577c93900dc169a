"""A run as one HTML page."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ..wording import readable
from . import review
from .html import Section, Table, render_page
from .records import CheckRecord, Environment
from .sections import sections_of
from .summary import Row, RunRecords, cells, status_of

_MOST_SECTIONS = 30  # Each has a plot or a table, and the page has to stay small.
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
    bar: Bar | None
    link: str | None

    @property
    def name(self) -> str:
        return readable(self.record["test"]) + self.record["suffix"]

    @property
    def details(self) -> str:
        return "; ".join(filter(None, [self.row.measured, *review.particulars(self.record), self.record["note"]]))

    @property
    def keys(self) -> dict[str, object]:
        """What the columns are sorted by."""
        timing, difference = self.record["timing"], self.record["max_abs"]
        return {
            "verdict": review.BY_URGENCY.index(self.status),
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
    url = link(record["bundle"]) if record["bundle"] else None
    return Entry(record, cells(record), status_of(record), _bar(record), url)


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
            rows = [
                [readable(f"[{row}")[1:] or "all", *(texts.get((row, backend), "") for backend in backends)]
                for row in parameters
            ]
            yield Section("Parameters by backend for", function + suffix, table=Table(["parameters", *backends], rows))


def _environment(records: Sequence[CheckRecord]) -> Environment | None:
    """A library shows only from the first check after its import on."""
    if not (found := [each["environment"] for each in records if each["environment"]]):
        return None
    return {
        **found[0],
        "devices": sorted({device for each in found for device in each["devices"]}),
        "packages": dict(sorted(item for each in found for item in each["packages"].items())),
        "settings": {name: values for each in reversed(found) for name, values in each["settings"].items()},
    }


def run_as_page(run: RunRecords, link: Callable[[str], str]) -> str:
    """``link`` gives the URL of a bundle's report."""
    entries = [_entry(record, link) for record in review.by_urgency(run.named_apart)]
    groups: dict[str, list[Entry]] = {}
    for entry in entries:
        groups.setdefault(entry.record["function"], []).append(entry)
    plots = (section for record, *_ in entries for section in sections_of(record, readable(record["name"])))
    return render_page(
        "run.html",
        run=run,
        review=review,
        failures=[entry for entry in entries if entry.status == "failed"],
        entries=entries,
        columns={name for entry in entries for name, text in entry.row._asdict().items() if text}
        | {"limit" for entry in entries if entry.record["judged"]},
        statuses=sorted({entry.status for entry in entries}, key=review.BY_URGENCY.index),
        sections=[
            *itertools.islice(plots, _MOST_SECTIONS),
            *(section for function, group in groups.items() for section in _grid(function, group, run)),
        ],
        environment=_environment(run.records),
    )
