"""The gate against another environment, which is all of it that can run where there is no git."""

import shutil

import pytest
from helpers import environment_beside
from projects import LIBRARY

pytestmark = pytest.mark.gate

IMPATIENT = "from pytest_perfguard.revisions import remote_side as r; r.LEAST_PATIENCE, r.PATIENCE_FACTOR = 10, 1"


@pytest.fixture
def gate(project, tmp_path):
    """Give it the source of the library in the other environment."""
    site = environment_beside(tmp_path / "other env")
    shutil.rmtree(project.root / ".git", ignore_errors=True)

    def run(old, *arguments):
        (site / "lib.py").write_text(old)
        return project.run(f"--perfguard-against-python={tmp_path / 'other env'}", *arguments, against=None)

    return run


def test_the_same_speed_passes_and_a_slowdown_fails(project, gate):
    old = LIBRARY.format(seconds=0.005, factor=2)
    project.write_library(seconds=0.005)
    assert gate(old, "--perfguard-require-gate") == 0, project.output
    project.write_library(seconds=0.05)
    assert gate(old) == 1 and project.checks[0]["kind"] == "speed", project.output
    assert project.command("show", project.checks[0]["bundle"]).returncode == 0


def test_another_answer_fails_in_a_child_process_and_a_missing_name_is_new(project, gate):
    source = """
    import subprocess, sys, lib
    def test_child(perfguard):
        perfguard.track(lambda: subprocess.check_output([sys.executable, "-c", "import lib; print(lib.work(1))"]))
    def test_added(perfguard):
        perfguard.track(lib.added)
    """
    project.write("tests/test_it.py", source)
    project.write_library(more="added = int")
    assert gate(LIBRARY.format(seconds=0, factor=3), "--perfguard-no-timing") == 1
    assert [(check["kind"], bool(check["new"])) for check in project.checks] == [("mismatch", False), ("pass", True)]


@pytest.mark.parametrize(("call", "reason"), [("time.sleep(999)", "gave no answer"), ("os._exit(9)", "with status 9")])
def test_old_code_that_hangs_or_ends_leaves_nothing_behind(project, gate, call, reason):
    project.write("tests/conftest.py", IMPATIENT)
    child = "subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(99)'])"  # It keeps the log open.
    assert gate(f"import os, subprocess, sys, time\ndef work(x): {child}, {call}") == 1
    assert reason in project.output
