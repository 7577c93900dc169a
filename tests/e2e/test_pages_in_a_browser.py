"""The run page and a failure's page, in Chromium."""

import shutil

import pytest
from playwright.sync_api import sync_playwright
from samples import FOR_REPORTS, NASTY


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    assert path, "these tests need Chromium on the PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def open_report(browser, run_tests, pytester):
    run_tests(FOR_REPORTS, "--perfguard-html=out/report.html")
    trouble = []

    def open_it(**settings):
        page = browser.new_page(**settings)
        page.on("console", lambda message: trouble.append(message.text))  # such as a refusal under the page's policy
        page.on("pageerror", trouble.append)
        page.on("request", lambda request: request.url.startswith("file:") or trouble.append(request.url))
        page.goto((pytester.path / "out/report.html").as_uri())
        return page

    yield open_it
    assert trouble == []


def visible(page):
    names = (row.get_attribute("data-name") for row in page.locator("tr[data-name]:visible").all())
    return [name.partition("::test_")[2][:6] for name in names]


def test_failures_lead_and_the_checks_can_be_filtered_and_sorted(open_report):
    page = open_report()
    assert page.locator("h2").all_inner_texts()[:2] == ["What failed", "Checks"]
    assert NASTY[:20] in page.locator(".failure").inner_text()
    assert visible(page) == ["wrong[", "unsure", "grid[1", "grid[2"]
    page.fill("#filter", "GRID numpy")
    assert (visible(page), page.inner_text("#shown")) == (["grid[1", "grid[2"], "2 shown")
    page.fill("#filter", "")
    page.select_option("#status", "inconclusive")
    assert visible(page) == ["unsure"]
    page.select_option("#status", "")
    for expected in (["grid[1", "grid[2", "unsure", "wrong["], ["wrong[", "unsure", "grid[2", "grid[1"]):
        page.get_by_role("button", name="check").click()
        assert visible(page) == expected
    for position in (0, 2):  # the untimed one stays last
        page.get_by_role("button", name="against the limit").click()
        assert (visible(page)[position], visible(page)[-1]) == ("unsure", "wrong[")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_it_reads_without_scripts_and_leads_to_the_failures_page(open_report, scheme):
    page = open_report(java_script_enabled=False, color_scheme=scheme, viewport={"width": 1000, "height": 700})
    assert (len(visible(page)), page.is_visible("#filter")) == (4, False)

    def dot_of(row):
        style = page.locator(f"tr[data-status={row}] .bar").first.get_attribute("style")
        return float(style.partition("--at:")[2].partition("%")[0])

    assert dot_of("inconclusive") < 50 < dot_of("passed")
    page.get_by_text("how to reproduce it").click()
    assert page.inner_text("h1") == "candidate differs from reference"
    assert page.locator("svg:visible").count() == 2
    background, width = page.evaluate(
        "[getComputedStyle(document.body).backgroundColor, document.documentElement.scrollWidth]"
    )
    assert (background == "rgb(255, 255, 255)", width) == (scheme == "light", 1000)
