"""JSON, Markdown, HTML and JUnit reports, and pytest-benchmark's."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
from helpers import Page
from markdown_it import MarkdownIt

NASTY = "<img src=x>|`[a](b)**@all\\"
SOURCE = f"""
    import time
    def slow(x):
        time.sleep(0.003)
        return x

    @pytest.mark.perfguard(backends=["numpy", "onnxruntime"], min_speedup=2)
    @pytest.mark.parametrize("size", [1, 2])
    def test_grid(perfguard, size):
        if perfguard.backend.name != "numpy":
            pytest.skip("not today")
        perfguard.compare(slow, perfguard.backend.load(abs), np.ones(size))

    @pytest.mark.parametrize("name", [{NASTY!r}])
    def test_wrong(perfguard, name):
        perfguard.compare(lambda: {{name: 1.0}}, lambda: {{name: np.nan}})

    def test_unsure(perfguard):
        perfguard.compare(slow, slow, 1, min_speedup=1e6, budget=1e-4, on_inconclusive="warn")
"""
HEADLINE = "4 checks: 2 passed, 1 failed, 1 inconclusive; 2 tests skipped on a backend"


@pytest.mark.parametrize("workers", [[], ["-n2"]])
def test_every_report_is_complete(run_tests, pytester, workers):
    flags = [f"--perfguard-{name}=out/report.{name}" for name in ("json", "markdown", "html")]
    result = run_tests(SOURCE, *flags, "--junitxml=out/junit.xml", *workers, subprocess=bool(workers))
    result.stdout.fnmatch_lines([HEADLINE])
    out = pytester.path / "out"

    report = json.loads((out / "report.json").read_text(), parse_constant=pytest.fail)
    checks = {check["name"].partition("[<")[0]: check for check in report["checks"]}
    assert (report["format"], report["exit_status"], len(report["skipped"])) == (1, 1, 2)
    assert "numpy" in report["environment"]["packages"]
    assert len(checks["test_grid[1-numpy]"]["timing"]["pairs"]) >= 13
    assert (checks["test_wrong"]["max_abs"], checks["test_unsure"]["timing"]["interval"]) == ("inf", [0, "inf"])

    name = checks["test_wrong"]["name"]
    markdown = Page(MarkdownIt().enable("table").render((out / "report.markdown").read_text()))
    html = Page((out / "report.html").read_text())
    for page in (markdown, html):
        assert HEADLINE in page.text
        assert "skipped 2 tests on onnxruntime: not today" in page.text
        assert page.text.count(name) >= 2
        assert "img" not in page.tags
    assert (markdown.tags.count("td"), "a" in markdown.tags) == (4 * 9, False)
    assert html.tags.count("svg") == 2
    link = (out / "report.html").read_text().split('href="')[1].split('"')[0]
    assert link.startswith("../") and (out / link).exists()

    cases = {case.get("name"): case for case in ElementTree.parse(out / "junit.xml").iter("testcase")}
    properties = {each.get("name"): each.get("value") for each in cases["test_grid[1-numpy]"].iter("property")}
    assert float(properties["perfguard.1.speedup"]) == checks["test_grid[1-numpy]"]["timing"]["speedup"]
    assert cases[name].find("failure") is not None


def test_a_stored_report_keeps_its_keys(run_tests, pytester):
    """Users' scripts read these. Never edit the stored file: keys may be added, and none may go."""
    stored = json.loads((Path(__file__).parent / "data/report-format-1.json").read_text())
    run_tests(SOURCE, "--perfguard-json=report.json")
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


TIMED = """
import time

def test_timed(perfguard):
    perfguard.compare(lambda: time.sleep(0.003) or 1, lambda: 1, min_speedup={limit})

def test_outputs(perfguard):
    perfguard.compare(abs, abs, 1)

def test_plain():
    pass
"""


@pytest.mark.parametrize("workers", [[], ["-n1"]])
def test_both_sides_reach_pytest_benchmark(pytester, workers):
    pytester.makepyfile(test_it=TIMED.format(limit=2))
    result = pytester.runpytest_subprocess("--benchmark-json=out.json", "--benchmark-save=first", *workers)
    result.stdout.fnmatch_lines(["test_timed (candidate) *", "test_timed (reference) *"])
    reference, candidate = json.loads((pytester.path / "out.json").read_text())["benchmarks"]
    assert reference["fullname"] == "test_it.py::test_timed (reference)"
    assert reference["stats"]["min"] >= 0.003 > 10 * candidate["stats"]["median"]
    again = pytester.runpytest_subprocess("--benchmark-compare", *workers)
    again.stdout.fnmatch_lines_random(["test_timed (reference) (0001_first)*", "test_timed (reference) (NOW)*"])


@pytest.mark.parametrize(
    ("flags", "outcomes", "line"),
    [
        (["--benchmark-only"], {"failed": 1, "passed": 1, "skipped": 1}, "2 checks*"),
        (["--benchmark-skip"], {"passed": 2, "skipped": 1}, "speed limits were not checked: --benchmark-skip"),
        (["--benchmark-disable"], {"passed": 3}, "speed limits were not checked: --benchmark-disable"),
        (["--benchmark-disable", "--benchmark-enable"], {"failed": 1, "passed": 2}, "2 checks*"),
    ],
)
def test_pytest_benchmarks_flags(pytester, flags, outcomes, line):
    pytester.makepyfile(TIMED.format(limit=1e9))
    result = pytester.runpytest_subprocess(*flags)
    result.assert_outcomes(**outcomes)
    result.stdout.fnmatch_lines([line])


def test_a_changed_pytest_benchmark_gives_a_warning(pytester):
    pytester.makeconftest("import pytest_benchmark.stats\ndel pytest_benchmark.stats.Metadata")
    pytester.makepyfile(TIMED.format(limit=2))
    result = pytester.runpytest_subprocess()
    result.assert_outcomes(passed=3)
    result.stdout.fnmatch_lines(["warning: timings were not passed to this version of pytest-benchmark*"])
