"""Time until a search holds a setting within 5% of the best, for the tile sizes of a blocked matmul."""

import argparse
import contextlib
import functools
import itertools
import math
import random
import statistics
import tempfile
import time
import timeit
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pytest
import threadpoolctl
from common import print_table, run_as_tests
from verdicts import until_steady

SIZE, SEEDS, REPEATS, BUDGET = 192, 21, 10, 2
TILES = [16, 24, 32, 48, 64, 96, 192]
SPACE = {"rows": TILES, "columns": TILES, "depth": TILES}
SETTINGS = list(itertools.product(*SPACE.values()))
A, B = np.random.default_rng(0).random((2, SIZE, SIZE), np.float32)
Setting = tuple[int, ...]


def build(rows: int, columns: int, depth: int) -> Callable[..., Any]:
    def multiply(*_: object) -> Any:
        out = np.zeros_like(A)
        for i, j, k in itertools.product(range(0, SIZE, rows), range(0, SIZE, columns), range(0, SIZE, depth)):
            out[i : i + rows, j : j + columns] += A[i : i + rows, k : k + depth] @ B[k : k + depth, j : j + columns]
        return out

    return multiply


def fixed_repeats(fn: Callable[..., Any]) -> float:
    return timeit.timeit(fn, number=REPEATS) / REPEATS


def near_best() -> set[Setting]:
    """The truth: the least of many timings, taken in rounds so that no burst hits one setting alone."""
    best = dict.fromkeys(SETTINGS, math.inf)
    for number in range(40):
        for setting in SETTINGS if number < 3 else sorted(best, key=best.__getitem__)[:30]:
            best[setting] = min(best[setting], *timeit.repeat(build(*setting), number=1, repeat=2))
    return {setting for setting, seconds in best.items() if seconds <= 1.05 * min(best.values())}


def until_good(measured: Iterator[tuple[Setting, float]], good: set[Setting]) -> float:
    start, least = time.perf_counter(), math.inf
    for setting, seconds in measured:
        if seconds < least and setting in good:
            return time.perf_counter() - start
        least = min(least, seconds)
    return math.inf


def shuffled(measure: Callable[..., float], seed: int) -> Iterator[tuple[Setting, float]]:
    for setting in random.Random(seed).sample(SETTINGS, len(SETTINGS)):
        yield setting, measure(build(*setting))


def opentuner_search() -> Iterator[tuple[Setting, float]]:
    import opentuner
    from opentuner.api import TuningRunManager
    from opentuner.measurement.interface import DefaultMeasurementInterface

    knobs = opentuner.ConfigurationManipulator([opentuner.IntegerParameter(name, 0, len(TILES) - 1) for name in SPACE])
    arguments = argparse.ArgumentParser(parents=opentuner.argparsers()).parse_args(["--database=sqlite://", "--quiet"])
    interface = DefaultMeasurementInterface(arguments, manipulator=knobs, project_name="a", program_name="b")
    manager = TuningRunManager(interface, arguments)
    for _ in range(1000):
        if wanted := manager.get_next_desired_result():
            setting = tuple(TILES[wanted.configuration.data[name]] for name in SPACE)
            seconds = fixed_repeats(build(*setting))
            manager.report_result(wanted, opentuner.resultsdb.models.Result(time=seconds))
            yield setting, seconds


def ours(found: list[float], good: set[Setting], request: pytest.FixtureRequest) -> None:
    """Until the race of the setting that wins in the end is over, which is when the next one is built."""
    perfguard, log, start = request.getfixturevalue("perfguard"), [], time.perf_counter()

    def logged(**setting: int) -> Callable[..., Any]:
        log.append((tuple(setting.values()), time.perf_counter() - start))
        return build(**setting)

    best = tuple(perfguard.tune(logged, SPACE, budget=BUDGET).best.values())
    log.append(((), time.perf_counter() - start))
    found.append(log[[setting for setting, _ in log].index(best) + 1][1] if best in good else math.inf)


def median(times: list[float]) -> str:
    middle = statistics.median(times)
    return f"{middle:.2f} s" if math.isfinite(middle) else "never"


def span(times: list[float]) -> str:
    """The range of the runs that found a good setting. The others have a column of their own."""
    finite = list(filter(math.isfinite, times))
    return f"{min(finite):.2f} to {max(finite):.2f} s" if finite else ""


def main() -> None:
    import opentuner  # noqa: F401 (imports are not part of a search)
    import optuna  # noqa: F401

    warnings.filterwarnings("ignore", module="opentuner")
    # OpenTuner writes a log into the working directory.
    with threadpoolctl.threadpool_limits(1), tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        good, found = near_best(), list[float]()
        run_as_tests([functools.partial(ours, found, good)] * SEEDS)
        searches: dict[str, Callable[[int], Iterator[tuple[Setting, float]]]] = {
            f"exhaustive, {REPEATS} repeats": functools.partial(shuffled, fixed_repeats),
            "random, with the coefficient-of-variation stop": functools.partial(shuffled, until_steady),
            f"OpenTuner, {REPEATS} repeats": lambda _: opentuner_search(),
        }
        results = {"`tune`": found}
        results.update(
            {name: [until_good(search(seed), good) for seed in range(SEEDS)] for name, search in searches.items()}
        )
    rows = [[name, median(each), span(each), each.count(math.inf)] for name, each in results.items()]
    title = f"{len(good)} of {len(SETTINGS)} settings within 5% of the best, {SEEDS} runs"
    print_table(title, ["Search", "Median", "Range", "Never"], rows)


if __name__ == "__main__":
    main()
