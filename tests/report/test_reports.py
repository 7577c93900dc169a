"""What the reports keep, and what they say of trouble."""

import json
from pathlib import Path

import pytest
from samples import FOR_REPORTS


def test_a_stored_report_keeps_its_keys(run_tests, pytester):
    """Users' scripts read these. Never edit the stored file: keys may be added, and none may go."""
    stored = json.loads((Path(__file__).parents[1] / "data/report-format-1.json").read_text())
    run_tests(FOR_REPORTS, "--perfguard-json=report.json")
    today = json.loads((pytester.path / "report.json").read_text())
    for pick in (lambda r: r, lambda r: r["skipped"][0], lambda r: r["checks"][0], lambda r: r["checks"][0]["timing"]):
        assert {key: type(pick(today)[key]) for key in pick(stored)} == {
            key: type(each) for key, each in pick(stored).items()
        }


def test_a_report_does_not_look_clean_when_the_run_was_not(run_tests, pytester):
    run_tests("def test(perfguard):\n    perfguard.compare(1, 2)", "--perfguard-markdown=report.md")
    assert "pytest exited with status 1" in (pytester.path / "report.md").read_text()


def test_a_report_path_that_cannot_be_written(run_tests, pytester):
    assert run_tests("def test(): pass", "--perfguard-json", "test_it.py").ret == pytest.ExitCode.USAGE_ERROR
    result = run_tests("def test(): pass", "--perfguard-json=test_it.py/below.json")
    assert result.ret != 0
    result.stdout.fnmatch_lines(["FAILED: cannot write the json report*"])
