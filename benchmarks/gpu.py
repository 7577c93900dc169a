"""Are ratios right on a GPU? Each pair has a known speedup, since its kernels spin for a given number of cycles.

It needs CUDA builds of torch, CuPy and jax, and so is no part of `make bench`.
"""

import contextlib
import functools
import os
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import cupy
import jax
import numpy as np
import torch
from common import print_table

from pytest_perfguard import PerfguardFailure, compare

CHECKS, MARGIN = 5, 1.05
CYCLES = 2_000_000  # These take about 1 ms, beside which a launch hardly counts.
SPIN = cupy.RawKernel(
    'extern "C" __global__ void spin(long long n) { long long end = clock64() + n; while (clock64() < end); }', "spin"
)
Side = Callable[[], Any]


class Pair(NamedTuple):
    reference: Side
    candidate: Side
    speedup: float


def in_cupy(cycles: int, stream: Any = None) -> Side:
    output = cupy.zeros(1)
    return lambda: SPIN((1,), (1,), (np.int64(cycles),), stream=stream) or output


def in_torch(cycles: int, stream: Any = None, returns: Callable[[Any], Any] = lambda output: output) -> Side:
    output = torch.zeros(1, device="cuda")

    def call() -> Any:
        with torch.cuda.stream(stream):
            SPIN(
                (1,),
                (1,),
                (np.int64(cycles),),
                stream=cupy.cuda.ExternalStream(torch.cuda.current_stream().cuda_stream),
            )
            return returns(output)

    return call


def in_a_graph(cycles: int) -> Side:
    call, graph = in_torch(cycles), torch.cuda.CUDAGraph()
    call()
    with torch.cuda.graph(graph):
        output = call()
    return lambda: graph.replay() or output


def in_jax(products: int) -> Side:
    chain = jax.jit(lambda x: functools.reduce(jax.numpy.matmul, [x] * (products + 1)))
    return functools.partial(chain, jax.numpy.eye(4096))


def pairs() -> dict[str, Pair]:
    usual, longer = in_torch(CYCLES), 2 * CYCLES
    stream, small = cupy.cuda.Stream(non_blocking=True), torch.zeros(64, device="cuda")
    return {
        "torch, 10% more cycles": Pair(usual, in_torch(round(1.1 * CYCLES)), 1 / 1.1),
        "torch against CuPy": Pair(usual, in_cupy(longer), 0.5),
        "torch, on another stream": Pair(usual, in_torch(longer, torch.cuda.Stream()), 0.5),
        "CuPy, on another stream": Pair(in_cupy(CYCLES), in_cupy(longer, stream), 0.5),
        "a CUDA graph": Pair(usual, in_a_graph(longer), 0.5),
        "a candidate that returns nothing": Pair(usual, in_torch(longer, returns=lambda _: None), 0.5),
        "a reference that waits for its result": Pair(
            in_torch(CYCLES, returns=torch.Tensor.cpu), in_torch(longer), 0.5
        ),
        "a copy to the host that is not waited for": Pair(
            usual, in_torch(longer, returns=lambda output: output.to("cpu", non_blocking=True)), 0.5
        ),
        "jax, twice the matrix products": Pair(in_jax(40), in_jax(80), 0.5),
        "torch, one tiny kernel on both sides": Pair(small.sin, small.sin, 1.0),
    }


def without_waiting(side: Side) -> float:
    """What a plain timer reads, such as pytest-benchmark's least time of a call."""
    times = []
    for _ in range(20):
        start = time.perf_counter()
        result = side()
        times.append(time.perf_counter() - start)
    jax.block_until_ready(result)
    torch.cuda.synchronize()
    return min(times)


def by_torch(side: Side) -> float:
    from torch.utils.benchmark import Timer

    timer = Timer("wait(side())", globals={"side": side, "wait": jax.block_until_ready})
    return float(timer.blocked_autorange(min_run_time=0.1).median)


def measure(pair: Pair) -> list[str]:
    wrong, found, seconds = 0, [], []
    for limit in [pair.speedup / MARGIN, pair.speedup * MARGIN] * CHECKS:
        start = time.perf_counter()
        try:
            result = compare(*pair[:2], check=False, min_speedup=limit, diagnosis_budget=0)
            wrong += limit > pair.speedup
            seconds.append(time.perf_counter() - start)
        except PerfguardFailure as failure:
            result, wrong = failure.result, wrong + (limit < pair.speedup)
        found.append(result.speedup)
    peers = (f"{timer(pair.reference) / timer(pair.candidate):.3f}" for timer in (by_torch, without_waiting))
    ours = f"{min(found):.3f} to {max(found):.3f}", f"{wrong} of {len(found)}"
    return [f"{pair.speedup:.3f}", *ours, f"{statistics.median(seconds or [np.nan]):.2f} s", *peers]


def main() -> None:
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        rows = [[name, *measure(pair)] for name, pair in pairs().items()]
    header = [
        "Sides",
        "True speedup",
        "perfguard",
        "Wrong verdicts",
        "Time for a pass",
        "`torch.utils.benchmark`",
        "A plain timer",
    ]
    print_table(f"Known speedups on {torch.cuda.get_device_name()}", header, rows)


if __name__ == "__main__":
    main()
