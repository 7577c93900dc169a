"""--perfguard-together, on real processes. The limits are wide, since only the course of a check is tested here."""

import os
import sys

import pytest

pytestmark = [pytest.mark.gate, pytest.mark.skipif(sys.platform != "linux", reason="only Linux pins threads")]

LIBRARY = """
import time
def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass
def same(): spin(0.07)
def slower(): spin({slower})
table = bytearray(b'x' * 2**25)
def reads_more(): spin(0.07), table.count(0, 0, {size})
def sleeps(): spin(0.07), {sleep}
"""
TESTS = """
import lib, pytest
@pytest.mark.parametrize("name", {names})
def test(perfguard, name): perfguard.track(getattr(lib, name), diagnosis_budget=0, {options})
"""


def test_slow_calls_run_together_unless_a_side_sleeps_or_needs_more_of_the_cache(project):
    tests = TESTS.format(names=["same", "slower", "sleeps", "reads_more"], options="max_regression='50%', budget=1")
    old, new = (
        LIBRARY.format(slower=0.07, sleep=None, size=1),
        LIBRARY.format(slower=0.14, sleep="time.sleep(0.15)", size=2**24),
    )
    project.change({"src/lib/__init__.py": old, "tests/test_it.py": tests}, {"src/lib/__init__.py": new})
    project.run("--perfguard-together")
    found = [(check["kind"], check["together"]) for check in project.checks]
    assert found == [("pass", True), ("speed", True), ("speed", False), ("pass", False)], project.output
    assert project.checks[1]["timing"]["speedup"] == pytest.approx(0.5, abs=0.02)


def test_an_undecided_slow_call_suggests_the_flag(project):
    project.change({"src/lib/__init__.py": LIBRARY.format(slower=0, sleep=None, size=0)}, {})
    project.write("tests/test_it.py", TESTS.format(names=["same"], options="max_regression=1.9, budget=0.1"))
    assert project.run() == 0
    assert (
        project.checks[0]["verdict"] == "inconclusive" and "--perfguard-together decides" in project.checks[0]["note"]
    )


def test_threads_that_wait_for_a_core_are_timed_again_on_one(project):
    library = "import numpy as np\nx = np.ones((200, 200))\ndef work(): return [x @ x for _ in range({})][0]"
    tests = TESTS.format(names=["work"], options="max_regression='50%', budget=0.5, threads=2")
    old, new = {"src/lib/__init__.py": library.format(1)}, {"src/lib/__init__.py": library.format(4)}
    project.change({**old, "tests/test_it.py": tests}, new)
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        project.run()
    finally:
        os.sched_setaffinity(0, cores)
    assert project.checks[0]["kind"] == "speed" and "timed again on one thread" in project.output
    assert 0.15 < project.checks[0]["timing"]["speedup"] < 0.4
