"""A run as Markdown, for a job summary or a pull request."""

import re
from collections.abc import Sequence

from ..wording import times
from .records import CheckRecord
from .summary import HEADER, RunRecords, cells, status_of

# GitHub refuses a comment of more than 65,536 characters.
_MOST_ROWS, _MOST_MESSAGES, _LONGEST_MESSAGE = 150, 10, 2000
_MOST_ITEMS, _LONGEST_HEADLINE = 15, 200
_PROCESS_BIAS = 1.05  # the same code can differ by a few percent between two processes


def _fence(text: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(text: str) -> str:
    """In a code span nothing is markup, a link or a mention."""
    text = " ".join(text.split())
    return f"{_fence(text, 1)} {text} {_fence(text, 1)}" if text else ""


def _row(values: Sequence[str]) -> str:
    return "| " + " | ".join(value.replace("|", "\\|") for value in values) + " |"


def _cells(record: CheckRecord) -> list[str]:
    name, backend, *figures, verdict = cells(record)
    is_plain = status_of(record) in ("passed", "measured")
    return [_code(name), _code(backend), *figures, verdict if is_plain else f"**{_code(verdict)}**"]


def _change(record: CheckRecord) -> float | None:
    """The speedup against another revision, if it is clearly none of 1."""
    timing = record["timing"]
    if not (record["against"] and timing and timing["interval"]):
        return None
    low, high = map(float, timing["interval"])
    return timing["speedup"] if low > _PROCESS_BIAS or high < 1 / _PROCESS_BIAS else None


def _changed(records: Sequence[CheckRecord]) -> list[tuple[float, CheckRecord]]:
    """Those that passed, from the slowest to the fastest."""
    found = ((change, each) for each in records if each["kind"] == "pass" and (change := _change(each)))
    return sorted(found, key=lambda each: each[0])


def _headline(record: CheckRecord) -> str:
    return record["message"].partition("\n")[0][:_LONGEST_HEADLINE]


def _regressions(records: Sequence[CheckRecord]) -> list[str]:
    failed = (each for each in records if status_of(each) == "failed")
    return [
        *(f"{_code(each['name'])} **failed**: {_code(_headline(each))}" for each in failed),
        *(
            f"{_code(each['name'])} is {times(1 / change)} slower, and passed"
            for change, each in _changed(records)
            if change < 1
        ),
    ]


def _improvements(records: Sequence[CheckRecord]) -> list[str]:
    return [
        f"{_code(each['name'])} is {times(change)} faster" for change, each in _changed(records)[::-1] if change > 1
    ]


def _section(title: str, items: Sequence[str]) -> list[str]:
    shown = [*items[:_MOST_ITEMS], *([f"and {len(items) - _MOST_ITEMS:,} more"] if len(items) > _MOST_ITEMS else [])]
    return ["", f"#### {title}", "", *(f"- {item}" for item in shown)] if items else []


def run_as_markdown(run: RunRecords) -> str:
    lines = [f"### perfguard: {run.headline()}", ""]
    lines += [f"- {_code(line)}" for line in run.remarks()]
    lines += [
        *_section("Regressions", _regressions(run.named_apart)),
        *_section("Improvements", _improvements(run.named_apart)),
    ]
    records = sorted(run.named_apart, key=lambda record: {"failed": 0, "passed": 2}.get(status_of(record), 1))
    if records:
        lines += ["", _row(HEADER), _row(["---"] * len(HEADER)), *(_row(_cells(each)) for each in records[:_MOST_ROWS])]
    if len(records) > _MOST_ROWS:
        lines += ["", f"{len(records) - _MOST_ROWS:,} more rows are left out; failures come first."]
    for record in [each for each in records if status_of(each) == "failed"][:_MOST_MESSAGES]:
        text = record["message"][:_LONGEST_MESSAGE] + (f"\n  bundle    {record['bundle']}" if record["bundle"] else "")
        lines += ["", _code(record["test"]), "", _fence(text, 3) + "text", text, _fence(text, 3)]
    return "\n".join(lines) + "\n"
