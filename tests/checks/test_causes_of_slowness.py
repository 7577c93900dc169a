"""scaling, cold_start, max_memory_ratio and the profile."""

import functools
import pstats
import time
import tracemalloc

import jax
import numpy as np
import onnxruntime
import pytest
import torch
from helpers import (
    batch_vs_loop,
    bundle_of,
    compare,
    compare_assertion,
    load,
    matmul_model,
    normal,
    onnx_model,
    run,
    spin,
)

from pytest_perfguard import PerfguardError
from pytest_perfguard.checks.check import Assertion
from pytest_perfguard.comparison.limits import MemoryPeaks
from pytest_perfguard.options import Options


def scaling(fn, sizes, **options):
    return run(
        Assertion("scaling", {"fn": fn, "make_args": lambda size: (size,)}, (), Options(**options), {"sizes": sizes})
    )


def cold_start(fn, calls, **options):
    return run(Assertion("cold_start", {"fn": fn}, tuple(calls), Options(**options)))


@pytest.mark.parametrize("sizes", [[10, 100, 1000], [10, 30, 200, 900, 1000]])
@pytest.mark.parametrize(
    ("seconds", "exponent"),
    [
        (lambda n: 1e-3, 0),
        (lambda n: 1e-5 * n, 1),
        (lambda n: 1e-3 + 1e-5 * n, 1),
        (lambda n: 1e-8 * n**2, 2),
        (lambda n: 1e-3 + 2e-8 * n**2, 2),
        (lambda n: 1e-10 * n**3, 3),
    ],
)
def test_the_exponent_is_found_whatever_the_overhead(pretend, sizes, seconds, exponent):
    for limit, verdict in ((exponent + 0.2, "pass"), (max(exponent - 0.2, 0.01), "fail" if exponent else "pass")):
        outcome = scaling(lambda n: pretend(seconds(n))(), sizes, max_exponent=limit)
        result = outcome.result()
        assert (result.verdict, result.exponent, result.speedup) == (verdict, pytest.approx(exponent, abs=0.01), None)
        assert result.interval[0] <= result.exponent <= result.interval[1]
        assert dict(outcome.by_size) == pytest.approx({size: seconds(size) for size in sizes})


def test_slight_growth_under_a_large_overhead_is_no_alarm(pretend):
    assert scaling(lambda n: pretend(1e-3 + 3e-7 * n)(), [10, 100, 1000], max_exponent=0.3).verdict == "pass"


SHAPES = [(np.ones(length, np.float32),) for length in (2, 3, 3, 5)]


def test_jax_compilations_are_counted_exactly_and_named():
    def make():
        return jax.jit(lambda x: jax.numpy.tanh(x).sum())

    assert cold_start(make(), SHAPES, max_compiles=3).result().compiles == 3
    outcome = cold_start(load("jax", make()), SHAPES, max_compiles=2)
    assert outcome.kind == "compiles"
    assert "3 compilations in 4 calls, max_compiles=2 allowed" in outcome.message
    assert "<lambda>" in outcome.message
    assert "for call 4 (float32[5])" in outcome.message
    assert "for call 3" not in outcome.message
    parts = outcome.cold_pass
    assert parts["compiling"] + parts["running"] + parts["unaccounted"] == pytest.approx(parts["seconds"])
    assert parts["compiling"] > parts["running"] > 0 <= parts["unaccounted"]


@pytest.fixture
def compiled():
    torch.compiler.reset()
    return torch.compile(lambda x: x.sin() + 1, backend="eager", dynamic=False)


def test_torch_compilations_come_with_their_reason(compiled):
    calls = [(torch.from_numpy(x),) for (x,) in SHAPES]
    outcome = cold_start(compiled, calls, max_compiles=2)
    assert (outcome.kind, outcome.compiles) == ("compiles", 3)
    assert "size mismatch" in outcome.message
    assert cold_start(lambda x: compiled(x), calls, max_compiles=0).result().compiles == 0


def test_dynamo_giving_up_fails_under_any_limit(compiled):
    outcome = cold_start(compiled, [(torch.ones(length),) for length in range(2, 14)], max_compiles=100)
    assert outcome.compiles == 8
    assert "now runs eagerly" in outcome.message


@pytest.mark.parametrize("fn", [np.sin, load("torch", torch.sin)])
def test_max_compiles_without_a_compiler_is_an_error(fn):
    with pytest.raises(PerfguardError, match="max_compiles cannot be checked"):
        cold_start(fn, SHAPES, max_compiles=5)


def test_the_cold_ratio_works_for_any_callable():
    cached = functools.cache(lambda _: time.sleep(0.3))

    def serve(key):
        return cached(key), spin(0.005)

    outcome = cold_start(serve, [(1,), (2,)], max_cold_ratio=10)
    assert (outcome.kind, outcome.compiles) == ("speed", None)
    assert "rests on one cold pass" in outcome.message
    assert not cold_start(serve, [(1,), (2,)], max_cold_ratio=10).failed


X = normal(500, 500)


def lean(x):
    return (x * 2).sum(1)


def wasteful(x):
    copies = [x * 2 for _ in range(4)]
    return copies[-1].sum(1)


@pytest.mark.perfguard(backends=["numpy", "torch", "cupy", "torch-cuda"])
def test_peak_memory(perfguard_backend):
    outcome = compare(lean, perfguard_backend.load(wasteful), X, max_memory_ratio=2, atol=1e-3)
    assert outcome.kind == "memory"
    assert outcome.memory == pytest.approx((X.nbytes, 4 * X.nbytes), rel=0.1)
    assert not compare(wasteful, perfguard_backend.load(lean), X, max_memory_ratio=0.5, atol=1e-3).failed
    assert not tracemalloc.is_tracing()


def test_memory_of_python_objects_tiny_calls_and_loops():
    assert compare(lambda: sum(range(50_000)), lambda: sum([*range(50_000)]), max_memory_ratio=5).kind == "memory"
    assert not compare(lambda: 1, lambda: len([0] * 50) // 50, max_memory_ratio=1).failed
    assert batch_vs_loop(wasteful, X, max_memory_ratio=5).kind == "memory"
    assert not batch_vs_loop(np.sin, X, max_memory_ratio=1.1).failed  # the loop keeps its results too


def test_cupys_hook_follows_the_peak():
    from pytest_perfguard.backends.cupy.library import PeakHook

    hook = PeakHook()
    for method, size in ((hook.malloc_postprocess, 512), (hook.malloc_postprocess, 1024), (hook.free_postprocess, 512)):
        method(device_id=0, mem_size=size, mem_ptr=1, pmem_id=1)
    assert (hook.peak, hook.held) == (1536, 1024)


def test_memory_that_cannot_be_seen_is_an_error():
    model = matmul_model(np.eye(500, dtype=np.float32))
    session = onnxruntime.InferenceSession(model.SerializeToString())
    hidden = (lambda x: session.run(None, {"x": x})[0], lambda x: np.asarray(jax.numpy.asarray(x) + 0))
    for candidate in (load("openvino", model), load("jax", lambda x: x), jax.jit(lambda x: x + 0), *hidden):
        with pytest.raises(PerfguardError, match="allocations cannot be seen"):
            compare(np.copy, candidate, X, max_memory_ratio=100)


def test_a_hidden_loop_shows_in_the_profile(tmp_path):
    def one_item(value):
        return value * 2

    case = compare_assertion(lambda x: x * 2, np.vectorize(one_item, otypes=[float]), np.ones(10_000), max_slowdown=2)
    written = bundle_of(case, tmp_path)
    assert "in one_item (test_causes_of_slowness.py:" in written.manifest["result"]["message"]
    assert "called 10,000 times" in written.manifest["result"]["message"]
    assert "one_item" in {name for _, _, name in pstats.Stats(str(written.path / "profile.prof")).stats}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda guard: guard.scaling(abs, lambda n: (n,), [10]), "two or more numbers"),
        (lambda guard: guard.scaling(abs, lambda n: (n,), [10, 11]), "at least twice"),
        (lambda guard: guard.scaling(abs, lambda n: (n,), [0, 10]), "above 0"),
        (lambda guard: guard.scaling(abs, lambda n: (n,), "10, 20"), "not valid"),
        (lambda guard: guard.scaling(abs, np.ones, [1, 10]), "must return a tuple"),
        (lambda guard: guard.scaling(abs, (1,), [1, 10]), "make_args is not callable"),
        (lambda guard: guard.cold_start(abs, []), "one or more argument tuples"),
        (lambda guard: guard.cold_start(abs, [1, 2]), "argument tuples"),
        (lambda guard: guard.cold_start(abs, [(1,)], max_compiles=1.5), "whole number"),
        (lambda guard: guard.cold_start(iter, [([1],)], max_cold_ratio=2), "lazy"),
    ],
)
def test_bad_input(perfguard, call, message):
    with pytest.raises(PerfguardError, match=message):
        call(perfguard)


def tiled_sum(times):
    nodes = [("Concat", ["x"] * times, ["tiled"], {"axis": 0}), ("ReduceMax", ["tiled"], ["y"], {"keepdims": 0})]
    return onnx_model(nodes, {"x": ["n", 500]}, ["y"])


def test_the_memory_of_onnxruntime():
    lean, greedy = load("onnxruntime", tiled_sum(2)), onnxruntime.InferenceSession(tiled_sum(9).SerializeToString())
    outcome = compare(lean, greedy, X, max_memory_ratio=4)
    assert outcome.kind == "memory"
    assert outcome.conclusion.find(MemoryPeaks).peaks == pytest.approx((2 * X.nbytes, 9 * X.nbytes), rel=0.02)
    assert not compare(lambda x: np.tile(x, (2, 1)).max(), lean, X, max_memory_ratio=1.05).failed


def test_onnxruntimes_weights_do_not_count_and_a_loops_results_do():
    model = load("onnxruntime", matmul_model(np.ones((500, 4000), np.float32)))
    outcome = batch_vs_loop(model, X[:50], max_memory_ratio=1.2, atol=1e-3)
    assert outcome.conclusion.find(MemoryPeaks).peaks == pytest.approx((50 * 4000 * 4,) * 2, rel=0.05)


def test_memory_that_an_operator_frees_before_it_ends_counts():
    kernel = {"w": np.ones((1, 1, 5, 5, 5), np.float32)}  # it unfolds its input into a buffer
    model = load("onnxruntime", onnx_model([("Conv", ["x", "w"], ["y"])], {"x": [1, 1, 36, 36, 36]}, ["y"], kernel))
    x = np.ones((1, 1, 36, 36, 36), np.float32)
    peak = compare(model, model, x, max_memory_ratio=2, threads=1).conclusion.find(MemoryPeaks).peaks[1]
    assert peak >= 32**3 * 4 + 2**15
