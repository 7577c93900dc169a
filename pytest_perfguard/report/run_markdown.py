"""A run as Markdown, for a job summary or a pull request."""

import itertools
import re
from collections.abc import Sequence

from ..wording import readable
from . import review
from .records import CheckRecord
from .review import Item
from .summary import HEADER, PLAIN, RunRecords, cells, status_of

# GitHub refuses a comment of more than 65,536 characters.
_MOST_ROWS, _MOST_MESSAGES, _LONGEST_MESSAGE = 150, 10, 2000
_MOST_ITEMS, _LONGEST_TEXT, _MOST_CHARACTERS = 15, 300, 65_000


def _fence(text: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(text: str) -> str:
    """In a code span nothing is markup, a link or a mention."""
    text = " ".join(text.split())
    return f"{_fence(text, 1)} {text} {_fence(text, 1)}" if text else ""


def _row(values: Sequence[str]) -> str:
    return "| " + " | ".join(value.replace("|", "\\|") for value in values) + " |"


def _cells(record: CheckRecord) -> list[str]:
    row = cells(record)
    particulars = _code(", ".join(review.particulars(record))[:_LONGEST_TEXT])
    return list(
        row._replace(
            check=_code(readable(row.check)),
            backend=_code(row.backend),
            measured=" ".join(filter(None, [row.measured, particulars])),
            limit=", ".join(f"{figure} for {limit}" for figure, limit in review.limits_of(record)),
            verdict=row.verdict if status_of(record) in PLAIN else f"**{_code(row.verdict)}**",
        )
    )


def _section(title: str, items: Sequence[Item]) -> list[str]:
    lines = [
        f"- {_code(name[:_LONGEST_TEXT])} {words} {_code(quote[:_LONGEST_TEXT])}".rstrip()
        for name, words, quote in items[:_MOST_ITEMS]
    ]
    lines += [f"- and {len(items) - _MOST_ITEMS:,} more"] * (len(items) > _MOST_ITEMS)
    return ["", f"#### {title}", "", *lines] if items else []


def _message(record: CheckRecord) -> list[str]:
    text = record["message"][:_LONGEST_MESSAGE] + (f"\n  bundle    {record['bundle']}" if record["bundle"] else "")
    return ["", _code(readable(record["test"])), "", _fence(text, 3) + "text", text, _fence(text, 3)]


def _table(records: Sequence[CheckRecord], room: int) -> list[str]:
    rows = [_row(_cells(each)) for each in records[:_MOST_ROWS]]
    rows = [
        row for row, used in zip(rows, itertools.accumulate(len(row) + 1 for row in rows), strict=True) if used < room
    ]
    left_out = ["", f"{len(records) - len(rows):,} more rows are left out; failures come first."]
    return ["", _row(HEADER), _row(["---"] * len(HEADER)), *rows, *left_out * (len(records) > len(rows))]


def run_as_markdown(run: RunRecords) -> str:
    records = review.by_urgency(run.named_apart)
    failed = [each for each in records if status_of(each) == "failed"]
    failures = [Item(readable(each["name"]), "**failed**:", each["message"].partition("\n")[0]) for each in failed]
    notes = [Item(readable(each["name"]), "notes:", each["note"]) for each in records if each["note"]]
    above = [f"### perfguard: {run.headline()}", "", *(f"- {_code(line)}" for line in run.remarks())]
    above += [f"- against {_code(review.revision_of(run))}"] * bool(run.against)
    above += _section("Failures", failures)
    above += _section("Errors", review.errors(run))
    above += _section("Undecided", review.undecided(run))
    above += _section("Warnings", review.warned(run))
    above += _section("Slower", review.slower(run))
    above += _section("Faster", review.faster(run))
    above += _section("New", review.new_checks(run))
    below = [*_section("Notes", notes), *_section("Skipped", review.skipped(run))]
    below += [line for record in failed[:_MOST_MESSAGES] for line in _message(record)]
    table = _table(records, _MOST_CHARACTERS - len("\n".join([*above, *below]))) if records else []
    return "\n".join([*above, *table, *below]) + "\n"
