"""Verdicts on sides that use their default threads, with limits a factor of 1.5 to either side of the truth."""

import contextlib
import functools
import statistics
import tempfile
import time
import timeit
import warnings
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from common import neighbours, print_table

from pytest_perfguard import PerfguardFailure, compare, get_backend

MARGIN, BUDGET = 1.5, 3
MACHINES = {
    "quiet": contextlib.nullcontext,
    "three neighbours in bursts": functools.partial(neighbours, 3),
    "four steady neighbours": functools.partial(neighbours, 4, pause=0),
}


class Pair(NamedTuple):
    reference: Callable[..., Any]
    candidate: Callable[..., Any]
    x: Any
    bare_candidate: Callable[..., Any] | None = None  # A direct call of a loaded model also converts its inputs.


def repeated(fn: Callable[..., Any], times: int) -> Callable[..., Any]:
    return lambda x: [fn(x) for _ in range(times)][-1]


def pairs() -> dict[str, Pair]:
    import onnxruntime
    import torch

    rng = np.random.default_rng(0)
    square, rows = rng.random((256, 256), np.float32), rng.random((500, 64), np.float32)
    model = torch.nn.Sequential(*(torch.nn.Linear(256, 256) for _ in range(3))).eval().requires_grad_(False)
    exported = torch.onnx.export(model, (torch.from_numpy(square),), input_names=["x"], verbose=False)
    graph = exported.model_proto.SerializeToString()
    session = onnxruntime.InferenceSession(graph)

    def on_torch(x: Any) -> Any:
        return (torch.from_numpy(x) @ torch.from_numpy(x)).numpy()

    def on_blas(x: Any) -> Any:
        return x @ x

    def torch_fft(x: Any) -> Any:
        return torch.fft.rfft(torch.from_numpy(x)).numpy()

    return {
        "torch, 3 products against 2": Pair(repeated(on_torch, 3), repeated(on_torch, 2), square),
        "BLAS, 2 products against 3": Pair(repeated(on_blas, 2), repeated(on_blas, 3), square),
        "torch against BLAS": Pair(on_torch, on_blas, square),
        "a module against onnxruntime": Pair(
            lambda x: model(torch.from_numpy(x)),
            get_backend("onnxruntime").load(graph),
            square,
            lambda x: session.run(None, {"x": x}),
        ),
        "torch's FFT against a serial one": Pair(torch_fft, repeated(np.fft.rfft, 5), rows),
    }


def truth_of(pair: Pair) -> float:
    """Time each side alone on the quiet machine, once the other's threads have come to rest."""

    def alone(fn: Callable[..., Any]) -> float:
        time.sleep(0.3)
        return statistics.median(timeit.repeat(lambda: fn(pair.x), number=20, repeat=10))

    return statistics.median(alone(pair.reference) / alone(pair.bare_candidate or pair.candidate) for _ in range(5))


def outcome(pair: Pair, limit: float) -> str:
    try:
        result, passed = compare(*pair[:3], min_speedup=limit, budget=BUDGET, diagnosis_budget=0), True
    except PerfguardFailure as failure:
        result, passed = failure.result, False
    if result.speedup is None:
        return "not measurable"
    return ("pass" if passed else "fail") + " by estimate" * (result.verdict == "inconclusive")


def measure(pair: Pair, truth: float, checks: int) -> list[str]:
    start = time.perf_counter()
    too_slow = Counter(outcome(pair, truth * MARGIN) for _ in range(checks))
    fast_enough = Counter(outcome(pair, truth / MARGIN) for _ in range(checks // 2))
    both = too_slow + fast_enough
    return [
        f"{too_slow['pass'] + too_slow['pass by estimate']} of {too_slow.total()}",
        f"{fast_enough['fail'] + fast_enough['fail by estimate']} of {fast_enough.total()}",
        str(both["pass by estimate"] + both["fail by estimate"]),
        str(both["not measurable"]),
        f"{(time.perf_counter() - start) / both.total():.1f}",
    ]


def print_verdicts(checks: int) -> None:
    rows = []
    with warnings.catch_warnings(), tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        warnings.simplefilter("ignore")
        truths = {name: (pair, truth_of(pair)) for name, pair in pairs().items()}
        for machine, conditions in MACHINES.items():
            with conditions():
                rows += [[machine, f"{name} ({each[1]:.2f})", *measure(*each, checks)] for name, each in truths.items()]
    header = ["Machine", "Sides (true speedup)", "Wrong passes", "Wrong failures", "By estimate", "Not measurable"]
    print_table("Verdicts with default threads", [*header, "Mean seconds"], rows)
