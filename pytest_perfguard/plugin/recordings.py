"""``--perfguard-record``: which checks record, and what the run says about that, also for pytest-xdist's workers."""

import json
from collections import Counter, defaultdict
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import TypedDict

import pytest

from ..api.recording_places import SUFFIX, RecordingPlace, folder_of, recordings_of, shown
from ..wording import quoted
from .items import place_in_grid
from .settings import HELPER, REPLAY

_PAYLOAD = "perfguard_recordings"  # This is an attribute of a test's report.


class _Message(TypedDict):
    """What a worker knows after one phase of a test."""

    lines: list[str]
    used: list[str]
    renewed: list[str]
    file: str
    folder: str
    tests_in_file: int | None  # This is None unless the whole file was collected.


def _function_of(item: pytest.Item) -> str:
    classes = [node.name for node in item.listchain() if isinstance(node, pytest.Class)]
    return "::".join([*classes, getattr(item, "originalname", item.name)])


def folder_of_test(item: pytest.Item) -> Path:
    """Tests that differ only by their backend share it."""
    parameters = place_in_grid(item)["parameters"]
    return folder_of(item.path, _function_of(item) + f"[{parameters}]" * bool(parameters))


class Recordings:
    def __init__(self, config: pytest.Config) -> None:
        self._config, self._here = config, config.invocation_params.dir
        has_other_inputs = config.pluginmanager.has_plugin(REPLAY) or config.pluginmanager.has_plugin(HELPER)
        self.renews = bool(config.getoption("perfguard_record")) and not has_other_inputs
        self._made_by: dict[Path, tuple[object, pytest.Item | None]] = {}
        self._unsent_lines: list[str] = []
        self._unsent_files: list[str] = []
        self._collected = Counter[Path]()
        # The rest is filled from the reports.
        self._lines: list[str] = []
        self._used: set[str] = set()  # This also holds the folders of tests that may not have reached their checks.
        self._renewed: set[str] = set()
        self._failed: set[str] = set()  # These are the folders of tests that failed.
        self._tests_in_file: dict[str, int | None] = {}
        self._ended = defaultdict[str, set[str]](set)

    def place_of(self, file: Path, item: pytest.Item | None = None, position: int = 0) -> RecordingPlace:
        """The first check to record it in this process does so for the same check on other backends too."""
        check = (folder_of_test(item), position) if item else None
        test = " " + quoted(f"{shown(item.path, self._here)}::{_function_of(item)}") if item else ""
        remedy = f"To record it, run this where the original can run: pytest --perfguard-record{test}"
        first_check, first_item = self._made_by.get(file, (check, item))
        if is_shared := first_check == check and first_item is not item:
            remedy = "The test has just recorded it on another backend. Give each its own folder with recorded(path=)."

        def tell(line: str) -> None:
            self._made_by[file] = check, item
            self._unsent_lines.append(line)

        self._unsent_files += [str(file)] * self.renews
        return RecordingPlace(file, self._here, self.renews and not is_shared, remedy, tell, first_check != check)

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._collected[item.path] += 1  # No plugin has deselected it yet.

    def _is_whole(self, file: Path) -> bool:
        named = (Path(self._here, each.partition("::")[0]) for each in self._config.args if "::" in each)
        is_narrowed = any(each.name == file.name or not each.exists() for each in named)
        return not (is_narrowed or self._config.getoption("lf", False))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        message = _Message(
            lines=self._unsent_lines,
            used=self._unsent_files,
            renewed=list(map(str, self._made_by.keys() & map(Path, self._unsent_files))),
            file=str(item.path),
            folder=str(folder_of_test(item)),
            tests_in_file=self._collected[item.path] if self._is_whole(item.path) else None,
        )
        vars(report)[_PAYLOAD] = json.dumps(message)  # pytest-xdist sends only the plainest types.
        self._unsent_lines, self._unsent_files = [], []
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if _PAYLOAD not in vars(report):
            return
        message: _Message = json.loads(vars(report)[_PAYLOAD])
        self._lines += message["lines"]
        self._used.update(message["used"], [] if report.passed else [message["folder"]])
        self._renewed.update(message["renewed"])
        self._failed.update([message["folder"]] * report.failed)
        self._tests_in_file[message["file"]] = message["tests_in_file"]
        self._ended[message["file"]].update([report.nodeid] * (report.when == "teardown"))

    def _unused(self) -> Iterator[Path]:
        for file, tests in self._ended.items():
            if len(tests) == self._tests_in_file[file]:
                found = sorted(recordings_of(Path(file)).glob(f"*/*{SUFFIX}"))
                yield from (each for each in found if self._used.isdisjoint([str(each), str(each.parent)]))

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        terminalreporter.section("perfguard recordings")
        lines = [*self._lines, *self._unsent_lines] or ["nothing was recorded, since no check got as far as that"]
        for line in lines:
            terminalreporter.write_line(line)
        for path in sorted(each for folder in self._failed for each in Path(folder).glob(f"*{SUFFIX}")):
            if str(path) not in self._renewed:
                why = "since its test failed first; mend that, and record again"
                terminalreporter.write_line(f"NOT RENEWED: {shown(path, self._here)}, {why}", red=True)
        for path in self._unused():
            terminalreporter.write_line(f"no test used {shown(path, self._here)}; you may delete it", yellow=True)


RECORDINGS = pytest.StashKey[Recordings]()
