"""JSON, Markdown, HTML and JUnit reports of one run, also under pytest-xdist."""

import json
from xml.etree import ElementTree

import pytest
from helpers import Page
from markdown_it import MarkdownIt
from samples import FOR_REPORTS, NASTY

HEADLINE = "4 checks: 2 passed, 1 failed, 1 inconclusive; 2 tests skipped on a backend"


@pytest.mark.parametrize("workers", [[], ["-n2"]])
def test_every_report_is_complete(run_tests, pytester, workers):
    flags = [f"--perfguard-{name}=out/report.{name}" for name in ("json", "markdown", "html")]
    result = run_tests(FOR_REPORTS, *flags, "--junitxml=out/junit.xml", *workers, subprocess=bool(workers))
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
        assert "test_grid[2-onnxruntime] skipped: onnxruntime: not today" in page.text
        assert f"test_wrong[{NASTY}]" in page.text
        assert page.text.count(NASTY) >= 2  # among the failures, and in its test's rows
        assert "img" not in page.tags
    assert (markdown.tags.count("td"), "a" in markdown.tags) == (4 * 9, False)
    assert html.tags.count("style") == 2 + 3  # the sheet, the columns, and the bar of each timed check
    link = (out / "report.html").read_text().split('href="')[1].split('"')[0]
    assert link.startswith("../") and (out / link).exists()

    cases = {case.get("name"): case for case in ElementTree.parse(out / "junit.xml").iter("testcase")}
    properties = {each.get("name"): each.get("value") for each in cases["test_grid[1-numpy]"].iter("property")}
    assert float(properties["perfguard.1.speedup"]) == checks["test_grid[1-numpy]"]["timing"]["speedup"]
    assert cases[name].find("failure") is not None
