"""Wrong verdicts and time per verdict, for perfguard and its peers, on a quiet and a busy machine.

The true ratio is 1.10: 11 against 10 calls of np.sin, about 0.2 ms. The limits lie 5% to either side.
A second table has sides that use threads.
"""

import argparse
import functools
import statistics
import time
import timeit
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pytest
import threaded
from common import neighbours, print_table, run_as_tests

from pytest_perfguard import PerfguardFailure

TRUTH = 1.1
LIMITS = (TRUTH / 1.05, TRUTH * 1.05)
CHECKS_PER_ROUND = 25  # for each limit
X = np.random.default_rng(0).random(2_000)


def repeated_sine(x: Any, times: int) -> Any:
    for _ in range(times):
        y = np.sin(x)
    return y


SIDES = (functools.partial(repeated_sine, times=11), functools.partial(repeated_sine, times=10))


@dataclass
class Tally:
    verdicts: int = 0
    wrong: int = 0
    undecided: int = 0
    seconds: list[float] = field(default_factory=list)

    def add_ratio(self, ratio: float, seconds: float) -> None:
        """A peer gives one ratio, which is judged against both limits."""
        self.verdicts += len(LIMITS)
        self.wrong += sum((ratio >= limit) != (limit <= TRUTH) for limit in LIMITS)
        self.seconds.append(seconds)


def ours(tallies: dict[str, Tally], request: pytest.FixtureRequest) -> None:
    perfguard, tally = request.getfixturevalue("perfguard"), tallies["perfguard"]
    for limit in LIMITS * CHECKS_PER_ROUND:
        start, passed = time.perf_counter(), True
        try:
            result = perfguard.compare(*SIDES, X, min_speedup=limit)
            tally.seconds.append(time.perf_counter() - start)
        except PerfguardFailure as failure:
            result, passed = failure.result, False
        tally.verdicts += 1
        tally.wrong += passed != (limit <= TRUTH)
        tally.undecided += result.verdict == "inconclusive"


def pytest_benchmark(tallies: dict[str, Tally], seen: list[Any], side: int, request: pytest.FixtureRequest) -> None:
    benchmark, start = request.getfixturevalue("benchmark"), time.perf_counter()
    benchmark(SIDES[side], X)
    seen.append((benchmark.stats.stats, time.perf_counter() - start))
    if side:
        (one, first), (other, second) = seen[-2:]
        for name, words in (("min", "minima"), ("median", "medians"), ("mean", "means")):
            ratio = getattr(one, name) / getattr(other, name)
            tallies[f"pytest-benchmark, ratio of {words}"].add_ratio(ratio, first + second)


def torch_adaptive(fn: Callable[..., Any]) -> float:
    from torch.utils.benchmark import Timer

    return Timer("fn(x)", globals={"fn": fn, "x": X}).adaptive_autorange().median


def timeit_best_of_5(fn: Callable[..., Any]) -> float:
    timer = timeit.Timer(lambda: fn(X))
    number, _ = timer.autorange()
    return min(timer.repeat(5, number)) / number


def until_steady(fn: Callable[..., Any]) -> float:
    """Add batches of calls until the coefficient of variation of their times is under 0.1."""
    batches: list[float] = []
    while len(batches) < 100 and (len(batches) < 3 or statistics.stdev(batches) >= 0.1 * statistics.fmean(batches)):
        batches.append(timeit.timeit(lambda: fn(X), number=5))
    return statistics.fmean(batches)


def peer(tally: Tally, measure: Callable[..., float], repeats: int, _request: pytest.FixtureRequest) -> None:
    for _ in range(repeats):
        start = time.perf_counter()
        one, other = map(measure, SIDES)
        tally.add_ratio(one / other, time.perf_counter() - start)


def measure(rounds: int) -> dict[str, Tally]:
    """The methods take turns, so that all meet the same conditions."""
    tallies: dict[str, Tally] = defaultdict(Tally)
    seen: list[Any] = []
    peers = {
        "`torch.utils.benchmark`, adaptive": (torch_adaptive, 2),
        "`timeit`, best of 5": (timeit_best_of_5, 1),
        "stop at a coefficient of variation under 0.1": (until_steady, 10),
    }
    jobs = [
        functools.partial(ours, tallies),
        *(functools.partial(pytest_benchmark, tallies, seen, side) for side in (0, 1)),
        *(functools.partial(peer, tallies[name], *how) for name, how in peers.items()),
    ]
    run_as_tests(jobs * rounds)
    return tallies


def print_verdicts(rounds: int) -> None:
    torch_adaptive(SIDES[0])  # its import is not part of a verdict
    quiet = measure(rounds)
    with neighbours(3):
        busy = measure(rounds)
    rows = []
    for name in sorted(quiet, key=lambda name: name != "perfguard"):
        both = quiet[name], busy[name]
        undecided = " / ".join(str(each.undecided) for each in both) if name == "perfguard" else "never"
        times = " / ".join(f"{1000 * statistics.fmean(each.seconds):,.0f}" for each in both)
        rows.append([name, *(f"{each.wrong} of {each.verdicts:,}" for each in both), undecided, times])
    header = ["Method", "Wrong, quiet", "Wrong, busy", "Undecided, quiet / busy", "Mean ms, quiet / busy"]
    call = timeit_best_of_5(SIDES[1])
    print_table(f"Verdicts on a call of {1000 * call:.2f} ms", header, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=20, help="on one thread; 0 leaves that table out")
    parser.add_argument("--threaded", type=int, default=10, help="checks of each pair that must not pass")
    options = parser.parse_args()
    if options.rounds:
        print_verdicts(options.rounds)
    if options.threaded:
        threaded.print_verdicts(options.threaded)


if __name__ == "__main__":
    main()
