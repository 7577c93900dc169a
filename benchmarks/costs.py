"""What a check costs in memory and time, beside the plain way to do the same. Each figure has its own process."""

import contextlib
import functools
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from common import print_table

from pytest_perfguard import PerfguardFailure, batch_vs_loop, compare

MANY_CHECKS = """
import numpy as np, pytest

@pytest.mark.parametrize("number", range(5_000))
def test(perfguard, number):
    perfguard.compare(np.sin, np.sin, np.full(10, float(number)))
"""


def peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def extra_memory(ours: bool) -> str:
    compare(np.negative, np.negative, np.ones(9), measure=True, budget=0.01)  # imports
    x = np.random.default_rng(0).random(12_500_000)
    before = peak_bytes()
    if ours:
        compare(np.negative, np.negative, x, max_slowdown=10, budget=1)
    else:
        np.testing.assert_allclose(np.negative(x), np.negative(x))
    return f"{(peak_bytes() - before) / x.nbytes:.1f} times the input"


def many_ffts(ours: bool) -> str:
    import scipy.fft

    x = np.random.default_rng(0).random((100_000, 2_048), np.float32).view(np.complex64)
    start = time.perf_counter()
    if ours:
        batch_vs_loop(scipy.fft.fft, x, min_batch_speedup=1.01, on_inconclusive="warn", budget=5)
    else:
        looped = np.concatenate([scipy.fft.fft(x[row : row + 1]) for row in range(len(x))])
        assert np.array_equal(looped, scipy.fft.fft(x))
    return f"{peak_bytes() / 2**30:.1f} GiB, {time.perf_counter() - start:.0f} s"


def slow_calls(ours: bool) -> str:
    sides = [lambda seconds=seconds: time.sleep(seconds) or 1 for seconds in (1.0, 0.1)]
    start = time.perf_counter()
    if ours:
        assert compare(*sides, min_speedup=2).verdict == "pass"
    else:
        for side in sides:
            timeit.repeat(side, number=1, repeat=5)
    return f"{time.perf_counter() - start:.1f} s"


def litter() -> int:
    """1 GB in all."""
    for _ in range(100_000):
        cycle: list[Any] = [bytearray(10_000)]
        cycle.append(cycle)
    return 1


def cyclic_garbage(ours: bool) -> str:
    compare(litter, litter, measure=ours, budget=2)
    return f"{peak_bytes() / 2**20:.0f} MiB"


def cpu_seconds_of_pytest(folder: str, flags: list[str]) -> float:
    before = os.times()
    command = [sys.executable, "-m", "pytest", "--disable-plugin-autoload", "-ppytest_perfguard.plugin", *flags]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system


def many_checks(ours: bool) -> str:
    """The two kinds of run take turns, since the machine's pace changes."""
    reports = [f"--perfguard-{name}=report.{name}" for name in ("json", "markdown", "html")]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_many.py").write_text(MANY_CHECKS)
        if not ours:
            return f"{cpu_seconds_of_pytest(folder, []):.0f} s of CPU"
        ratios = [cpu_seconds_of_pytest(folder, reports) / cpu_seconds_of_pytest(folder, []) for _ in range(5)]
    return f"{statistics.median(ratios):.2f} times the CPU time without"


def large_cost(factor: float) -> str:
    """Give the median CPU seconds and the extra bytes of a check of 10M float32, with its bundle if it fails."""

    def check(x: np.ndarray) -> float:
        start = time.process_time()
        with contextlib.suppress(PerfguardFailure):
            compare(lambda x: x * np.float32(0.1), lambda x: x / np.float32(10 / factor), x, diagnosis_budget=0)
        return time.process_time() - start

    x = np.random.default_rng(0).standard_normal(10_000_000, np.float32)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        check(x[:9])  # This only imports modules.
        before, seconds = peak_bytes(), [check(x)]
        extra = peak_bytes() - before
        seconds += [check(x) for _ in range(4)]
    return f"{statistics.median(seconds):.2f} s, {extra / 2**20:.0f} MiB"


def plainly_wrong(ours: bool) -> str:
    return large_cost(1.5 if ours else 1)


def slightly_wrong(ours: bool) -> str:
    return large_cost(1.01 if ours else 1)


def deep_search(ours: bool) -> str:
    import torch

    turn = torch.linalg.qr(torch.randn(16, 16, generator=torch.Generator().manual_seed(0)))[0]

    def model(factor: float) -> Callable[[Any], Any]:
        return lambda x: functools.reduce(lambda y, at: (y * factor if at == 9_000 else y) @ turn, range(20_000), x)

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for budget in (0, 1 if ours else 0):  # The first check only imports modules.
            start = time.perf_counter()
            with contextlib.suppress(PerfguardFailure):
                compare(model(1), model(1.5), torch.eye(8, 16), diagnosis_budget=budget)
    return f"{time.perf_counter() - start:.1f} s"


def many_cases(number: int, seconds: float, ours: bool) -> tuple[float, int]:
    """Give the seconds for all cases, and the peak of the process."""

    def side(x: np.ndarray) -> np.ndarray:
        end = time.perf_counter() + seconds
        while time.perf_counter() < end:
            pass
        return np.sin(x)

    def check(cases: Iterable[np.ndarray]) -> None:
        if ours:
            compare(side, side, cases=cases)
        for x in () if ours else cases:
            np.testing.assert_allclose(side(x), side(x), rtol=1e-4)

    rng = np.random.default_rng(0)
    check([rng.random(1024, np.float32)])
    start = time.perf_counter()
    check(rng.random(1024, np.float32) for _ in range(number))
    return time.perf_counter() - start, peak_bytes()


def slow_cases(ours: bool) -> str:
    return f"{many_cases(500, 0.005, ours)[0]:.2f} s"


def memory_of_cases(ours: bool) -> str:
    return " and ".join(f"{many_cases(number, 0, ours)[1] / 2**20:.1f} MiB" for number in (100, 10_000))


CASES: dict[Callable[[bool], str], tuple[str, str]] = {
    extra_memory: (
        "extra memory of a `compare` with a limit on speed, with 100 MB in and out",
        "`assert_allclose`, untimed",
    ),
    many_ffts: ("a timed `batch_vs_loop` over 100,000 FFTs of 1,024 complex64 (781 MiB)", "one batch and one loop"),
    slow_calls: ("a call of 1 s against one of 0.1 s, `min_speedup=2`", "`timeit`, best of 5"),
    cyclic_garbage: ("peak while timing a call that makes 1 GB of cyclic garbage", "untimed"),
    many_checks: ("5,000 untimed checks with all three reports, the median of 5", "without reports"),
    plainly_wrong: ("10M float32 that are 50% off, with `diagnosis_budget=0`", "a pass"),
    slightly_wrong: ("the same, 1% off", "a pass"),
    deep_search: ("a failing function of 20,000 steps in torch, with `diagnosis_budget=1`", "with a budget of 0"),
    slow_cases: ("500 cases, with calls of 5 ms", "a loop with `assert_allclose`"),
    memory_of_cases: ("the peak of the process after 100 cases, and after 10,000", "the same loop"),
}


def in_own_process(case: Callable[[bool], str], whose: str) -> str:
    return subprocess.check_output([sys.executable, "-Wignore", __file__, case.__name__, whose], text=True).strip()


def main() -> None:
    if sys.argv[1:]:
        (case,) = (each for each in CASES if each.__name__ == sys.argv[1])
        print(case(sys.argv[2] == "ours"))
        return
    rows = [
        [name, in_own_process(case, "ours"), f"{peer}: {in_own_process(case, 'peer')}"]
        for case, (name, peer) in CASES.items()
    ]
    print_table("Costs", ["Case", "perfguard", "Beside it"], rows)


if __name__ == "__main__":
    main()
