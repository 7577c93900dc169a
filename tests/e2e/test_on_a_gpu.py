"""What only a real GPU can show. `make test-gpu` runs these, and elsewhere their backends skip."""

import numpy as np
import pytest
from helpers import bundle_of, compare, compare_assertion, matmul_model, normal, passes

from pytest_perfguard import PerfguardError, load_bundle

torch = pytest.importorskip("torch")
X = normal(64, 32)


def as_it_lies_in_memory(x):
    """A kernel that ignores strides reads this."""
    if isinstance(x, torch.Tensor):
        return x.as_strided(x.shape, (x.shape[1], 1)).clone()
    import cupy

    return cupy.lib.stride_tricks.as_strided(x, x.shape, (x.shape[1] * x.itemsize, x.itemsize)).copy()


@pytest.mark.perfguard(backends=["torch-cuda", "cupy"])
@pytest.mark.parametrize("starts_there", [False, True])
def test_a_kernel_that_ignores_strides(perfguard_backend, starts_there, tmp_path):
    place = perfguard_backend.asarray if starts_there else np.asarray
    sides = perfguard_backend.load(lambda x: x + 0), perfguard_backend.load(as_it_lies_in_memory)
    passes(*sides, place(X))
    assert compare(*sides, place(X), vary=["layout"]).kind == "mismatch"
    stored = load_bundle(bundle_of(compare_assertion(*sides, place(X[:, ::2])), tmp_path).path).args[0]
    assert compare(*sides, stored).kind == "mismatch"


@pytest.mark.perfguard(backends=["torch-cuda", "cupy"])
@pytest.mark.parametrize("size", [2**19, 2**21])
def test_a_tail_that_is_never_written(perfguard_backend, size):
    xp = perfguard_backend.xp

    def kernel(x):
        output = xp.empty_like(x)
        output[:-3] = xp.sin(x[:-3])
        return output

    for _ in range(3):
        assert compare(*map(perfguard_backend.load, (lambda x: xp.sin(x) * 1 * 1, kernel)), normal(size)).failed


@pytest.mark.perfguard(backends=["torch-cuda"])
def test_labels_under_vary_and_then_a_broken_device(perfguard_backend, run_tests):
    source = """
import torch
loss, x = torch.nn.functional.cross_entropy, torch.randn(6, 4, device="cuda")
def test_honest(perfguard):
    perfguard.compare(loss, loss, x, torch.tensor([0, 3, 1, 2, 3, 0], device="cuda"), vary="wide")
def test_breaking(perfguard):
    perfguard.compare(loss, lambda x, y: loss(x, y + 9), x, torch.zeros(6, dtype=torch.long, device="cuda"))
def test_later():
    pass
"""
    result = run_tests(source, "-pno:perfguard", "-ppytest_perfguard.plugin", subprocess=True)
    result.assert_outcomes(passed=1, failed=1)
    assert "has broken the GPU" in result.stdout.str() and "not captured: the inputs" not in result.stdout.str()


@pytest.mark.perfguard(backends=["torch-cuda"])
def test_a_cuda_graph_under_a_limit_on_memory(perfguard_backend):
    x, graph = perfguard_backend.asarray(X), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = x.sin()
    with pytest.raises(PerfguardError, match="uses a CUDA graph"):
        compare(torch.sin, lambda _: graph.replay() or output, x, max_memory_ratio=0.5)


@pytest.mark.perfguard(backends=["torch-cuda"])
def test_lengths_on_the_cpu_and_a_compiled_module(perfguard_backend):
    from pytest_perfguard import get_backend

    class Packing(torch.nn.Linear):
        def forward(self, x, lengths):
            return super().forward(torch.nn.utils.rnn.pack_padded_sequence(x, lengths).data)

    packing, linear = Packing(4, 2).cuda(), torch.nn.Linear(32, 4).cuda()
    passes(packing, packing, torch.ones(3, 2, 4, device="cuda"), torch.tensor([3, 2]))
    assert not compare(linear, get_backend("torch-compile").load(linear), X, grad=True).failed


@pytest.mark.perfguard(backends=["onnxruntime-cuda"])
@pytest.mark.parametrize("options", [{}, {"enable_cuda_graph": "1"}])
def test_onnxruntime_keeps_float32_and_follows_its_inputs(perfguard_backend, options):
    weights = normal(32, 64)
    loaded = perfguard_backend.load(matmul_model(weights), providers=[("CUDAExecutionProvider", options)])
    passes(lambda x: x @ weights, loaded, cases=[normal(64, 32, seed=seed) for seed in range(4)])
