"""Does the reported ratio match the truth? For tiny calls, large ratios, stalls and thread pools."""

import functools
import itertools
import statistics
import time
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np
import onnxruntime
import pytest
import torch
from common import print_table, run_as_tests
from onnx import TensorProto, helper, numpy_helper

from pytest_perfguard import PerfguardFailure

REPEATS = 9
RNG = np.random.default_rng(0)
MATRIX, WEIGHTS = RNG.random((2, 384, 384), np.float32)


def alone(fn: Callable[[], Any]) -> float:
    """Seconds per call, with every other thread pool long asleep."""
    time.sleep(0.25)
    timer, calls = timeit.Timer(fn), 1
    while timer.timeit(calls) < 0.04:
        calls *= 2
    return statistics.median(timer.repeat(7, calls)) / calls


def sines(times: int) -> Callable[[], Any]:
    x = RNG.random(2_000)
    return lambda: [np.sin(x, out=np.empty_like(x))[0] for _ in range(times)][-1]


def stalling(stall: Callable[[], Any]) -> Callable[[], Any]:
    work, calls = sines(10), itertools.count()
    return lambda: (stall() if next(calls) % 50 == 49 else None, work())[1]


def onnx_matmul() -> Callable[[], Any]:
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, MATRIX.shape) for name in "xy")
    node, weights = helper.make_node("MatMul", ["x", "w"], ["y"]), numpy_helper.from_array(WEIGHTS, "w")
    graph = helper.make_graph([node], "matmul", [x], [y], [weights])
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])
    return functools.partial(onnxruntime.InferenceSession(model.SerializeToString()).run, None, {"x": MATRIX})


def in_fifties(fn: Callable[[], Any]) -> float:
    return alone(lambda: [fn() for _ in range(50)]) / 50


def measure(rows: list[Any], name: str, sides: Any, truth: Any, request: pytest.FixtureRequest) -> None:
    perfguard, truths, found, seconds = request.getfixturevalue("perfguard"), [], [], []
    for _ in range(REPEATS):
        truths.append(truth(sides[0]) / truth(sides[1]))
        start = time.perf_counter()
        try:
            result = perfguard.compare(*sides, check=False, min_speedup=truths[-1] / 1.5, diagnosis_budget=0)
        except PerfguardFailure as failure:  # on a noisy machine, one lone timing can be off by more than that
            result = failure.result
        found.append(result.speedup)
        seconds.append(time.perf_counter() - start)
    expected, got = statistics.median(truths), statistics.median(found)
    spreads = [f"{statistics.median(each):.4g} ({min(each):.4g} to {max(each):.4g})" for each in (truths, found)]
    rows.append([name, *spreads, f"{got / expected - 1:+.1%}", f"{statistics.median(seconds):.2f} s"])


def overhead(rows: list[Any], request: pytest.FixtureRequest) -> None:
    perfguard = request.getfixturevalue("perfguard")
    for shape in ((100,), (32, 10)):
        x = RNG.random(shape, np.float32)
        sides = (np.negative, lambda x: np.float32(-1.000001) * x)
        ours = alone(lambda: perfguard.compare(*sides, x))  # noqa: B023 (called at once)
        theirs = alone(lambda: np.testing.assert_allclose(sides[0](x), sides[1](x), rtol=1e-4))  # noqa: B023
        rows.append([shape, f"{1000 * ours:.2f} ms", f"{1000 * theirs:.2f} ms"])


def main() -> None:
    in_torch = functools.partial(torch.mm, torch.from_numpy(MATRIX), torch.from_numpy(WEIGHTS))
    cases = {
        "tiny calls: sums of 40 and of 10 integers": ((lambda: sum((1,) * 40), lambda: sum((1,) * 10)), alone),
        "1,000 sines against 1": ((sines(1_000), sines(1)), alone),
        "a computing stall on every 50th call": ((sines(10), stalling(sines(1_000))), in_fifties),
        "a sleeping stall on every 50th call": ((sines(10), stalling(lambda: time.sleep(0.02))), in_fifties),
        "threaded matmul, torch against onnxruntime": ((in_torch, onnx_matmul()), alone),
        "threaded matmul, torch against numpy": ((in_torch, functools.partial(np.matmul, MATRIX, WEIGHTS)), alone),
    }
    ratios: list[Any] = []
    costs: list[Any] = []
    jobs = [functools.partial(measure, ratios, name, *case) for name, case in cases.items()]
    run_as_tests([functools.partial(overhead, costs), *jobs])
    header = ["Sides", "Each timed alone", "perfguard", "Difference", "Time for a check"]
    print_table(f"Ratios, as the median (and range) of {REPEATS}", header, ratios)
    print_table("A whole check with no timing", ["float32 shape", "perfguard.compare", "assert_allclose"], costs)


if __name__ == "__main__":
    main()
