"""A whole run, and the words that every format uses for it."""

import json
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ..results import difference_text
from ..wording import count, duration, readable, some, times
from .records import CheckRecord, OtherTest, SkipRecord

_JSON_FORMAT = 1
_FAILURES = {"failed": "FAIL", "xfailed": "xfail", "caught": "caught"}


class Row(NamedTuple):
    """One check in a table. Each field's name is the heading of its column."""

    check: str
    backend: str
    time: str
    speedup: str
    interval: str
    measured: str
    limit: str
    max_abs_diff: str
    verdict: str


HEADER = tuple(name.replace("_", " ") for name in Row._fields)
PLAIN = ("passed", "measured")  # A check with any other status needs the reader's attention.


def status_of(record: CheckRecord) -> str:
    if record["kind"] != "pass":
        return "xfailed" if record["expected_to_fail"] else "caught" if record["caught"] else "failed"
    if record["new"]:
        return "new"
    if record["verdict"] == "inconclusive":
        return "inconclusive"
    return "measured" if record["measured_only"] else "passed"


def name_suffix(position: int, against: str | None) -> str:
    """What tells one of a test's checks from its others."""
    return (f" #{position}" if position > 1 else "") + (f" vs {against}" if against else "")


def namesakes(records: Iterable[CheckRecord]) -> set[str]:
    """The test functions that only their files tell apart."""
    functions = {record["function"] for record in records}
    uses = Counter(each.partition("::")[2] for each in functions)
    return {each for each in functions if uses[each.partition("::")[2]] > 1}


def _verdict(record: CheckRecord) -> str:
    status = status_of(record)
    if record["kind"] == "pass":
        return "pass" if status == "passed" else status
    fault = {"mismatch": "outputs", "error": record["error"]}.get(record["kind"], record["kind"])
    why = "inconclusive" if record["verdict"] == "inconclusive" else fault
    return f"{_FAILURES[status]} ({why})"


def cells(record: CheckRecord) -> Row:
    time = speedup = interval = ""
    if timing := record["timing"]:
        time = duration(timing["seconds_per_call"][-1])
        if timing["speedup"] is not None and timing["interval"]:
            low, high = map(float, timing["interval"])
            speedup = times(timing["speedup"])
            interval = "too few pairs" if math.isinf(high) else f"{times(low)} to {times(high)}"
    limit = record["limit"] + (" (not timed)" if record["limit"] and not (timing or record["found"]) else "")
    max_abs = record["max_abs"]
    difference = max_abs if isinstance(max_abs, str) else difference_text(max_abs)
    return Row(
        record["name"],
        record["backend"] or "",
        time,
        speedup,
        interval,
        ", ".join(filter(None, [record["found"], count(record["examples"], "example") if record["examples"] else ""])),
        limit,
        difference,
        _verdict(record),
    )


@dataclass
class RunRecords:
    records: Sequence[CheckRecord]
    skips: Sequence[SkipRecord]
    never_ran: Sequence[str]  # These backends were required.
    timing_off_by: str | None
    exit_status: int
    against: str | None = None
    requires_gate: bool = False
    passed_over_benchmarks: int = 0  # --perfguard-benchmarks would have gated this many tests.
    against_commit: str | None = None
    gate_flags: Sequence[str] = ()  # These repeat the run's gate.
    other_failures: Sequence[OtherTest] = ()
    other_skips: Sequence[OtherTest] = ()

    @cached_property
    def named_apart(self) -> list[CheckRecord]:
        """The records for a reader, to whom one name must not seem both to pass and to fail."""
        unclear = namesakes(self.records)
        return [
            {**each, "name": f"{each['function'].partition('::')[0]}::{each['name']}"}
            if each["function"] in unclear
            else each
            for each in self.records
        ]

    @property
    def _is_untimed_by_the_way(self) -> bool:
        """True if a flag of pytest-benchmark's switched timing off, which is no request to gate outputs alone."""
        return (self.timing_off_by or "").startswith("--benchmark")

    @property
    def gated(self) -> int:
        """How many checks were judged against another revision."""
        if self._is_untimed_by_the_way:
            return 0
        return sum(bool(each["against"]) and not each["new"] and each["kind"] != "error" for each in self.records)

    @property
    def _lacks_required_gate(self) -> bool:
        """A run against another revision may gate nothing only if it had checks, and all of them are new."""
        are_new = [bool(each["new"]) for each in self.records if each["against"]]
        return not self.gated and (self.requires_gate or bool(self.against and not (are_new and all(are_new))))

    @property
    def is_unmet(self) -> bool:
        """True if the run has to fail for a backend or a gate that never ran."""
        return bool(self.never_ran) or self._lacks_required_gate

    def headline(self) -> str:
        counts = Counter(map(status_of, self.records))
        order = ("passed", "failed", "inconclusive", "new", "measured", "xfailed", "caught")
        found = ", ".join(f"{counts[status]:,} {status}" for status in order if counts[status])
        skipped = f"; {count(len(self.skips), 'test')} skipped on a backend" if self.skips else ""
        return count(len(self.records), "check") + (f": {found}" if found else "") + skipped

    def exports(self) -> list[str]:
        seconds = [each for record in self.records for each in record["export_seconds"]]
        return [f"{count(len(seconds), 'export')} to ONNX took {duration(sum(seconds))}"] if seconds else []

    @property
    def _left_out(self) -> list[str]:
        lines = [f"speed limits were not checked: {self.timing_off_by}"] if self.timing_off_by else []
        if self.gated and self.passed_over_benchmarks:  # A run that gated nothing has a line of its own.
            lines.append(f"not all was gated: {self._advice_on_benchmarks}")
        return lines

    @property
    def _advice_on_benchmarks(self) -> str:
        return f"add --perfguard-benchmarks to gate the {count(self.passed_over_benchmarks, 'benchmark test')}"

    def caveats(self) -> list[str]:
        """Whatever was not checked, for the terminal."""
        lines = self._left_out
        skips = Counter((skip["backend"], skip["reason"]) for skip in self.skips)
        lines += [f"skipped {count(number, 'test')} on {name}: {why}" for (name, why), number in skips.items()]
        new = Counter(record["new"] for record in self.records if record["new"])
        lines += [f"{count(number, 'new check')}, not gated: {why}" for why, number in new.items()]
        names_by_note: dict[str, list[str]] = {}
        for record in self.named_apart:
            if record["note"]:
                names_by_note.setdefault(record["note"], []).append(record["name"])
        return lines + [f"{some(names, 2)}: {note}" for note, names in names_by_note.items()]

    def _nothing_gated(self) -> list[str]:
        if self.gated or not (self.against or self.requires_gate):
            return []
        if self.against is None:
            return ["FAILED: --perfguard-require-gate is given, but no --perfguard-against"]
        if self._is_untimed_by_the_way:
            advice = f"{self.timing_off_by} switched timing off"
        elif self.passed_over_benchmarks:
            advice = self._advice_on_benchmarks
        elif any(record["new"] for record in self.records):
            advice = "see above for why the old code cannot run these checks"
        else:
            advice = "no track(), compare(), batch_vs_loop() or benchmark came to a verdict"
        asked_by = " (--perfguard-require-gate)" if self.requires_gate else ""
        failed = f"FAILED{asked_by}: " if self._lacks_required_gate else ""
        return [f"{failed}NOTHING WAS GATED against {self.against}: {advice}"]

    def unmet_requirements(self) -> list[str]:
        lines = [f"FAILED: --perfguard-require asks for {name}, but no check ran on it" for name in self.never_ran]
        return lines + self._nothing_gated()

    def remarks(self) -> list[str]:
        """What a stored report says at its top. It must not look clean when the run was not."""
        lines = [*self._left_out, *self.unmet_requirements()]
        has_failed_check = "failed" in map(status_of, self.records)
        if others := [readable(each["test"]) for each in self.other_failures]:
            too = " too" * has_failed_check
            lines.insert(0, f"{count(len(others), 'other test')} failed{too} (see pytest's output): {some(others, 3)}")
        elif self.exit_status and not (self.is_unmet or has_failed_check):
            lines.insert(0, f"pytest exited with status {self.exit_status}, for a reason that its own output gives")
        return lines

    def as_json(self) -> str:
        """docs/ci.md describes the format."""
        checks: list[dict[str, object]] = [dict(record) for record in self.records]
        environment = checks[0]["environment"] if checks else None
        for check in checks:
            if check["environment"] == environment:
                del check["environment"]
        report = {
            "format": _JSON_FORMAT,
            "exit_status": self.exit_status,
            "timing_off_by": self.timing_off_by,
            "required_but_never_ran": self.never_ran,
            "against": self.against,
            "against_commit": self.against_commit,
            "gated": self.gated,
            "environment": environment,
            "skipped": self.skips,
            "other_failures": self.other_failures,
            "other_skips": self.other_skips,
            "checks": checks,
        }
        return json.dumps(report, allow_nan=False) + "\n"
