"""The terminal's summary at any width and length, and what the Markdown one leads with."""

import re

import pytest
from samples import FOR_REPORTS

from pytest_perfguard.report.run_markdown import run_as_markdown
from pytest_perfguard.report.summary import RunRecords
from pytest_perfguard.report.terminal import terminal_lines

RECORD = {
    "backend": "onnxruntime",
    "against": None,
    "verdict": "pass",
    "kind": "pass",
    "message": "",
    "limit": "min_speedup=1.5, max_memory_ratio=2",
    "found": "memory 0.437x, 28 varied inputs",
    "max_abs": 1e-6,
    "examples": 0,
    "export_seconds": [],
    **dict.fromkeys(("judged", "marks", "warnings"), ()),
    **dict.fromkeys(("error", "new", "measured_only", "expected_to_fail", "ranking", "note", "bundle")),
    **dict.fromkeys(("caught", "changes", "waived", "excused", "advice")),
}


def record(function="test_export", parameters="a", speedup=2.0, file="test_it.py", **changes):
    name = f"{function}[{parameters}-onnxruntime]"
    timing = {
        "speedup": speedup,
        "interval": [0.98 * speedup, 1.02 * speedup],
        "seconds_per_call": [2e-3, 2e-3 / speedup],
    }
    return {
        **RECORD,
        "name": name,
        "test": f"{file}::{name}",
        "function": f"{file}::{function}",
        "timing": timing,
        **changes,
    }


def lines_of(records, width=100, is_verbose=False):
    return [line.text for line in terminal_lines(RunRecords(records, [], [], None, 0), width, is_verbose)]


@pytest.mark.parametrize("width", [60, 80, 100, 140, 250])
@pytest.mark.parametrize("is_verbose", [False, True])
def test_it_fits_and_names_are_never_cut(width, is_verbose):
    long = record("test_a_module_keeps_its_output_structure_for_any_batch_size", "x" * 70, kind="speed", verdict="fail")
    ranking = [
        ["1", "level=ORT_ENABLE_ALL, " * 6, "1 ms", "1.00x", ""],
        ["-", "a=1", "", "", "it raised " + "error " * 30],
    ]
    lines = lines_of([record(), long, record(ranking=ranking)], width, is_verbose)
    assert max(map(len, lines)) <= width
    assert long["name"] in "".join(line.split("  ")[0].strip() for line in lines)
    text = " ".join(" ".join(lines).split())
    assert "FAIL (speed)" in text
    assert "1.96x to 2.04x" in text or (not is_verbose and re.search("-v also shows: .*interval", text))


def test_many_passes_fold_and_whatever_needs_attention_shows():
    passes = [record(f"test_{at % 5}", at, 2 + at / 1000, max_abs=at * 1e-9) for at in range(5000)]
    others = [
        record("test_0", "failing", kind="mismatch"),
        record("test_1", "unsure", verdict="inconclusive"),
        record("test_2", "added", new="why"),
    ]
    lines = lines_of(others + passes, 200)
    assert len(lines) == 1 + 5 + 3 + 1
    assert re.match(r"test_3 \(1,000 checks\) +onnxruntime +<= 999 us +>= 2.00x .* <= 5.0e-06 +pass$", lines[4])
    assert [line.split("[")[1].split("-")[0] for line in lines[6:9]] == ["unsure", "added", "failing"]
    assert lines[-1] == "-v also shows: 5,000 folded checks"
    assert len(lines_of(others + passes, 200, is_verbose=True)) == 1 + 5003


def test_many_functions_fold_by_file():
    lines = lines_of([record(f"test_{at}", file=f"test_{at % 2}.py") for at in range(500)], 200)
    assert [line.split("  ")[0] for line in lines[1:3]] == ["test_0.py (250 checks)", "test_1.py (250 checks)"]


@pytest.mark.parametrize(("passes", "row"), [(1, "[0-onnxruntime]"), (40, " (40 checks)")])
def test_tests_of_one_name_are_told_apart_by_their_files(passes, row):
    records = [record(parameters=at, file="a.py") for at in range(passes)]
    records += [record("test_other", file="a.py"), record(parameters=0, file="b.py", kind="mismatch", note="a remark")]
    failing = "b.py::test_export[0-onnxruntime]"
    names = [line.split("  ")[0] for line in lines_of(records, 200)[1:4]]
    assert names == [f"a.py::test_export{row}", "test_other[a-onnxruntime]", failing]
    markdown = run_as_markdown(RunRecords(records, [], [], None, 1))
    for text in (f"` {failing} ` notes: ` a remark `", f"` {failing} ` **failed**", f"| ` {failing} ` |"):
        assert text in markdown
    assert records[-1]["name"] == "test_export[0-onnxruntime]", "the JSON report keeps the short name"


def test_a_real_run_takes_the_terminals_width_and_the_flag(run_tests, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    source = f"""{FOR_REPORTS}
    @pytest.mark.parametrize("x", range(40))
    def test_many(perfguard, x):
        perfguard.compare(abs, abs, x)
    """
    for flags, rows in (([], 1), (["-v"], 40)):
        table = re.search(r"= perfguard =+\n(.*?)\n\d+ checks", run_tests(source, *flags).stdout.str(), re.S)[1]
        assert max(map(len, table.splitlines())) <= 80
        assert table.count("test_many") == rows


def test_remarks_wrap_between_words(run_tests, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    result = run_tests("def test(perfguard): perfguard.compare(abs, abs, 1)", "--perfguard-no-timing")
    assert "speed limits were not checked:\n  --perfguard-no-timing\n" in result.stdout.str()


def test_a_ranking_says_what_the_verdict_rests_on():
    ranking = [["1", "a=1", "1 ms", "1.00x", ""], ["2", "a=2", "4.37 ms", "4.37x", "chosen"]]
    assert "there the chosen one took 1.25x the time of the first" in " ".join(
        lines_of([record(speedup=0.8, ranking=ranking)], 250)
    )


def test_markdown_leads_with_failures_and_changes_of_speed():
    speedups = {"same": 1.03, "better": 1.5, "best": 3.0, "worse": 0.9}
    records = [record(name, speedup=speedup, against="main") for name, speedup in speedups.items()]
    records += [record("ungated", speedup=9), record("broken", kind="mismatch", message="outputs differ\n  detail")]
    lead = run_as_markdown(RunRecords(records, [], [], None, 1)).partition("| check")[0]
    assert [line for line in lead.splitlines()[1:] if line] == [
        "#### Failures",
        "- ` broken[a-onnxruntime] ` **failed**: ` outputs differ `",
        "#### Slower",
        "- ` worse[a-onnxruntime] ` is 1.11x slower, and passed",
        "#### Faster",
        "- ` best[a-onnxruntime] ` is 3.00x faster",
        "- ` better[a-onnxruntime] ` is 1.50x faster",
    ]
