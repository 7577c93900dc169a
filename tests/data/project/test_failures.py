"""Every test here fails, each with another kind of callable."""

import contextlib
import dataclasses
import functools
import threading
import time
from pathlib import Path

import jax
import numpy as np
import onnxruntime
import pytest
import torch
from helpers import matmul_model, normal, save_with_external_data
from portlib.kernels import shifted
from sibling import Scale
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

X = normal(6, 4)
EYE = np.eye(4, dtype=np.float32)


@dataclasses.dataclass
class Config:
    gain: float

    def apply(self, x):
        return self.gain * x


class Opaque:
    gain = 3


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(4, 4)

    def forward(self, x):
        return self.linear(x) + torch.compiler.is_compiling()


@functools.lru_cache(maxsize=8)
def factorial(n):
    return n * factorial(n - 1) if n else 1


def same(x):
    assert x.ndim == 2, "rewritten by pytest"
    return x


def late(x):
    import imported_late

    return imported_late.doubled(x)


def test_lambdas(perfguard):
    step = 2
    perfguard.compare(lambda x: x + step, lambda x: x - step, X, post=lambda y: y[:, :2])


def test_classes(perfguard):
    perfguard.compare(
        lambda config, other, x: config.apply(x), lambda _, other, x: other.gain * x, Config(2), Opaque(), X
    )


def test_project_modules(perfguard):
    perfguard.compare(Scale(3), lambda x: shifted(late(x)) + factorial(3), X)


def test_raises(perfguard):
    perfguard.compare(np.ravel, same, X[0])


def test_custom_check(perfguard):
    def check(reference, candidate):
        assert reference.mean() == candidate.mean()

    perfguard.compare(same, np.abs, X, check=check)


def test_slow(perfguard):
    perfguard.compare(same, lambda x: time.sleep(0.002) or x, X, max_slowdown=2, threads=1)


def test_batch_mismatch(perfguard):
    perfguard.batch_vs_loop(lambda x, bias: x.cumsum(0) + bias, X, X[0], loop=np.add, in_axes=(0, None))


def test_batch_slow(perfguard):
    perfguard.batch_vs_loop(lambda x: time.sleep(0.002) or x, X, loop=np.copy, min_batch_speedup=2)


@pytest.mark.perfguard(backends=["torch"])
def test_backend_closure(perfguard):
    perfguard.compare(np.sin, perfguard.backend.load(lambda x: perfguard.backend.xp.cos(x)), X)


@pytest.mark.perfguard(backends=["onnxruntime"])
def test_exported(perfguard):
    perfguard.compare(Net(), perfguard.backend.load(torch.nn.Linear(4, 4)), X)


def test_sessions(perfguard, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_with_external_data(matmul_model(2 * EYE), tmp_path / "external.onnx")
    (tmp_path / "plain.onnx").write_bytes(matmul_model(EYE).SerializeToString())
    (tmp_path / "link.onnx").symlink_to("plain.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.disable_prepacking", "1")
    external, in_memory = onnxruntime.InferenceSession("external.onnx", options), matmul_model(EYE).SerializeToString()
    in_memory = onnxruntime.InferenceSession(in_memory)

    def in_a_closure(x):
        kept = external.get_session_options()
        scale = kept.intra_op_num_threads + int(kept.get_session_config_entry("session.disable_prepacking"))
        return scale * external.run(None, {"x": in_memory.run(None, {"x": x})[0]})[0]

    perfguard.compare(onnxruntime.InferenceSession("link.onnx"), in_a_closure, X)


def test_pipeline(perfguard):
    model = make_pipeline(FunctionTransformer(lambda x: x**2), Ridge()).fit(X, X[:, 0])
    perfguard.compare(model.predict, lambda x: x[:, 0], X)


def test_jax_in_64_bits(perfguard):
    with jax.enable_x64(True):
        tiny = jax.numpy.asarray(1e-3) + 1e-12
        perfguard.compare(same, jax.jit(lambda x: x + tiny), X.astype(float))


def test_compiled(perfguard):
    in_place, wrapped = Net(), torch.compile(Net(), backend="eager")
    in_place.compile(backend="eager")
    function = torch.compile(lambda x: same(x) + torch.compiler.is_compiling(), backend="eager", fullgraph=True)
    traced = torch.jit.trace(torch.nn.Linear(4, 4), torch.from_numpy(X))
    view = torch.ones(1_000_000)[:4]
    perfguard.compare(in_place, lambda x: function(wrapped(traced(x))) * view, torch.from_numpy(X))


@pytest.mark.perfguard(atol=0.1)
class TestMethods:
    @pytest.fixture(autouse=True)
    def gain(self):
        self.factor = 2

    def scaled(self, x):
        return self.factor * x

    def test_method(self, perfguard):
        with contextlib.suppress(pytest.skip.Exception):
            perfguard.compare(same, self.scaled, X)


def test_patched(perfguard, monkeypatch):
    monkeypatch.setattr("portlib.lazy.add", np.subtract)
    perfguard.compare(lambda x, _: x + 0.5, lambda x, _: shifted(x), X, Path(__file__))


def test_lost_lock(perfguard):
    lock = threading.Lock()
    perfguard.compare(same, lambda x: x + 1 + lock.locked(), X)


def test_lost_request(perfguard, request):
    perfguard.compare(lambda x: x + len(request.node.name), same, X)


def test_lost_overwritten(perfguard, tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(matmul_model(2 * EYE).SerializeToString())
    session = onnxruntime.InferenceSession(path)
    path.write_bytes(matmul_model(EYE).SerializeToString())
    perfguard.compare(same, session, X)
