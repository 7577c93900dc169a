"""Text for a terminal: the summary table, with one row for each check, and tracebacks."""

import traceback
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..results import difference_text
from ..wording import count, table, times


def _row(record: Mapping[str, Any]) -> list[str]:
    speedup = interval = ""
    if timing := record["timing"]:
        low, high = timing["interval"]
        speedup, interval = (
            times(timing["speedup"]),
            "too few pairs" if high == "inf" else f"{times(low)} to {times(high)}",
        )
    verdict = {
        "mismatch": "FAIL (outputs)",
        "error": f"FAIL ({record['error']})",
        "speed": "FAIL (speed)",
    }.get(record["kind"], "pass")
    if record["verdict"] == "inconclusive":
        verdict = "inconclusive" if record["kind"] == "pass" else "FAIL (inconclusive)"
    limit = record["limit"] + (" (not timed)" if record["limit"] and not timing else "")
    max_abs = record["max_abs"]
    difference = max_abs if isinstance(max_abs, str) else difference_text(max_abs)
    return [record["name"], record["backend"] or "", speedup, interval, limit, difference, verdict]


def summary_table(records: Sequence[Mapping[str, Any]]) -> list[str]:
    """The header, then a line for each record."""
    header = ["check", "backend", "speedup", "interval", "limit", "max abs diff", "verdict"]
    return table([header, *map(_row, records)])


def summary_counts(records: Sequence[Mapping[str, Any]]) -> str:
    failed = sum(record["kind"] != "pass" for record in records)
    undecided = sum(record["verdict"] == "inconclusive" and record["kind"] == "pass" for record in records)
    counts = {"passed": len(records) - failed - undecided, "failed": failed, "inconclusive": undecided}
    return f"{count(len(records), 'check')}: " + ", ".join(
        f"{number:,} {word}" for word, number in counts.items() if number
    )


def skip_lines(skips: Sequence[tuple[str, str]]) -> list[str]:
    """One line for each backend and reason."""
    return [
        f"skipped {count(number, 'test')} on {backend}: {reason}"
        for (backend, reason), number in Counter(skips).items()
    ]


def user_traceback(error: BaseException) -> str:
    """The traceback without this package's frames."""
    package = str(Path(__file__).parents[1])
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith((package, "<perfguard"))
    ]
    lines = [*traceback.format_list(frames), *traceback.format_exception_only(error)]
    return "".join(["Traceback (most recent call last):\n", *lines])
