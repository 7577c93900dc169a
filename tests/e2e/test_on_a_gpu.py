"""What only a real GPU can show. `make test-gpu` runs these, and elsewhere their backends skip."""

import copy

import numpy as np
import pytest
from helpers import bundle_of, command, compare, compare_assertion, matmul_model, normal, passes

from pytest_perfguard import PerfguardError, load_bundle
from pytest_perfguard.arrays import libraries

torch = pytest.importorskip("torch")
X = normal(64, 32)


def reproduces(assertion, folder):
    """Only another process shows whether a bundle holds an address."""
    replay = command("-m", "pytest_perfguard", "replay", "--trust", bundle_of(assertion, folder).path)
    return "The failure reproduces" in replay.stdout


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


@pytest.mark.perfguard(backends=["torch-cuda"])
def test_tf32_is_shown_to_be_the_cause_in_torch(perfguard_backend):
    torch.manual_seed(0)
    convolution, images = torch.nn.Conv2d(64, 64, 3), normal(8, 64, 32, 32)
    assert "it passes in full float32" in compare(convolution, perfguard_backend.load(convolution), images).message
    wrong = copy.deepcopy(convolution)
    wrong.bias.data += 0.01
    outcome = compare(convolution, perfguard_backend.load(wrong), images)
    assert outcome.failed and "it passes" not in outcome.message


@pytest.mark.perfguard(backends=["torch-cuda"])
def test_tf32_does_not_hide_the_layer_at_fault(perfguard_backend):
    def model(slope):
        torch.manual_seed(0)
        return torch.nn.Sequential(torch.nn.Conv2d(64, 64, 3), torch.nn.Conv2d(64, 64, 3), torch.nn.LeakyReLU(slope))

    assert compare(model(0.1), perfguard_backend.load(model(0.101)), normal(8, 64, 32, 32)).result().layer == "2"


@pytest.mark.perfguard(backends=["torch-cuda"])
def test_a_side_with_its_own_stream_replays(perfguard_backend, tmp_path):
    stream = torch.cuda.Stream()

    def on_a_stream(x):
        with torch.cuda.stream(stream):
            return x + 1

    assert reproduces(compare_assertion(abs, on_a_stream, perfguard_backend.asarray(X)), tmp_path)


@pytest.fixture
def jax(perfguard_backend):
    """CuPy's backend stands for the GPU, since jax's also runs without one."""
    import jax

    assert jax.default_backend() == "gpu"
    return jax


@pytest.mark.perfguard(backends=["cupy"])
def test_tf32_is_shown_to_be_the_cause_in_jax(jax):
    message = compare(lambda x: x @ x.T, lambda x: jax.numpy.matmul(x, x.T), normal(48, 200)).message
    assert "it passes in full float32" in message and "jax_default_matmul_precision" in message


@pytest.mark.perfguard(backends=["cupy"])
def test_a_varied_array_stays_where_the_user_has_put_it(jax):
    on_the_cpu = jax.device_put(X, jax.devices("cpu")[0])
    passes(lambda x: x, lambda x: x * (x.device.platform == "cpu"), on_the_cpu, vary=True)


@pytest.mark.perfguard(backends=["torch-cuda"])
@pytest.mark.parametrize("start", [0, 1])
def test_a_pinned_input_stays_pinned(perfguard_backend, start):
    passes(torch.clone, lambda x: x * x.is_pinned(), torch.ones(9).pin_memory()[start:])


@pytest.mark.perfguard(backends=["cupy"])
@pytest.mark.parametrize("kind", ["ufunc", "elementwise", "fused", "stream"])
def test_cupys_kernels_replay(perfguard_backend, kind, tmp_path):
    import cupy

    stream = cupy.cuda.Stream(non_blocking=True)

    def on_a_stream(x):
        with stream:
            return x + 1

    kernel = {
        "ufunc": cupy.sin,
        "elementwise": cupy.ElementwiseKernel("T x", "T y", "y = x + 1", "plus_one"),
        "fused": cupy.fuse(lambda x: x + 1),
        "stream": on_a_stream,
    }[kind]
    assert reproduces(compare_assertion(abs, kernel, cupy.asarray(X)), tmp_path)


@pytest.mark.perfguard(backends=["torch-cuda"])
@pytest.mark.parametrize("is_known", [True, False])
def test_a_kernel_is_waited_for_whoever_launches_it(perfguard_backend, monkeypatch, is_known):
    def spinning(cycles):
        return lambda: torch.cuda._sleep(cycles)

    for name in () if is_known else ("torch", "cupy"):
        monkeypatch.setattr(type(libraries.library_named(name)), "synchronizers", lambda *_: {})
    outcome = compare(spinning(10**6), spinning(10**8), check=False, max_slowdown=4)
    assert outcome.kind == "speed" and "cudaDeviceSynchronize" not in outcome.message
    assert "a wait for the device" in outcome.message


@pytest.mark.perfguard(backends=["onnxruntime-cuda"])
@pytest.mark.parametrize("options", [{}, {"enable_cuda_graph": "1"}])
def test_onnxruntime_keeps_float32_and_follows_its_inputs(perfguard_backend, options):
    weights = normal(32, 64)
    loaded = perfguard_backend.load(matmul_model(weights), providers=[("CUDAExecutionProvider", options)])
    passes(lambda x: x @ weights, loaded, cases=[normal(64, 32, seed=seed) for seed in range(4)])
