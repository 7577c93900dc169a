"""The run page and a failure's page, in Chromium."""

import functools
import http.server
import json
import re
import shlex
import shutil
import threading

import pytest
from playwright.sync_api import sync_playwright
from samples import FOR_REPORTS, NASTY

PHONE = {"viewport": {"width": 375, "height": 700}}
SLEEPS = """
    import time
    from pytest_perfguard import PerfguardFailure, adapt, recorded
    def takes(seconds):
        return lambda x=0: time.sleep(seconds) or x
"""
WRONG = """
    @pytest.mark.parametrize("name", ["größe", "<b>bold</b>"])
    def test_wrong_in_a_way_that_takes_a_long_name_to_describe(perfguard, name):
        perfguard.compare(np.sin, lambda x: np.sin(x) + 1e-3, np.arange(80, dtype="f4").reshape(8, 10))
"""


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    assert path, "these tests need Chromium on the PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def open_file(browser):
    trouble, pages = [], []

    def open_it(path, **settings):
        pages.append(page := browser.new_page(**settings))
        page.on("console", lambda message: trouble.append(message.text))  # such as a refusal under the page's policy
        page.on("pageerror", trouble.append)
        page.on("request", lambda request: request.url.startswith("file:") or trouble.append(request.url))
        page.goto(path.as_uri())
        return page

    yield open_it
    for page in pages:
        page.close()
    assert trouble == []


@pytest.fixture
def open_report(open_file, run_tests, pytester):
    def open_it(source=FOR_REPORTS, *flags, **settings):
        reports = [f"--perfguard-{kind}=out/report.{kind}" for kind in ("html", "markdown", "json")]
        # Chromium is a child of this process, and its work would be timed as if a side had started it.
        open_it.terminal = run_tests(source, *reports, *flags, subprocess=True).stdout.str()
        open_it.markdown = (pytester.path / "out/report.markdown").read_text(encoding="utf-8")
        open_it.json = json.loads((pytester.path / "out/report.json").read_text())
        return open_file(pytester.path / "out/report.html", **settings)

    return open_it


def listed_under(page, heading):
    return page.locator(f"h2:text-is('{heading}') + ul li").all_inner_texts()


def row_of(page, name):
    return " ".join(page.locator(f"tr[data-name*='{name}']").inner_text().split())


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def visible(page):
    names = (row.get_attribute("data-name") for row in page.locator("tr[data-name]:visible").all())
    return [name.partition("::test_")[2][:6] for name in names]


def test_failures_lead_and_the_checks_can_be_filtered_and_sorted(open_report):
    page = open_report()
    assert page.locator("h2").all_inner_texts()[:3] == ["What failed", "Undecided", "Checks"]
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
    assert page.locator("svg").count() == 0, "one number needs no plot"
    background, width = page.evaluate(
        "[getComputedStyle(document.body).backgroundColor, document.documentElement.scrollWidth]"
    )
    assert (background == "rgb(255, 255, 255)", width) == (scheme == "light", 1000)


def test_one_undecided_check_among_800_stands_at_the_top_with_its_advice(open_report):
    page = open_report(f"""{SLEEPS}
    def test_many(perfguard):
        for number in range(799):
            perfguard.compare(abs, abs, number)

    def test_unsure(perfguard):
        perfguard.compare(takes(0.003), takes(0.003), min_speedup=1e6, budget=1e-4, on_inconclusive="warn")
    """)
    advice = re.search(r"budget=[\d.]+ should settle it", open_report.terminal)[0]
    [entry] = listed_under(page, "Undecided")
    assert entry.startswith("test_unsure is undecided")
    assert advice in entry
    assert page.get_by_text(advice).bounding_box()["y"] < 300
    assert page.locator("tbody tr").first.get_attribute("data-status") == "inconclusive"
    assert advice in open_report.markdown.partition("| check")[0]


def test_rows_sort_in_one_order_and_agree_with_the_filter_after_back(open_report):
    page = open_report(f"""{SLEEPS}{WRONG}
    @pytest.mark.parametrize("ratio", [0.3, 9])
    def test_outer(perfguard, ratio):
        perfguard.compare(takes(0.003 * ratio), takes(0.003), min_speedup=0.01)

    @pytest.mark.parametrize("ratio", [3, 1])
    def test_inner(perfguard, ratio):
        perfguard.compare(takes(0.003 * ratio), takes(0.003), min_speedup=0.01)
    """)

    def speedups():
        return [float(row.get_attribute("data-speedup")) for row in page.locator("tr[data-speedup]:visible").all()]

    for words, rows in (("", 4), ("outer", 2)):
        page.fill("#filter", words)
        for order in ("ascending", "descending"):
            page.get_by_role("button", name="speedup").click()
            assert page.get_attribute("th[data-sort=speedup]", "aria-sort") == order
            assert (len(speedups()), speedups()) == (rows, sorted(speedups(), reverse=order == "descending"))
    page.fill("#filter", "wrong")
    page.locator("td a").first.click()
    page.go_back()
    page.locator("#shown:text-is('2 shown')").wait_for()
    assert (page.input_value("#filter"), visible(page)) == ("wrong", ["wrong_"] * 2)


def test_the_page_tells_of_other_failures_and_skips(open_report):
    page = open_report(f"""{WRONG}
    def test_plain():
        assert 0

    def test_licensed():
        pytest.skip("no licence")
    """)
    assert page.inner_text(".caveat") == "1 other test failed too (see pytest's output): test_it.py::test_plain"
    assert listed_under(page, "Skipped") == ["test_it.py::test_licensed skipped: no licence"]
    assert [each["test"] for each in open_report.json["other_failures"]] == ["test_it.py::test_plain"]
    assert open_report.json["other_skips"] == [{"test": "test_it.py::test_licensed", "reason": "no licence"}]


def test_a_check_that_cannot_run_is_listed_with_its_cause(open_report):
    source = """
    def test_misuse(perfguard):
        perfguard.compare(abs, abs, 1)
        perfguard.compare(abs, 2, 1)

    def test_plain():
        assert 1 == 2
    """
    page = open_report(source)
    (error,) = listed_under(page, "Errors")
    assert "test_misuse could not be checked" in error and "is not callable" in error
    assert "is not callable" in open_report.markdown.partition("#### Errors")[2]
    assert open_report.json["other_failures"][1]["reason"] == "failed in its call phase"


def test_a_failure_that_a_test_catches_leaves_the_page_green(open_report):
    page = open_report(f"""{SLEEPS}
    def test_caught(perfguard):
        with pytest.raises(PerfguardFailure):
            perfguard.compare(abs, lambda x: 2, 1)

    def test_skipped_afterwards(perfguard):
        test_caught(perfguard)
        pytest.skip("the rest needs a licence")
    """)
    assert (page.get_attribute("h1", "class"), page.locator(".failed, .failure").count()) == ("passed", 0)
    assert "caught" in row_of(page, "test_caught")
    assert "Failures" not in open_report.markdown


def test_only_the_failure_that_ends_a_test_counts_as_failed(open_report):
    page = open_report(f"""{SLEEPS}
    def test_caught(perfguard):
        with pytest.raises(PerfguardFailure):
            perfguard.compare(abs, lambda x: 2, 1)
        assert 0

    def test_wrapped(perfguard):
        try:
            perfguard.compare(abs, lambda x: 2, 1)
        except PerfguardFailure as failure:
            raise RuntimeError from failure

    def test_followed(perfguard):
        try:
            perfguard.compare(abs, lambda x: 1 / 0, 1)
        finally:
            perfguard.compare(abs, abs, 1)
    """)
    assert [each["caught"] for each in open_report.json["checks"]] == [True, False, False, False]
    assert page.inner_text(".caveat") == "1 other test failed too (see pytest's output): test_it.py::test_caught"


def test_the_environment_has_the_packages_of_later_checks(project, open_file):
    checks = "def test_first(perfguard): perfguard.compare(abs, abs, 1)\n"
    checks += "def test_second(perfguard):\n    import onnx\n    perfguard.compare(abs, abs, 1)"
    project.write("tests/test_it.py", checks)
    assert project.run("--perfguard-html=run.html", against=None) == 0
    assert "onnx" not in json.loads((project.root / "report.json").read_text())["environment"]["packages"]
    assert "packages / onnx" in open_file(project.root / "run.html").text_content("body")


def test_a_gates_pages(project, open_file):
    library = "import time\ndef better(): time.sleep({})\ndef worse(): time.sleep({})\n"
    project.change(
        {"src/lib/__init__.py": library.format(0.009, 0.003)},
        {
            "src/lib/__init__.py": library.format(0.003, 0.009) + "def added(): pass",
            "tests/test_it.py": "import lib\n"
            + "".join(
                f"def test_{name}(perfguard): perfguard.track(lib.{name}, max_regression=1.1)\n"
                for name in ("better", "worse", "added")
            ),
        },
    )
    assert project.run("--perfguard-html=run.html", against="HEAD") == 1
    page, commit = open_file(project.root / "run.html"), project.git("rev-parse", "HEAD").strip()
    assert f"gated against HEAD, which was commit {commit[:10]}" in page.inner_text("body")
    assert json.loads((project.root / "report.json").read_text())["against_commit"] == commit
    assert re.fullmatch(r"test_better.* is [\d.]+x faster", *listed_under(page, "Faster"))
    assert re.fullmatch(r"test_added.* The old revision cannot run it: .*'added'.*", *listed_under(page, "New"))
    assert re.search(r"[\d.]+x for max_regression=1.1", row_of(page, "test_worse"))
    assert page.inner_text(".command") == f"pytest tests/test_it.py::test_worse --perfguard-against={commit}"
    page.get_by_text("how to reproduce it").click()
    assert "max_regression=1.1" in page.text_content("svg")
    assert page.locator(".command").last.inner_text().endswith(f"test_worse --perfguard-against={commit}")
    assert "0.909" not in page.inner_text("body")


def test_a_phone_shows_the_verdict_the_cause_and_the_command(open_report):
    page = open_report(WRONG, **PHONE)
    for _ in ("the run's page", "the failure's page"):
        assert fits(page)
        for part in (page.locator("h1"), page.locator("p:has-text('not rounding')"), page.locator(".command code")):
            box = part.first.bounding_box()
            assert 0 <= box["x"] < box["x"] + box["width"] <= 375
            assert part.first.evaluate("part => parseFloat(getComputedStyle(part).fontSize)") >= 13
        if (link := page.get_by_text("how to reproduce it")).count():
            link.first.click()
    assert page.inner_text("h1") == "candidate differs from reference"


def test_at_1024_pixels_limits_stay_whole_and_the_header_stays_in_sight(open_report):
    source = f"""{SLEEPS}
    def test_many(perfguard):
        perfguard.compare(takes(0.001), takes(0.001), max_slowdown=12.25, max_memory_ratio=1000.5)
        for number in range(100):
            perfguard.compare(abs, abs, number)
    """
    page = open_report(source, viewport={"width": 1024, "height": 600})
    lines = page.locator(".limits span").evaluate_all("all => all.map((each) => each.getClientRects().length)")
    assert (lines, fits(page)) == ([1, 1], True)
    page.locator("tbody tr").nth(80).scroll_into_view_if_needed()
    assert page.locator("#checks thead").bounding_box()["y"] == 0


def test_an_id_shows_as_written_and_its_command_selects_it(open_report, pytester):
    page = open_report(WRONG)
    whole = "test_it.py::test_wrong_in_a_way_that_takes_a_long_name_to_describe[größe]"
    assert "xf6" not in page.inner_text("#checks")
    page.fill("#filter", whole)
    assert page.inner_text("#shown") == "1 shown"
    assert page.locator("tbody tr:visible td").first.inner_text().startswith(whole)
    assert page.evaluate("(text) => window.find(text)", whole)
    assert (page.locator("b:text-is('bold')").count(), "[<b>bold</b>]" in page.inner_text("body")) == (0, True)
    program, *arguments = shlex.split(page.locator(".command").first.inner_text())
    result = pytester.runpytest_inprocess("--collect-only", "-q", *arguments)
    assert (program, result.parseoutcomes()) == ("pytest", {"test": 1})


def test_each_limit_stands_beside_its_figure(open_report):
    page = open_report(f"""{SLEEPS}
    def test_scaling(perfguard):
        perfguard.scaling(lambda n: time.sleep(n * n * 2e-6), lambda n: (n,), [10, 30, 100], max_exponent=0.5)

    def test_tune(perfguard):
        perfguard.tune(takes, {{"seconds": [0.001, 0.01]}}, 1, chosen={{"seconds": 0.001}}, max_regret=1.2)
    """)
    assert "1.00x for max_regret=1.2" in row_of(page, "test_tune")
    assert re.search(r"[\d.]+ for max_exponent=0.5", row_of(page, "test_scaling"))
    for _ in ("the run's page", "the failure's page"):
        assert (page.locator("svg .limit").count(), "max_exponent=0.5" in page.text_content("svg")) == (1, True)
        if (link := page.get_by_text("how to reproduce it")).count():
            link.click()
    text = page.inner_text("body")
    assert f"whose name begins with {page.url.split('/')[-2].rpartition('-')[0]}" in text
    assert "two implementations" not in text


def test_pages_read_when_a_server_blocks_inline_styles_and_scripts(open_report, browser, pytester, request):
    class Strict(http.server.SimpleHTTPRequestHandler):
        def end_headers(self):
            self.send_header("Content-Security-Policy", "default-src 'none'; img-src 'self'; style-src 'self'")
            super().end_headers()

    open_report(FOR_REPORTS + WRONG)
    handler = functools.partial(Strict, directory=pytester.path)
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
    request.addfinalizer(server.server_close)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    request.addfinalizer(server.shutdown)
    with browser.new_page() as page:
        page.goto(f"http://127.0.0.1:{server.server_port}/out/report.html")
        assert page.evaluate("getComputedStyle(document.querySelector('#checks')).display") == "table", "it is blocked"
        assert (len(visible(page)), page.is_visible("#filter")) == (6, False)
        assert re.search(r"pass [\d.,]+x .* for min_speedup=2", row_of(page, "test_grid[1"))
        page.locator("tr[data-name*='größe'] a").click()
        assert "not rounding" in page.inner_text("body")
        fill = page.locator("rect.bad").first.evaluate("each => getComputedStyle(each).fill")
        assert fill == "rgb(180, 35, 24)"


def test_ten_thousand_cases_make_a_small_page_that_marks_the_first_to_differ(open_report, pytester):
    page = open_report("""
    def test_cases(perfguard):
        cases = {f"row {at}": np.float32([at]) for at in range(10_000)}
        perfguard.compare(np.negative, lambda x: -x - 1e-6 * (x == 5) - 9 * (x == 9990), cases=cases)
    """)
    for _ in ("the run's page", "the failure's page"):
        assert len(page.content()) < 60_000
        assert "first to differ: 9,990" in page.text_content("svg")
        furthest = page.locator("table.figures:has(th:text-is('case')) td:first-child").all_inner_texts()
        assert [name.strip("'") for name in furthest[:2]] == ["row 9990", "row 5"]
        if (link := page.get_by_text("how to reproduce it")).count():
            link.click()
    assert open_report.json["checks"][0]["by_case"]["first_differing"] == 9990


def test_changes_waivers_excuses_and_sides_are_shown_in_every_report(open_report):
    source = f"""{SLEEPS}
    def step(weights):
        weights -= 1
        return {{"total": weights.sum(), "stamp": time.time()}}

    def test_changes(perfguard):
        perfguard.compare(step, adapt(step, after=dict), np.ones(3), per_output={{"stamp": {{"check": False}}}})

    def test_recorded(perfguard):
        perfguard.compare(recorded(lambda: np.sin), np.sin, np.ones(3))

    def test_excused(perfguard):
        x = np.random.default_rng(0).standard_normal(64, "f4") + np.float32(30_000.123)
        perfguard.compare(lambda x: x - x.mean(), lambda x: x - x[::-1].cumsum()[-1] / 64, x)
    """
    page = open_report(source, "--perfguard-record")
    changes, recorded, excused = open_report.json["checks"]
    assert (changes["changes"], changes["waived"], changes["marks"]) == (1, ["stamp"], ["adapted candidate"])
    assert (recorded["marks"], excused["excused"] > 1) == (["recorded reference"], True)
    for name, text in (
        ("changes", "adapted candidate"),
        ("changes", "1 change compared"),
        ("changes", "1 output waived (stamp)"),
        ("recorded", "recorded reference"),
        ("excused", f"{excused['excused']} elements excused"),
    ):
        assert text in row_of(page, f"test_{name}")
        assert text in open_report.markdown
