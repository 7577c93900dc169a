"""Collect every check of a run, also from pytest-xdist's workers, and report them at the end."""

import json
from typing import Any

import pytest

from ..backends import registry
from .settings import Settings


class Summary:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._records: list[dict[str, Any]] = []
        self._skips: list[tuple[str, str]] = []
        self._never_ran: list[str] = []

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if str(report.outcome) == "rerun":  # pytest-rerunfailures: only the last attempt counts
            self._records = [record for record in self._records if record["test"] != report.nodeid]
        elif payload := getattr(report, "perfguard", None):
            data = json.loads(payload)
            self._records += data["records"]
            self._skips += [tuple(data["skip"])] if data["skip"] else []

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        options = session.config.option
        if hasattr(session.config, "workerinput") or options.collectonly or getattr(options, "setuponly", False):
            return
        ran = {name for record in self._records for name in (record["backend"], *record["backends"])}
        self._never_ran = [name for name in self._settings.required if ran.isdisjoint(registry.expand([name]))]
        if self._never_ran and session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if not (self._records or self._skips or self._never_ran):
            return
        from ..report.terminal import skip_lines, summary_counts, summary_table

        write = terminalreporter.write_line
        terminalreporter.section("perfguard")
        if self._records:
            header, *lines = summary_table(self._records)
            write(header, bold=True)
            for record, line in zip(self._records, lines, strict=True):
                failed = record["kind"] != "pass"
                write(line, red=failed, yellow=not failed and record["verdict"] == "inconclusive")
            write(summary_counts(self._records), bold=True)
            if not self._settings.timing:
                write("speed limits were not checked: --perfguard-no-timing", yellow=True)
        for line in skip_lines(self._skips):
            write(line, yellow=True)
        for name in self._never_ran:
            write(f"FAILED: --perfguard-require asks for {name}, but no check ran on it", red=True, bold=True)
