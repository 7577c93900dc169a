"""Collect every check of a run, also from pytest-xdist's workers, and report them at the end."""

from __future__ import annotations

import functools
import json
import os
import platform
import tempfile
from collections.abc import Generator, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from ..backends.names import expand_cuda
from ..errors import PerfguardError
from ..log import logger
from ..redaction import Secrets
from ..report.records import OWN_WORDS, OtherTest, PlaceInGrid
from ..wording import error_line
from .report_files import runs_no_tests, write_report
from .settings import AGAINST, SETTINGS

if TYPE_CHECKING:
    from ..report.records import CheckRecord, SkipRecord
    from ..report.summary import RunRecords

_HOME, _LEDGER = "perfguard_home", "perfguard_ledger"  # The controller tells its workers these.
# These are attributes of a test's report.
_PAYLOAD, _ERROR, UNGATED_BENCHMARK = "perfguard", "perfguard_error", "perfguard_ungated_benchmark"


def attach(
    report: pytest.TestReport, records: list[CheckRecord], skip: SkipRecord | None, packed: dict[str, str]
) -> None:
    """Send a test's results to the summary as one string, since pytest-xdist sends only the plainest types."""
    vars(report)[_PAYLOAD] = json.dumps([records, skip, packed])


def _home(config: pytest.Config) -> list[str]:
    return [platform.node(), str(config.stash[SETTINGS].bundles.directory)]


def is_remote_worker(config: pytest.Config) -> bool:
    """Whether this process's bundles land where the controller cannot see them."""
    return bool(getattr(config, "workerinput", {}).get(_HOME, _home(config)) != _home(config))


class Summary:
    def __init__(self, config: pytest.Config) -> None:
        self._config, self._settings = config, config.stash[SETTINGS]
        self._is_worker = hasattr(config, "workerinput")
        self._records: list[CheckRecord] = []
        self._skips: list[SkipRecord] = []
        self._failed: dict[str, str] = {}  # This and the next have the reason of each test, by its id.
        self._skipped: dict[str, str] = {}
        self._lines: list[str] = []
        self._failures: list[str] = []
        self._run: RunRecords | None = None
        self._passed_over_benchmarks = 0
        ledger = getattr(config, "workerinput", {}).get(_LEDGER)
        if ledger and not is_remote_worker(config) and Path(ledger).parent.is_dir():
            self._settings.bundles.room.share_through(Path(ledger))

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[_HOME] = _home(self._config)
        node.workerinput[_LEDGER] = str(self._ledger)

    @functools.cached_property
    def _ledger(self) -> Path:
        """The file through which this process and its workers share the run's room for bundles."""
        folder = tempfile.TemporaryDirectory(prefix="perfguard-run-", ignore_cleanup_errors=True)
        self._config.add_cleanup(folder.cleanup)
        self._settings.bundles.room.share_through(ledger := Path(folder.name, "ledger"))
        return ledger

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        # Only our own errors are quoted. pytest shortens the values in others, so a part of a secret could remain.
        if call.excinfo and isinstance(error := call.excinfo.value, PerfguardError):
            setattr(report, _ERROR, error_line(PerfguardError(error)))
        return report

    def pytest_collectreport(self, report: pytest.CollectReport | pytest.TestReport) -> None:
        if report.failed:
            self._failed.setdefault(report.nodeid, getattr(report, _ERROR, f"failed in its {report.when} phase"))
        elif report.skipped and isinstance(report.longrepr, tuple) and not hasattr(report, "wasxfail"):
            self._skipped[report.nodeid] = report.longrepr[2].removeprefix("Skipped: ")

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.pytest_collectreport(report)
        self._passed_over_benchmarks += report.when == "setup" and hasattr(report, UNGATED_BENCHMARK)
        if str(report.outcome) == "rerun":  # Under pytest-rerunfailures, only the last attempt counts.
            self._records = [record for record in self._records if record["test"] != report.nodeid]
        elif not self._is_worker and (payload := vars(report).pop(_PAYLOAD, None)):
            records, skip, packed_bundles = json.loads(payload)
            for record in records:
                if packed := packed_bundles.get(record["bundle"]):
                    self._receive(record, packed)
            self._records += records
            self._skips += [skip] if skip else []

    def _receive(self, record: CheckRecord, packed: str) -> None:
        from ..bundle.shipping import receive

        try:
            record["bundle"] = str(receive(packed, self._settings.bundles.directory, self._settings.bundles.room))
            self._lines.append(f"bundle from a worker: {record['bundle']}")
        except Exception as error:
            logger.warning("a bundle from a worker was not stored", exc_info=True)
            self._lines.append(f"{record['bundle']} stayed on its worker ({error_line(error)})")

    # This runs first, because pytest-benchmark saves its results as the hook begins.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None]:
        settings, is_dry = self._settings, runs_no_tests(self._config.option)
        has_news = self._records or self._skips or settings.required or settings.reports
        if not (self._is_worker or is_dry) and (has_news or settings.gate.name or settings.gate.is_required):
            self._finish(session)
        yield

    def _finish(self, session: pytest.Session) -> None:
        from ..report.summary import RunRecords, status_of

        settings, secrets = self._settings, Secrets()

        def others(reasons: Mapping[str, str], explained: Iterable[PlaceInGrid]) -> list[OtherTest]:
            known = {each["test"] for each in explained}
            return [
                secrets.hide_in(OtherTest(test=test, reason=why)) for test, why in reasons.items() if test not in known
            ]

        commit = getattr(self._config.pluginmanager.get_plugin(AGAINST), "commit", None)
        ran = {name for record in self._records for name in (record["backend"], *record["backends"])}
        self._run = run = RunRecords(
            records=[secrets.hide_in(record, keeping=OWN_WORDS) for record in self._records],  # An id may hold one.
            skips=[secrets.hide_in(skip, keeping=OWN_WORDS) for skip in self._skips],
            never_ran=[name for name in settings.required if ran.isdisjoint(expand_cuda([name]))],
            timing_off_by=settings.timing_off_by,
            exit_status=int(session.exitstatus),
            against=secrets.hide_in(settings.gate.name),
            requires_gate=settings.gate.is_required,
            passed_over_benchmarks=self._passed_over_benchmarks,
            against_commit=commit,
            gate_flags=secrets.hide_in(settings.gate.flags_for(commit)),
            other_failures=others(self._failed, (each for each in self._records if status_of(each) == "failed")),
            other_skips=others(self._skipped, [*self._skips, *(each for each in self._records if each["new"])]),
        )
        looks_clean = session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)
        if looks_clean and run.is_unmet:
            session.exitstatus = run.exit_status = pytest.ExitCode.TESTS_FAILED
        if self._config.pluginmanager.has_plugin("benchmark"):
            from .benchmark_bridge import add_to_benchmarks

            self._lines += add_to_benchmarks(self._config, run.records)
        for name, path in settings.reports.items():
            try:
                write_report(path, _render(run, name, path))
                self._lines.append(f"{name} report: {path}")
            except OSError as error:
                self._failures.append(f"FAILED: cannot write the {name} report to {path}: {error.strerror}")
                session.exitstatus = session.exitstatus or pytest.ExitCode.USAGE_ERROR

    @pytest.hookimpl(trylast=True)  # The summary goes below pytest-benchmark's long tables.
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if (run := self._run) is None:
            return
        from ..report.terminal import terminal_lines, wrapped

        write, width = terminalreporter.write_line, self._config.get_terminal_writer().fullwidth
        terminalreporter.section("perfguard")
        for text, style in terminal_lines(run, width, is_verbose=self._config.get_verbosity() > 0):
            write(text, **({style: True} if style else {}))
        for line in wrapped([run.headline()], width):
            write(line, bold=True)
        for line in wrapped(run.caveats(), width):
            write(line, yellow=True)
        for line in wrapped([*run.unmet_requirements(), *self._failures], width):
            write(line, red=True, bold=True)
        for line in (*run.exports(), *self._lines):
            write(line)


def _render(run: RunRecords, name: str, path: Path) -> str:
    from urllib.parse import quote

    from ..report.run_markdown import run_as_markdown
    from ..report.run_page import run_as_page

    def link(bundle: str) -> str:
        target = Path(bundle, "report.html").absolute()
        try:  # A relative link survives when the report and the bundles are uploaded together.
            return quote(Path(os.path.relpath(target, path.parent)).as_posix(), errors="surrogateescape")
        except ValueError:  # The bundle is on another drive.
            return target.as_uri()

    if name == "html":
        return run_as_page(run, link)
    return run.as_json() if name == "json" else run_as_markdown(run)
