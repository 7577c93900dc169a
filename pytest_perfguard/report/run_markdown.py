"""A run as Markdown, for a job summary or a pull request."""

import re
from collections.abc import Iterator, Sequence

from ..wording import times
from .records import CheckRecord
from .summary import HEADER, PLAIN, RunRecords, cells, status_of

# GitHub refuses a comment of more than 65,536 characters.
_MOST_ROWS, _MOST_MESSAGES, _LONGEST_MESSAGE = 150, 10, 2000
_MOST_ITEMS, _LONGEST_HEADLINE = 15, 200
_PROCESS_BIAS = 1.05  # The same code can differ by a few percent between two processes.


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
    is_plain = status_of(record) in PLAIN
    return [_code(name), _code(backend), *figures, verdict if is_plain else f"**{_code(verdict)}**"]


def _clear_changes(records: Sequence[CheckRecord]) -> Iterator[tuple[float, str]]:
    """The speedup and the name of each gate that passed, and whose interval lies clear of 1."""
    for record in records:
        timing = record["timing"]
        if record["against"] and record["kind"] == "pass" and timing and timing["interval"] and timing["speedup"]:
            low, high = map(float, timing["interval"])
            if low > _PROCESS_BIAS or high < 1 / _PROCESS_BIAS:
                yield timing["speedup"], _code(record["name"])


def _failure(record: CheckRecord) -> str:
    headline = record["message"].partition("\n")[0][:_LONGEST_HEADLINE]
    return f"{_code(record['name'])} **failed**: {_code(headline)}"


def _section(title: str, items: Sequence[str]) -> list[str]:
    shown = [*items[:_MOST_ITEMS], *([f"and {len(items) - _MOST_ITEMS:,} more"] if len(items) > _MOST_ITEMS else [])]
    return ["", f"#### {title}", "", *(f"- {item}" for item in shown)] if items else []


def run_as_markdown(run: RunRecords) -> str:
    failed = [each for each in run.named_apart if status_of(each) == "failed"]
    changes = sorted(_clear_changes(run.named_apart), key=lambda each: each[0])
    slower = [f"{name} is {times(1 / speedup)} slower, and passed" for speedup, name in changes if speedup < 1]
    faster = [f"{name} is {times(speedup)} faster" for speedup, name in reversed(changes) if speedup > 1]
    lines = [f"### perfguard: {run.headline()}", "", *(f"- {_code(line)}" for line in run.remarks())]
    lines += [*_section("Regressions", [*map(_failure, failed), *slower]), *_section("Improvements", faster)]
    records = sorted(run.named_apart, key=lambda record: {"failed": 0, "passed": 2}.get(status_of(record), 1))
    if records:
        lines += ["", _row(HEADER), _row(["---"] * len(HEADER)), *(_row(_cells(each)) for each in records[:_MOST_ROWS])]
    if len(records) > _MOST_ROWS:
        lines += ["", f"{len(records) - _MOST_ROWS:,} more rows are left out; failures come first."]
    for record in failed[:_MOST_MESSAGES]:
        text = record["message"][:_LONGEST_MESSAGE] + (f"\n  bundle    {record['bundle']}" if record["bundle"] else "")
        lines += ["", _code(record["test"]), "", _fence(text, 3) + "text", text, _fence(text, 3)]
    return "\n".join(lines) + "\n"
