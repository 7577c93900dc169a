"""What a run leaves on disk, and what it removes."""

import json
from pathlib import Path

import pytest
from systems import needs_symlinks

from pytest_perfguard.plugin.report_files import write_report

CHECK = "def test(perfguard): perfguard.compare(abs, abs, 1)"
FLAGS = [f"--perfguard-{name}=out/report.{name}" for name in ("json", "markdown", "html")]


@pytest.mark.parametrize(
    "conftest", ["import nothing_of_that_name", "def pytest_runtestloop():\n    import os\n    os._exit(3)"]
)
def test_a_crashed_run_leaves_no_earlier_report(run_tests, pytester, conftest):
    run_tests(CHECK, *FLAGS)
    assert len(list(pytester.path.glob("out/*"))) == 3
    pytester.makeconftest(conftest)
    assert run_tests(CHECK, *FLAGS, subprocess=True).ret != 0
    assert not list(pytester.path.glob("out/*"))


@pytest.mark.parametrize("flag", ["--collect-only", "--help", "--markers"])
def test_a_run_of_no_tests_keeps_the_reports(run_tests, pytester, flag):
    run_tests(CHECK, *FLAGS)
    run_tests(CHECK, *FLAGS, flag)
    assert json.loads((pytester.path / "out/report.json").read_text())["checks"]


@needs_symlinks
def test_a_link_to_a_report_stays_a_link(run_tests, pytester):
    (pytester.path / "real.json").write_text("old")
    (pytester.path / "link.json").symlink_to("real.json")
    run_tests(CHECK, "--perfguard-json=link.json")
    assert (pytester.path / "link.json").is_symlink()
    assert json.loads((pytester.path / "real.json").read_text())["checks"]


@pytest.mark.parametrize("name", ["json", "markdown", "html"])
@pytest.mark.parametrize("text", ["mine\n", '{"format": 1}', "<!doctype html><title>mine</title>"])
def test_a_file_that_we_did_not_write_is_not_removed(run_tests, pytester, name, text):
    (pytester.path / "mine").write_text(text)
    assert run_tests(CHECK, f"--perfguard-{name}=mine", "--no-such-flag").ret == pytest.ExitCode.USAGE_ERROR
    assert (pytester.path / "mine").read_text() == text


def test_a_hard_link_keeps_the_earlier_report(run_tests, pytester):
    run_tests(CHECK, *FLAGS)
    (pytester.path / "kept.json").hardlink_to(pytester.path / "out/report.json")
    before = (pytester.path / "kept.json").read_text()
    run_tests(CHECK.replace("test(", "test_other("), *FLAGS)
    assert (pytester.path / "kept.json").read_text() == before != (pytester.path / "out/report.json").read_text()


def test_a_file_that_cannot_be_replaced_is_written_into_only_if_it_has_one_name(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(16, "Device or resource busy")

    monkeypatch.setattr(Path, "replace", refuse)
    (report := tmp_path / "report.json").write_text("first")
    write_report(report, "second")
    (tmp_path / "kept.json").hardlink_to(report)
    with pytest.raises(OSError, match="busy"):
        write_report(report, "third")
    assert report.read_text() == "second"


def test_the_summary_of_a_github_job_is_appended_to(run_tests, pytester, monkeypatch):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary := pytester.path / "summary"))
    run_tests(CHECK, f"--perfguard-markdown={summary}")
    with summary.open("a") as file:
        file.write("Coverage: 93%")
    run_tests(CHECK, "--perfguard-markdown=summary")
    assert summary.read_text().startswith("### perfguard") and "Coverage: 93%\n\n### perfguard" in summary.read_text()


def test_a_write_that_is_cut_short_leaves_nothing(tmp_path, monkeypatch):
    def half(path, text, **_):
        path.write_bytes(text[:3].encode())
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_text", half)
    with pytest.raises(OSError, match="No space"):
        write_report(tmp_path / "report.json", "{" * 9)
    assert not list(tmp_path.iterdir())


def test_a_passing_run_removes_what_a_dead_process_left(run_tests, pytester):
    from pytest_perfguard.bundle.store import _this_machine

    left = pytester.path / ".perfguard/perfguard-store" / f"partial-{'0' * 32}"
    left.mkdir(parents=True)
    (left / "owner").write_bytes(_this_machine())
    run_tests(CHECK).assert_outcomes(passed=1)
    assert not left.exists()
