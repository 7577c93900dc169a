"""Pairs that agree on a first input: some on every other one too, and some not. The labels are a model's."""

import io
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import onnx.parser
import onnxruntime
import pandas as pd
import scipy.fft
import scipy.linalg
import scipy.ndimage
import scipy.signal
import scipy.spatial
import scipy.special
import scipy.stats
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPRegressor
from sklearn.preprocessing import StandardScaler, normalize
from torch.nn import functional as F

from pytest_perfguard import get_backend

Case = tuple[Any, ...]  # the reference, the candidate, and their arguments
RNG = np.random.default_rng(0)
ROWS, OTHER, SQUARE = (RNG.standard_normal(shape, np.float32) for shape in ((32, 8), (32, 8), (8, 8)))
SHARES, LINE, IMAGE = RNG.random((16, 8), np.float32), RNG.standard_normal(64), RNG.random((2, 2, 6, 6), np.float32)
TOKENS = torch.from_numpy(RNG.standard_normal((2, 12, 8), np.float32))
on_torch, on_jax, on_runtime = (get_backend(name).load for name in ("torch", "jax", "onnxruntime"))


def graph(signature: str, body: str) -> Callable[..., Any]:
    return on_runtime(onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 19]> g {signature} {{ {body} }}'))


class Windowed(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        scores = x @ x.transpose(1, 2)
        if x.shape[1] > 16:
            scores = scores.triu(-8)
        return scores.softmax(-1) @ x


def traced(module: torch.nn.Module) -> Callable[..., Any]:
    file = io.BytesIO()
    torch.onnx.export(module, (TOKENS,), file, input_names=["x"], dynamic_axes={"x": {0: "b", 1: "n"}}, dynamo=False)
    return onnxruntime.InferenceSession(file.getvalue())


def raw_memory(x: np.ndarray) -> np.ndarray:
    return np.lib.stride_tricks.as_strided(x, strides=(x.shape[1] * x.itemsize, x.itemsize))


def in_blocks_of_8(x: np.ndarray) -> np.ndarray:
    return x[: len(x) // 8 * 8].sum(0)


def remembering() -> Callable[..., Any]:
    largest = np.zeros(8, np.float32)
    return lambda x: x / np.maximum(largest, np.abs(x).max(0), out=largest)


def accumulating() -> Callable[..., Any]:
    totals: dict[tuple[int, ...], np.ndarray] = {}
    return lambda x: np.add(total := totals.setdefault(x.shape, np.zeros_like(x)), x, out=total)


def standardised(x: np.ndarray) -> np.ndarray:
    return (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)


def norm_gradient(x: torch.Tensor) -> torch.Tensor:
    return torch.autograd.grad(x.requires_grad_().norm(dim=1).sum(), x)[0]


def bugs() -> dict[str, Case]:
    pooling = "(float[N,2,6,6] x) => (float[N,2,6,6] y)"
    padded = "p = Constant<value_ints = [0,0,1,1,0,0,1,1]>() z = Pad(x, p) y = MaxPool<kernel_shape = [3,3]>(z)"
    fused = "y = MaxPool<kernel_shape = [3,3], pads = [1,1,1,1]>(x)"
    return {
        "a traced branch on the length": (Windowed().eval(), traced(Windowed().eval()), TOKENS),
        "padding fused into max pooling": (graph(pooling, padded), graph(pooling, fused), IMAGE),
        "a norm's gradient at 0": (on_torch(norm_gradient), jax.grad(lambda x: jnp.linalg.norm(x, axis=1).sum()), ROWS),
        "strides ignored": (np.tanh, lambda x: np.tanh(raw_memory(x)), ROWS),
        "expanded distances": (scipy.spatial.distance.cdist, on_torch(torch.cdist), ROWS, OTHER),
        "a dropped remainder": (lambda x: x.sum(0), in_blocks_of_8, ROWS),
        "a squeezed batch of one": (lambda x: x[:, :1].sum(1), lambda x: x[:, :1].squeeze(), ROWS),
        "a fixed length": (lambda x: x.mean(0), lambda x: x.sum(0) / 32, ROWS),
        "a buffer of 128": (lambda x: x.sum(0), lambda x: x[:128].sum(0), ROWS),
        "the wrong axis of a square": (lambda x: x.sum(1) / x.shape[1], lambda x: x.sum(1) / len(x), SQUARE),
        "an odd length's spectrum": (lambda x: x, lambda x: np.fft.irfft(np.fft.rfft(x)), LINE),
        "the lower median": (lambda x: np.median(x, 0), on_torch(lambda x: x.median(0).values), ROWS[:31]),
        "shifted back the same way": (np.fft.ifftshift, np.fft.fftshift, LINE),
        "a maximum that starts at 0": (lambda x: x.max(1), lambda x: x.max(1, initial=0), SHARES),
        "truncation for floor": (lambda x: np.floor(x * 4), lambda x: np.trunc(x * 4), SHARES),
        "C's remainder": (lambda x: x % 0.25, lambda x: np.fmod(x, 0.25), SHARES),
        "a missing abs": (lambda x: np.abs(x).sum(1), lambda x: x.sum(1), SHARES),
        "the sign of 0": (np.sign, lambda x: np.where(x < 0, -1, 1).astype(x.dtype), ROWS),
        "0 log 0": (scipy.special.entr, lambda x: -x * np.log(x), SHARES),
        "a zero row normalised": (normalize, lambda x: x / np.linalg.norm(x, axis=1, keepdims=True), ROWS),
        "ranks with ties": (scipy.stats.rankdata, lambda x: x.argsort().argsort() + 1.0, LINE),
        "the last of equal maxima": (np.argmax, lambda x: len(x) - 1 - x[::-1].argmax(), LINE),
        "softmax that overflows": (
            lambda x: scipy.special.softmax(x, 1),
            lambda x: np.exp(x) / np.exp(x).sum(1)[:, None],
            ROWS,
        ),
        "softplus that overflows": (lambda x: np.logaddexp(x, 0), lambda x: np.log1p(np.exp(x)), ROWS),
        "variance from squares": (lambda x: x.var(0), lambda x: (x * x).mean(0) - x.mean(0) ** 2, ROWS),
        "log(1 + x)": (np.log1p, lambda x: np.log(1 + x), SHARES),
        "another epsilon": (standardised, on_torch(lambda x: F.layer_norm(x, x.shape[1:], eps=1e-6)), ROWS),
        "ReLU6 for ReLU": (on_torch(F.relu), on_torch(F.relu6), ROWS),
        "flattened in memory order": (np.ravel, lambda x: x.ravel("K"), ROWS),
        "a view of a strided tensor": (torch.flatten, lambda x: x.view(-1), TOKENS),
        "a scale that is remembered": (lambda x: x / np.abs(x).max(0), remembering(), ROWS),
        "a buffer that is not cleared": (np.copy, accumulating(), ROWS),
        "wrong in a narrow range": (np.tanh, lambda x: np.where(np.abs(x - 5) < 1e-3, 0, np.tanh(x)), ROWS),
    }


def honest() -> dict[str, Case]:
    torch.manual_seed(0)
    labels, spd = (ROWS[:, 0] > 0).astype(int), SQUARE @ SQUARE.T + np.eye(8, dtype=np.float32)
    classifier, scaler = LogisticRegression().fit(ROWS, labels), StandardScaler().fit(ROWS)
    regressor = MLPRegressor(hidden_layer_sizes=(16,), max_iter=20, random_state=0).fit(ROWS, ROWS[:, 1])
    encoder = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.GELU(), torch.nn.LayerNorm(16)).eval()
    conv = torch.nn.Sequential(torch.nn.Conv2d(2, 4, 3), torch.nn.BatchNorm2d(4), torch.nn.ReLU()).eval()
    rows_to_rows, frame = "(float[N,M] x) => (float[N,M] y)", pd.DataFrame(ROWS[:, :3], columns=list("abc"))

    def attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        return (q @ k.mT / q.shape[-1] ** 0.5).softmax(-1) @ v

    def gap(a: Any, b: Any) -> Any:
        return a * a - b * b

    return {
        "einsum": (lambda a, b: a @ b.T, lambda a, b: np.einsum("ik,jk", a, b), ROWS, OTHER),
        "a sum in Python": (lambda x: sum(x.tolist()), np.sum, LINE),
        "a running sum": (lambda x: x.cumsum(0), on_torch(lambda x: x.cumsum(0)), ROWS),
        "variance": (lambda x: x.var(0), on_torch(lambda x: x.var(0, correction=0)), ROWS),
        "sorting": (np.sort, on_jax(jnp.sort), ROWS),
        "stable argsort": (lambda x: x.argsort(kind="stable"), on_torch(lambda x: x.argsort(stable=True)), ROWS),
        "hypot": (np.hypot, lambda a, b: np.sqrt(a * a + b * b), ROWS, OTHER),
        "Horner's rule": (lambda x: 3 * x**3 + x**2 + 2, lambda x: np.polyval([3, 1, 0, 2], x), LINE),
        "two FFTs": (np.fft.fft, scipy.fft.fft, ROWS + 1j * OTHER),
        "convolution by FFT": (np.convolve, scipy.signal.fftconvolve, LINE, LINE[:9]),
        "Cholesky": (np.linalg.solve, lambda a, b: scipy.linalg.cho_solve(scipy.linalg.cho_factor(a), b), spd, SQUARE),
        "an inverse": (np.linalg.inv, on_torch(torch.linalg.inv), SQUARE),
        "singular values": (scipy.linalg.svdvals, on_torch(torch.linalg.svdvals), ROWS),
        "distances": (scipy.spatial.distance.cdist, lambda a, b: np.linalg.norm(a[:, None] - b, axis=-1), ROWS, OTHER),
        "z-scores": (lambda x: scipy.stats.zscore(x.astype(float)), lambda x: (x - x.mean(0)) / x.std(0), ROWS),
        "interpolation": (np.interp, on_jax(jnp.interp), LINE[:20], np.sort(LINE), LINE),
        "softmax in torch": (lambda x: scipy.special.softmax(x, 1), on_torch(lambda x: x.softmax(1)), ROWS),
        "log-sum-exp in jax": (scipy.special.logsumexp, on_jax(jax.nn.logsumexp), ROWS),
        "sigmoid": (scipy.special.expit, lambda x: torch.from_numpy(x).sigmoid(), ROWS),
        "logarithm": (np.log, on_torch(torch.log), SHARES),
        "layer norm": (standardised, on_torch(lambda x: F.layer_norm(x, x.shape[1:])), ROWS),
        "fused attention": (attention, F.scaled_dot_product_attention, TOKENS, TOKENS.flip(0), TOKENS.flip(1)),
        "fused attention in bfloat16": (attention, F.scaled_dot_product_attention, *[TOKENS.bfloat16()] * 3),
        "GELU in torch and jax": (on_torch(F.gelu), on_jax(lambda x: jax.nn.gelu(x, approximate=False)), ROWS),
        "jit": (gap, jax.jit(gap), ROWS, OTHER),
        "vmap": (lambda a, b: (a * b).sum(1), jax.vmap(jnp.dot), ROWS, OTHER),
        "softmax in onnxruntime": (lambda x: scipy.special.softmax(x, 1), graph(rows_to_rows, "y = Softmax(x)"), ROWS),
        "tanh in onnxruntime": (np.tanh, graph(rows_to_rows, "y = Tanh(x)"), ROWS),
        "an exported encoder": (encoder, on_runtime(encoder, dynamic={0: [0, 1]}), TOKENS),
        "an exported convolution": (conv, on_runtime(conv, dynamic={0: [0, 2, 3]}), IMAGE),
        "an exported classifier": (classifier.predict_proba, on_runtime(classifier.predict_proba), ROWS),
        "an exported scaler": (scaler.transform, on_runtime(scaler.transform), ROWS),
        "an exported network": (regressor.predict, on_runtime(regressor.predict), ROWS),
        "a frame's means": (lambda table: table.mean().to_numpy(), lambda table: table.to_numpy().mean(0), frame),
    }
