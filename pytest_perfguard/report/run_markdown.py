"""A run as Markdown, for a job summary or a pull request."""

import re
from collections.abc import Sequence

from .records import CheckRecord
from .summary import HEADER, Run, cells, status_of

# GitHub refuses a comment of more than 65,536 characters.
_MOST_ROWS, _MOST_MESSAGES, _LONGEST_MESSAGE = 150, 10, 2000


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


def run_as_markdown(run: Run) -> str:
    lines = [f"### perfguard: {run.headline()}", ""]
    lines += [f"- {_code(line)}" for line in run.remarks()]
    records = sorted(run.records, key=lambda record: {"failed": 0, "passed": 2}.get(status_of(record), 1))
    if records:
        lines += ["", _row(HEADER), _row(["---"] * len(HEADER)), *(_row(_cells(each)) for each in records[:_MOST_ROWS])]
    if len(records) > _MOST_ROWS:
        lines += ["", f"{len(records) - _MOST_ROWS:,} more rows are left out; failures come first."]
    for record in [each for each in records if status_of(each) == "failed"][:_MOST_MESSAGES]:
        text = record["message"][:_LONGEST_MESSAGE] + (f"\n  bundle    {record['bundle']}" if record["bundle"] else "")
        lines += ["", _code(record["test"]), "", _fence(text, 3) + "text", text, _fence(text, 3)]
    return "\n".join(lines) + "\n"
