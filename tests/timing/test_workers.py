"""The list of this process's descendants is kept from one look to the next."""

import subprocess
import sys

import pytest

from pytest_perfguard.timing.workers import descendants

STARTS_ONE_WHEN_TOLD = """
import subprocess, sys
input()
child = subprocess.Popen([sys.executable, "-c", "input()"])
print(child.pid, flush=True)
child.wait()
print(flush=True)
input()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lists them")
def test_it_follows_a_grandchild_that_starts_and_ends():
    def ids():
        return {each.id for each in descendants()}

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", STARTS_ONE_WHEN_TOLD], **pipes) as child:

        def ask():
            print(file=child.stdin, flush=True)
            return child.stdout.readline()

        assert child.pid in ids()
        grandchild = int(ask())
        assert {child.pid, grandchild} <= ids()
        ask()
        assert child.pid in ids() and grandchild not in ids()
        ask()
