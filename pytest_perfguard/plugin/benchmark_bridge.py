"""Show timed checks in pytest-benchmark. It has no public way in, so all use of its internals is here."""

import re
from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import pytest

from ..log import logger
from ..report.records import CheckRecord, TimingRecord
from ..report.summary import name_suffix
from ..wording import error_line
from .items import uses_or_is_marked

# These are pytest-benchmark's flags that store, compare or arrange results, with their defaults.
_ASKING = {
    **dict.fromkeys(("json", "save", "autosave", "compare", "histogram", "only", "verbose", "columns", "time_unit")),
    "sort": "min",
    "group_by": "group",
    "name": "normal",
}


def keep_under_benchmark_only(items: Sequence[pytest.Item]) -> None:
    """pytest-benchmark skips every test that lacks its own fixture, but ours are benchmarks too."""
    for item in items:
        if uses_or_is_marked(item, "perfguard"):
            item.own_markers[:] = [
                mark
                for mark in item.own_markers
                if not (mark.name == "skip" and "--benchmark-only" in str(mark.kwargs.get("reason")))
            ]


def _entries(record: CheckRecord, timing: TimingRecord, grouped_by: Sequence[str]) -> Iterator[Any]:
    from pytest_benchmark.stats import Metadata

    # Saved runs go by full name, which must not change with the revision that a run is against.
    check = name_suffix(record["position"], against=None)
    roles = ["other revision", "current code"] if record["against"] else record["roles"]
    for side, role in enumerate(roles):
        fixture = SimpleNamespace(
            name=f"{record['test'].partition('::')[2]}{check} ({role})",
            fullname=f"{record['test']}{check} ({role})",
            group=record["group"] or record["name"],
            param=record["parameters"] or None,
            params={**dict.fromkeys(grouped_by), "backend": record["backend"], "side": role, **record["params"]},
            extra_info={
                **record["extra_info"],
                "verdict": record["verdict"],
                "speedup": timing["speedup"],
                "limit": record["limit"],
            },
            cprofile_stats=None,
            has_error=False,
        )
        calls = timing["calls_per_block"][side]
        entry = Metadata(fixture, calls, {"disable_gc": True, "timer": "perf_counter", "warmup": True})
        for pair in timing["pairs"]:
            entry.update(pair[side] * calls)
        entry.as_dict()  # pytest-benchmark calls this later, when an error would end the run.
        yield entry


def _is_asked_for(config: pytest.Config) -> bool:
    """Unless the user asks for it, pytest-benchmark's table would only repeat our summary at great length."""
    return any(
        config.getoption(f"benchmark_{name}", default) not in (default, None, False, [])
        for name, default in _ASKING.items()
    )


def add_to_benchmarks(config: Any, records: Sequence[CheckRecord]) -> list[str]:
    """Return a warning for the summary if pytest-benchmark does not take the timings."""
    if not _is_asked_for(config):
        return []
    # pytest-benchmark raises for a row that lacks one of these parameters.
    grouped_by = re.findall(r"param:([^,]+)", config.getoption("benchmark_group_by"))
    try:
        entries = [
            entry
            for record in records
            if record["timing"] and not record["by_size"]
            for entry in _entries(record, record["timing"], grouped_by)
        ]
        config._benchmarksession.benchmarks.extend(entries)
    except Exception as error:
        logger.warning("pytest-benchmark did not take the timings", exc_info=True)
        return [f"warning: timings were not passed to this version of pytest-benchmark ({error_line(error)})"]
    return []
