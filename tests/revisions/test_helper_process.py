"""How a helper's end is told, and that nothing of it stays. These need no git."""

import contextlib
import subprocess
import sys

import psutil
import pytest
from helpers import has_ended, soon
from systems import IS_WINDOWS

from pytest_perfguard.revisions.janitor import PACKAGE_PARENT, Janitor
from pytest_perfguard.revisions.process import HelperError, HelperProcess

HELPER = """
import faulthandler, os, subprocess, sys, time
from pytest_perfguard.revisions.messages import Channel

def child(has_our_environment):
    bare = {name: os.environ[name] for name in ["SYSTEMROOT", "LD_LIBRARY_PATH"] if name in os.environ}
    sleep = [sys.executable, "-c", "import time; print(flush=True); time.sleep(100)"]
    process = subprocess.Popen(sleep, env=None if has_our_environment else bare, stdout=subprocess.PIPE)
    process.stdout.readline()
    return process.pid

def main():
    channel = Channel()
    channel.reply("ok")
    for code, _ in channel.requests_until("quit"):
        channel.reply("ok", eval(code))
    channel.reply("ok")
    os._exit(0)
"""
RUN = """
import pathlib, sys, time
from pytest_perfguard.revisions.janitor import PACKAGE_PARENT, Janitor
from pytest_perfguard.revisions.process import HelperProcess

folder = pathlib.Path(sys.argv[1])
helper = HelperProcess(Janitor(folder), folder / "scratch", "obeying", [], [folder, PACKAGE_PARENT], "1")
print(*helper.ask("os.getpid(), child(True), child(False)", patience=60), flush=True)
exec(sys.argv[2])
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "work/obeying.py").write_text(HELPER)
    return tmp_path / "work"


@pytest.fixture
def helper(folder):
    with contextlib.closing(Janitor(folder)) as janitor:
        started = HelperProcess(janitor, folder / "scratch", "obeying", [], [folder, PACKAGE_PARENT], "1")
        with contextlib.closing(started):
            started.wait_until_started(60)
            yield started


def test_a_hang_is_told_as_one(helper):
    with pytest.raises(HelperError, match="gave no answer in") as caught:
        helper.ask("time.sleep(100)", patience=0.3)
    assert caught.value.kind == "hung" and not helper.is_usable


def test_a_crash_is_told_by_its_name(helper):
    with pytest.raises(HelperError, match="with status 0xC0000005" if IS_WINDOWS else "on SIGSEGV") as caught:
        helper.ask("faulthandler._read_null()", patience=60)
    assert caught.value.kind == "crashed"


def test_an_exit_is_no_hang_while_a_child_holds_the_pipe(helper):
    start = "subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(100)'], stdout=channel._replies).pid"
    helper.ask(start, patience=60)
    with pytest.raises(HelperError, match="ended with status 9"):
        helper.ask("os._exit(9)", patience=10)


@pytest.mark.parametrize("ending", ["None", "os._exit(9)", "time.sleep(100)"])
def test_children_end_with_their_helper(helper, ending):
    # Outside Windows, the children of a helper that has gone are known only by their environment.
    starts = "[child(True)]" if "exit" in ending and not IS_WINDOWS else "child(True), child(False)"
    children = list(map(psutil.Process, helper.ask(starts, patience=60)))
    with contextlib.suppress(HelperError):
        helper.ask(ending, patience=0.5)
    helper.close()
    assert soon(lambda: all(map(has_ended, children)), seconds=10)


@pytest.mark.parametrize("then", ["time.sleep(100)", "helper.ask('time.sleep(99)', patience=99)"], ids=["idle", "busy"])
def test_nothing_outlives_a_killed_run(folder, then):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", RUN, folder, then], **pipes) as run:
        processes = [psutil.Process(int(pid)) for pid in run.stdout.readline().split()]
        run.kill()
    assert len(processes) == 3
    assert soon(lambda: all(map(has_ended, processes)), seconds=10)
    assert soon(lambda: not folder.exists(), seconds=10)
