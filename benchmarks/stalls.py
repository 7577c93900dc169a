"""How often a stall on every 50th call passes, on a quiet and a busy machine. It makes the candidate 3x slower."""

import argparse
import contextlib
import itertools
import random
import tempfile
import time
import timeit
import warnings
from collections.abc import Callable

from common import neighbours, print_table

from pytest_perfguard import PerfguardFailure, compare

LIMIT = 2


def spin(seconds: float) -> int:
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass
    return 1


def stalling(seconds: float, stall: Callable[[float], object]) -> Callable[[], int]:
    calls = itertools.count(random.randrange(50))

    def call() -> int:
        if next(calls) % 50 == 49:
            stall(100 * seconds)
        return spin(seconds)

    return call


def passes(seconds: float, stall: Callable[[float], object], budget: float, checks: int) -> list[str]:
    ours = peer = 0
    for _ in range(checks):
        with contextlib.suppress(PerfguardFailure):
            compare(lambda: spin(seconds), stalling(seconds, stall), max_slowdown=LIMIT, budget=budget)
            ours += 1
        peer += min(timeit.repeat(stalling(seconds, stall), number=1, repeat=5)) < LIMIT * seconds
    return [f"{ours} of {checks}", str(peer)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checks", type=int, default=40)
    checks = parser.parse_args().checks
    cases = {
        "0.2 ms, sleeping, `budget=0.5`": (2e-4, time.sleep, 0.5, checks),
        "0.2 ms, computing, `budget=0.5`": (2e-4, spin, 0.5, checks),
        "10 ms, sleeping, `budget=3`": (1e-2, time.sleep, 3, checks // 10),
    }
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        quiet = [passes(*case) for case in cases.values()]
        with neighbours(8):
            busy = [passes(*case) for case in cases.values()]
    rows = [[name, *map(" / ".join, zip(*both, strict=True))] for name, *both in zip(cases, quiet, busy, strict=True)]
    print_table("Wrong passes, quiet / busy", ["Call and stall", "perfguard", "The least of 5 calls"], rows)


if __name__ == "__main__":
    main()
