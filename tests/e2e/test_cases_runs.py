"""Many cases under pytest: the gate, the reports, xdist and a replay of today's code."""

import pytest

pytestmark = pytest.mark.gate

LIBRARY = """
import time
import numpy as np
def scores(number):
    time.sleep({seconds})
    return np.array([1.0, {flips} * 2.0])
"""
TEST = """
import numpy as np
from lib import scores
def test(perfguard):
    cases = (number for number in range(10))
    perfguard.compare(scores, scores, cases=cases, max_regression=2, {options})
"""


def change(project, options="", seconds=0.0002, flips=False):
    old = {
        "src/lib/__init__.py": LIBRARY.format(seconds=0.0002, flips=False),
        "tests/test_it.py": TEST.format(options=options),
    }
    project.change(old, {"src/lib/__init__.py": LIBRARY.format(seconds=seconds, flips=flips)})


def test_the_gate_names_the_case_and_its_bundle_replays(project):
    change(project, flips="(number == 7)")
    assert project.run() == 1 and "on case 7; the 7 before it agree" in project.output
    assert (project.checks[1]["case"], project.checks[1]["kind"]) == (7, "mismatch")
    replay = project.command("replay", "--trust", project.checks[1]["bundle"])
    assert replay.returncode == 1 and "on case 7" in replay.stdout, replay.stdout + replay.stderr


@pytest.mark.parametrize(("share", "status"), [(0.9, 0), (0.95, 1)])
def test_the_gate_pools_shares(project, share, status):
    change(project, f"min_top1={share}", flips="(number == 0)")
    assert project.run(*["--perfguard-no-timing"] * status) == status, project.output


def test_the_gate_times_a_pass(project):
    change(project, seconds="0.03 * (number == 9)")
    assert project.run() == 1 and project.checks[1]["kind"] == "speed", project.output


def test_reports_under_xdist_and_a_replay_after_the_fix(project):
    test = """
    import os
    def test(perfguard):
        cases = {name: name for name in os.environ["NAMES"].split()}
        perfguard.compare(len, lambda name: len(name) + (name == os.environ["BUG"]), cases=cases)
    """
    project.write("tests/test_it.py", test)
    project.environment.update(NAMES="a <b> c", BUG="<b>")
    assert project.run("-n1", "--perfguard-html=report.html", against=None) == 1
    (check,) = project.checks
    assert (check["case"], check["cases"]) == ("<b>", 2)
    assert "case &#39;&lt;b&gt;&#39;" in (project.root / "report.html").read_text()
    project.environment["NAMES"] = "a"
    assert project.run(f"--perfguard-replay={check['bundle']}", against=None) == 1
    project.environment["BUG"] = ""
    assert project.run(f"--perfguard-replay={check['bundle']}", against=None) == 0
