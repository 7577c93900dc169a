"""The time for a verdict beside three busy child processes, such as a loader's workers, in turns with 0.2.0.

The true ratio is 1.10, and the limit 1.05. This needs the project's git history.
"""

import argparse
import contextlib
import io
import os
import statistics
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from common import print_table

ROOT = Path(__file__).resolve().parent.parent
EARLIER, CHECKS_IN_A_RUN = "d4cc1f7", 20
CHILDREN = {
    "none": None,
    "steady": "while True: pass",
    "in bursts": (
        "import random, time\n"
        "while True:\n"
        "    end = time.time() + random.expovariate(2.5)\n"
        "    while time.time() < end: pass\n"
        "    time.sleep(random.expovariate(2.5))"
    ),
}
TEST = """
import signal, subprocess, sys, time
import numpy as np

def sines(times):
    def side(x):
        for _ in range(times):
            y = np.sin(x)
        return y
    return side

def test(perfguard):
    x, code = np.random.default_rng(0).random(2_000), {code!r}
    children = [subprocess.Popen([sys.executable, "-c", code]) for _ in range(3 if code else 0)]
    seconds = 0
    try:
        while True:
            for child in children:  # They must not disturb the other version's turn.
                child.send_signal(signal.SIGSTOP)
            print(seconds, file=sys.stderr, flush=True)
            if not sys.stdin.readline():
                break
            for child in children:
                child.send_signal(signal.SIGCONT)
            time.sleep(0.3 if "sleep" in (code or "") else 0)  # Their pauses have all ended while they were stopped.
            start = time.perf_counter()
            perfguard.compare(sines(11), sines(10), x, min_speedup=1.05, on_inconclusive="warn")
            seconds = time.perf_counter() - start
    finally:
        for child in children:
            child.kill()
"""


@contextlib.contextmanager
def version(source: Path, code: str | None) -> Iterator[Callable[[], float]]:
    """Give a function that makes one check in a pytest run of that version, and returns its seconds."""
    environment = {**os.environ, "PYTHONPATH": str(source), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-s", "-p", "pytest_perfguard.plugin"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_verdict.py").write_text(TEST.format(code=code))
        with subprocess.Popen(command, cwd=folder, env=environment, text=True, **pipes) as process:

            def check() -> float:
                print(file=process.stdin, flush=True)
                return float(process.stderr.readline())

            process.stderr.readline()
            yield check


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5, help="pytest runs of each version")
    runs, rows = parser.parse_args().runs, []
    with tempfile.TemporaryDirectory() as earlier:
        archive = subprocess.check_output(["git", "archive", EARLIER, "pytest_perfguard"], cwd=ROOT)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(earlier, filter="data")
        for name, code in CHILDREN.items():
            turns = []
            for _ in range(runs):
                with version(ROOT, code) as ours, version(Path(earlier), code) as theirs:
                    turns += [(ours(), theirs()) for _ in range(CHECKS_IN_A_RUN)]
            today, before = zip(*turns, strict=True)
            figures = [(typical(today), typical(before)) for typical in (statistics.median, statistics.fmean)]
            rows.append([name, *(f"{1000 * now:,.0f} / {1000 * then:,.0f}: {now / then:.2f}" for now, then in figures)])
    print_table("Milliseconds for a verdict, today / in 0.2.0", ["Children", "Median", "Mean"], rows)


if __name__ == "__main__":
    main()
