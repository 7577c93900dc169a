"""What is particular to one backend, and the device logic without a device."""

import dataclasses
import functools
import time
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
import torch
from helpers import batch_vs_loop, compare, load, matmul_model, normal, onnx_model, spin

from pytest_perfguard import Backend, PerfguardError
from pytest_perfguard.arrays.libraries import library_named
from pytest_perfguard.backends import registry
from pytest_perfguard.backends.onnx_model import OnnxModel
from pytest_perfguard.backends.onnxruntime import backend as onnxruntime_backend
from pytest_perfguard.backends.onnxruntime.calls import bound_call
from pytest_perfguard.backends.onnxruntime.executor import launch_session
from pytest_perfguard.backends.state import current_settings
from pytest_perfguard.cli import main
from pytest_perfguard.options import Options
from pytest_perfguard.running.side import Side

X = normal(6, 4)


class Pending:
    """An array on a device whose work runs later, on another thread."""

    def __init__(self, future):
        self.future = future


class QueueBackend(Backend):
    name = "queue"
    xp = np

    def __init__(self):
        self.queue, self.uploads = ThreadPoolExecutor(1), 0

    def launch(self, seconds, x):
        return Pending(self.queue.submit(lambda: (time.sleep(seconds), x.future.result())[1]))

    def asarray(self, x):
        self.uploads += 1
        return Pending(self.queue.submit(lambda: (time.sleep(0.02), x)[1]))

    def to_numpy(self, x):
        return x.future.result() if isinstance(x, Pending) else x

    def synchronize(self):
        self.queue.submit(int).result()


@pytest.mark.parametrize(("transfers", "least"), [(False, 0.002), (True, 0.022)])
def test_a_device_is_waited_for_and_transfers_count_only_when_asked(transfers, least):
    backend = QueueBackend()
    loaded = backend.load(functools.partial(backend.launch, 0.002))
    outcome = compare(lambda x: (spin(1e-4), x)[1], loaded, X, measure=True, transfers=transfers, budget=0.5)
    assert outcome.timing.ratio < 0.5
    assert min(candidate for _, candidate in outcome.timing.pairs) >= least
    assert backend.uploads > 4 if transfers else backend.uploads == 4  # before timing, for it, and twice after it
    assert transfers or outcome.timing.seconds[1] < 0.02


def test_cpu_backends_are_available_and_cuda_ones_give_the_real_reason(capsys):
    import cupy

    assert main(["backends"]) == 0
    lines = dict(line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines())
    assert [lines[name] for name in ("numpy", "torch", "onnxruntime", "jax")] == ["yes"] * 4
    try:
        cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        assert str(error) in lines["cupy"]
    assert ("built without CUDA" in lines["torch-cuda"]) == (not torch.backends.cuda.is_built())
    has_cuda = "CUDAExecutionProvider" in onnxruntime.get_available_providers()
    assert ("pip install onnxruntime-gpu" in lines["onnxruntime-cuda"]) == (not has_cuda)


@pytest.fixture
def cpu_only_sessions(monkeypatch):
    """A missing device: asked for CUDA, onnxruntime hands out a CPU session."""
    real = onnxruntime.InferenceSession
    monkeypatch.setattr(onnxruntime, "InferenceSession", lambda model, *_, **__: real(model))


def test_a_silent_fall_back_to_the_cpu_is_an_error(cpu_only_sessions, monkeypatch):
    with pytest.raises(PerfguardError, match="fell back from CUDAExecutionProvider"):
        launch_session(OnnxModel(onnxruntime_backend.PROBE_MODEL), None, "CUDAExecutionProvider")
    monkeypatch.setattr(
        onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider", "CPUExecutionProvider"]
    )
    assert "no usable driver" in onnxruntime_backend.OrtCudaBackend().unavailable()


def test_io_binding_gives_the_same_outputs_on_every_run():
    session = onnxruntime.InferenceSession(matmul_model(np.eye(4, dtype=np.float32)).SerializeToString())
    call = bound_call(session, {"x": X.copy()}, ["y"], "cpu")
    assert np.array_equal([call.run(), call.run()], [[X], [X]])


def test_tf32_is_recorded_and_named_only_where_it_could_be_the_cause(monkeypatch):
    assert current_settings()["torch"]["cudnn.conv.fp32_precision"] == "tf32"

    def times(with_tf32, without):
        return lambda x: (with_tf32 if torch.backends.cudnn.allow_tf32 else without) * abs(x)

    if not torch.cuda.is_initialized():
        assert "TF32" not in compare(abs, times(1.001, 1), X).message
        monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    message = compare(abs, times(1.001, 1), X).message
    assert "it passes in full float32. TF32" in message and "not rounding" not in message
    message = compare(abs, times(1.002, 1.001), X).message
    assert "TF32" in message and "it passes" not in message
    assert "TF32" not in compare(abs, times(1.001, 1.001), X).message
    at_first = [1.001]
    assert "TF32" not in compare(abs, lambda x: abs(x) * (at_first.pop() if at_first else 1), X).message
    assert "TF32" not in compare(abs, times(2.002, 2), X).message
    assert current_settings()["torch"]["cudnn.conv.fp32_precision"] == "tf32"


def test_tf32_does_not_hide_the_layer_at_fault(monkeypatch):
    class Coarse(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x.bfloat16().to(x.dtype) if torch.backends.cudnn.allow_tf32 else x)

    def model(first, slope):
        torch.manual_seed(0)
        return torch.nn.Sequential(first(4, 16), torch.nn.Tanh(), torch.nn.Linear(16, 16), torch.nn.LeakyReLU(slope))

    monkeypatch.setattr(type(library_named("torch")), "precision_hint", lambda _: "TF32 is on")
    assert compare(model(torch.nn.Linear, 0.1), model(Coarse, 0.102), X).result().layer == "3"


def test_a_bare_session_and_a_bare_module():
    module = torch.nn.Linear(4, 3, bias=False)
    session = onnxruntime.InferenceSession(matmul_model(module.weight.detach().numpy().T).SerializeToString())
    outcome = compare(module, session, X)
    assert (outcome.failed, outcome.labels) == (False, ["reference (torch)", "candidate (onnxruntime)"])


def test_a_module_and_its_optimiser_are_copied_together_for_each_side():
    def step(module, optimiser):
        module(torch.ones(4)).sum().backward()
        optimiser.step()
        return module.weight

    module = torch.nn.Linear(4, 3)
    arguments = module, torch.optim.SGD(module.parameters(), lr=1)
    others = {"change of module.bias": {"check": False}, "change of *.grad": {"check": False}}
    assert not compare(step, lambda module, _: module.weight - 1, *arguments, per_output=others).failed
    assert compare(step, lambda module, _: module.weight, *arguments, per_output=others).failed
    assert module.weight.grad is None


def test_threads_reach_torch_and_our_sessions():
    before = torch.get_num_threads()
    assert not compare(torch.get_num_threads, lambda: 3, threads=3).failed
    assert torch.get_num_threads() == before
    loaded = load("onnxruntime", matmul_model(normal(4, 3)))
    compare(loaded, loaded, X, threads=1)
    assert loaded._runner._executor._session.get_session_options().intra_op_num_threads == 1


@dataclasses.dataclass
class Wrapped:
    value: object


class Keeper:
    def __call__(self, x):
        self.kept = heavy(x)


@jax.jit
def heavy(x):
    return jnp.sort(jnp.sin(x))


@pytest.mark.parametrize("fn", [heavy, lambda x: Wrapped([heavy(x)]), Keeper()], ids=["bare", "dataclass", "kept"])
def test_jax_results_are_waited_for(fn):
    inputs = (jnp.asarray(normal(200_000)),), {}
    side = Side("candidate", fn, Options())
    timer = side.timer(inputs)
    # Unwaited, the call returns in microseconds; no machine sorts this many in a millisecond.
    assert min(timer.time_block(1).wall for _ in range(3)) > 1e-3


def test_a_donated_jax_buffer_is_replaced_for_each_call():
    donating = jax.jit(lambda x: x + 1, donate_argnums=0)
    assert not compare(lambda x: x + 1, donating, jnp.asarray(X), measure=True, budget=0.05).failed


def test_jax_does_not_narrow_unnoticed():
    x = X.astype(np.float64)
    assert "jax narrowed a 64-bit input" in compare(np.sin, jnp.sin, x).warnings[0]
    assert compare(np.sin, jnp.sin, X).warnings == []
    assert compare(np.sin, load("jax", jnp.sin), x).diff.max_abs < 1e-14
    with pytest.raises(PerfguardError, match="would narrow"):
        registry.get_backend("jax").asarray(x)


# Kinds of fault that users have reported to these libraries. The expected verdicts are model-labelled.


def test_dynamic_quantisation_couples_rows():
    nodes = [
        ("DynamicQuantizeLinear", ["x"], ["q", "scale", "zero"]),
        ("DequantizeLinear", ["q", "scale", "zero"], ["y"]),
    ]
    outcome = batch_vs_loop(load("onnxruntime", onnx_model(nodes, {"x": ["n", 4]}, ["y"])), X)
    assert "rows depend on their batch-mates" in outcome.message


def test_a_maximum_that_drops_nan():
    x = np.where(np.eye(6, 4), np.nan, X).astype(np.float32)
    assert compare(lambda x: x.max(1), lambda x: np.nanmax(x, 1), x).diff.max_abs == np.inf


def test_dropout_left_in_training_mode():
    message = compare(torch.nn.Dropout(), torch.nn.Dropout().eval(), normal(50, 4)).message
    assert "the reference gives another result when run twice; the module is in training mode" in message


def test_gelu_defaults_and_large_float64():
    assert compare(torch.nn.GELU(), jax.nn.gelu, 2 * X).failed
    assert not compare(torch.nn.GELU("tanh"), jax.nn.gelu, 2 * X).failed
    assert compare(np.diff, jnp.diff, 2e9 + np.arange(50.0)).failed


def test_slow_candidates_with_equal_outputs():
    kept, x = jax.jit(lambda x: x * 2), jnp.asarray(X)
    outcome = compare(kept, lambda x: jax.jit(lambda x: x * 2)(x), x, max_slowdown=2, budget=0.2)
    assert outcome.kind == "speed"
    assert "the candidate compiled" in outcome.message
    assert "the reference compiled" not in outcome.message
    whole = (10 * normal(250, 250)).astype(np.int64)
    through_blas = lambda a: (a.astype(float) @ a.astype(float)).astype(np.int64)  # noqa: E731
    assert compare(through_blas, lambda a: a @ a, whole, max_slowdown=1.2, threads=1).kind == "speed"
    one = lambda value: sum(value + step for step in range(50))  # noqa: E731
    values = normal(200, dtype=float).tolist()
    assert batch_vs_loop(np.vectorize(one), values, loop=one, min_batch_speedup=5).kind == "speed"
