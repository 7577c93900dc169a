"""Verdicts beside child processes that have work of their own, such as a loader's workers or a browser.

The true ratio is 1.10. The limits lie 5% to either side of it.
"""

import argparse
import contextlib
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator

import numpy as np
from common import print_table

from pytest_perfguard import PerfguardFailure, compare

BURSTS = """
import random, time
while True:
    end = time.process_time() + random.expovariate(1 / {work})
    while time.process_time() < end: pass
    time.sleep(random.expovariate(1 / {rest}))
"""
CHILDREN = {
    "none": [],
    "3, busy throughout": ["while True: pass"] * 3,
    "3, in bursts of 0.4 s": [BURSTS.format(work=0.4, rest=0.4)] * 3,
    "8, in bursts of 10 ms": [BURSTS.format(work=0.01, rest=0.03)] * 8,
}
X = np.random.default_rng(0).random(2_000)


def sines(times: int) -> Callable[[np.ndarray], np.ndarray]:
    def side(x: np.ndarray) -> np.ndarray:
        for _ in range(times):
            y = np.sin(x)
        return y

    return side


@contextlib.contextmanager
def running(programs: list[str]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for program in programs:
            stack.callback(stack.enter_context(subprocess.Popen([sys.executable, "-c", program])).kill)
        time.sleep(0.5)  # They have started by then.
        yield


def check(should_pass: bool) -> tuple[bool, bool, float]:
    """Tell whether the outcome was wrong, whether it was inconclusive, and how many seconds it took."""
    start, limit = time.perf_counter(), 1.10 / 1.05 if should_pass else 1.10 * 1.05
    try:
        result, passed = compare(sines(11), sines(10), X, min_speedup=limit, diagnosis_budget=0), True
    except PerfguardFailure as failure:
        result, passed = failure.result, False
    return passed != should_pass, result.verdict == "inconclusive", time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checks", type=int, default=15, help="against each limit")
    checks, rows = parser.parse_args().checks, []
    warnings.simplefilter("ignore")
    for name, programs in CHILDREN.items():
        with running(programs):
            outcomes = [check(should_pass) for _ in range(checks) for should_pass in (True, False)]
        wrong, inconclusive, seconds = zip(*outcomes, strict=True)
        times = (f"{typical(seconds[::2]):.2f}" for typical in (statistics.median, statistics.fmean))
        rows.append([name, f"{sum(wrong)} of {len(wrong)}", sum(inconclusive), " / ".join(times)])
    print_table("Beside children", ["Children", "Wrong", "Inconclusive", "Seconds for a pass, median / mean"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):  # The failures write bundles there.
        main()
