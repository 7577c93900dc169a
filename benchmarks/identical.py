"""False failures with one function on both sides, at max_slowdown=1.05, on a quiet and a busy machine.

A second table sweeps the length of a call, for a bias in the ratio.
"""

import argparse
import contextlib
import functools
import statistics
import tempfile
import time
import timeit
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from common import neighbours, print_table

from pytest_perfguard import PerfguardFailure, compare

LIMIT = 1.05
RNG = np.random.default_rng(0)


class Workload(NamedTuple):
    fn: Callable[..., Any]
    make_args: Callable[[], tuple[Any, ...]]
    threads: int | None = 1
    share_of_checks: float = 1.0


def temporaries(x: Any) -> Any:
    return np.concatenate([x + 1, x * 2, x[::-1].copy()]).sum()


def small_objects(number: int) -> int:
    return len([{"id": index, "tags": [str(index)]} for index in range(number)])


WORKLOADS = {
    "memory-bound: 20,000 random reads from 16 MB": Workload(
        np.take, lambda: (RNG.random(2_000_000), RNG.integers(0, 2_000_000, 20_000))
    ),
    "allocation-heavy: numpy temporaries": Workload(temporaries, lambda: (RNG.random(50_000),)),
    "allocation-heavy: Python objects": Workload(small_objects, lambda: (1_000,)),
    "in place: a sort": Workload(np.ndarray.sort, lambda: (RNG.random(20_000),)),
    "threaded: a matrix product": Workload(np.matmul, lambda: tuple(RNG.random((2, 300, 300))), None, 0.05),
}


def peer_fails(fn: Callable[..., Any], args: tuple[Any, ...], in_place: bool) -> bool:
    """timeit's best of 5, for one side and then the other, each on its own copy."""

    def best() -> float:
        own = [np.copy(each) if isinstance(each, np.ndarray) else each for each in args]
        return min(timeit.repeat(lambda: fn(*(map(np.copy, own) if in_place else own)), number=10, repeat=5))

    first, second = best(), best()
    return second > LIMIT * first


def measure(name: str, checks: int) -> list[str]:
    workload, failed, undecided, peer, seconds = WORKLOADS[name], 0, 0, 0, []
    for _ in range(number := round(checks * workload.share_of_checks)):
        args, start = workload.make_args(), time.perf_counter()
        try:
            result = compare(workload.fn, workload.fn, *args, max_slowdown=LIMIT, threads=workload.threads)
        except PerfguardFailure as failure:
            result, failed = failure.result, failed + 1
        seconds.append(time.perf_counter() - start)
        undecided += result.verdict == "inconclusive"
        peer += peer_fails(workload.fn, args, name.startswith("in place"))
    return [f"{failed} of {number}", str(undecided), f"{statistics.fmean(seconds):.2f}", str(peer)]


def gather(table: Any, at: Any, times: int = 1) -> Any:
    return max(table[at].sum() for _ in range(times))


def ratios_over_lengths(checks: int, times: int) -> list[str]:
    """The reference gathers ``times`` times as often as the candidate. Its calls take from 0.1 to 5 ms."""
    table = RNG.random((60_000, 64))
    probe = RNG.integers(0, len(table), 3_000)
    per_row = min(timeit.repeat(lambda: gather(table, probe), number=10, repeat=5)) / 10 / len(probe)
    errors, missed = [], 0
    for seconds in np.geomspace(1e-4, 5e-3, checks):
        at = RNG.integers(0, len(table), round(seconds / per_row / times))
        sides = (functools.partial(gather, table, times=each) for each in (times, 1))
        result = compare(*sides, at, measure=True, threads=1)
        assert result.speedup and result.interval
        errors.append(result.speedup / times)
        missed += not result.interval[0] <= times <= result.interval[1]
    return [f"{min(errors):.3f} to {max(errors):.3f}", f"{missed} of {checks}"]


def quiet_and_busy(cases: Mapping[str, Callable[[], list[str]]]) -> list[list[str]]:
    quiet = [case() for case in cases.values()]
    with neighbours(3):
        busy = [case() for case in cases.values()]
    return [[name, *map(" / ".join, zip(*both, strict=True))] for name, *both in zip(cases, quiet, busy, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checks", type=int, default=300)
    parser.add_argument("--lengths", type=int, default=200, help="checks in the sweep, on each machine")
    parser.add_argument("--only", default="", help="the workloads whose names hold this")
    options = parser.parse_args()
    failures = {name: functools.partial(measure, name, options.checks) for name in WORKLOADS if options.only in name}
    sweeps = {
        "identical": functools.partial(ratios_over_lengths, options.lengths, 1),
        "twice the work": functools.partial(ratios_over_lengths, options.lengths // 4, 2),
    }
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        if options.checks:
            header = ["Workload", "Failed", "Inconclusive", "Mean seconds", "Failed by `timeit`"]
            print_table("Identical sides, quiet / busy", header, quiet_and_busy(failures))
        if options.lengths:
            header = ["Sides", "Ratio over the true speedup", "Intervals that miss the true speedup"]
            print_table("Calls from 0.1 to 5 ms, quiet / busy", header, quiet_and_busy(sweeps))


if __name__ == "__main__":
    main()
