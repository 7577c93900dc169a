"""Rounding or a bug. Most of these try to make the float64 run rescue a wrong candidate."""

import ctypes
import itertools
import math

import numpy as np
import pytest
from helpers import batch_vs_loop, compare, load, normal, onnx_model, passes

from pytest_perfguard import PerfguardError, diff

X = normal(64, 256)
FAR = X + np.float32(3000)  # subtracting its mean leaves rounding errors above the default tolerance


def centred(x):
    return x - x.mean(-1, keepdims=True)


def centred_otherwise(x):
    return x - x[..., ::-1].reshape(len(x), 16, 16).mean(1).mean(-1, keepdims=True)


def fails(*args, **options):
    outcome = compare(*args, **options)
    assert outcome.kind == "mismatch"
    return outcome.message


def test_rounding_passes_and_says_so():
    assert not diff(centred(FAR), centred_otherwise(FAR))
    outcome = passes(centred, centred_otherwise, FAR)
    assert "as much as the reference rounds" in outcome.notes[0]
    assert outcome.diff.ok and 0.3 < outcome.result().error_ratio == outcome.error_ratio < 3


def test_a_pass_within_tolerance_runs_nothing_more():
    seen = []
    outcome = passes(lambda x: seen.append(x.dtype) or np.sin(x), np.sin, X)
    assert (seen, outcome.result().error_ratio) == ([np.float32], None)


def test_a_bug_says_that_it_is_no_rounding():
    assert "not rounding: against float64 the candidate's error is" in fails(np.tanh, lambda x: np.tanh(x) * 1.001, X)


@pytest.mark.parametrize("options", [{"atol": 1e-5}, {"rtol": 1e-4}, {"per_output": {0: {"rtol": 1e-4}}}])
def test_given_tolerances_get_no_second_look(options):
    assert "float64" not in fails(centred, centred_otherwise, FAR, **options)


def with_wrong_element(fn, by):
    def wrong(x):
        y = fn(x)
        y.flat[y.size // 3] += by
        return y

    return wrong


@pytest.mark.parametrize("by", [0.02, 1, np.nan, np.inf])
def test_one_wrong_element_among_a_million(by):
    x = normal(4096, 256) + np.float32(3000)
    fails(centred, with_wrong_element(centred_otherwise, by), x)


def test_a_wrong_element_away_from_the_references_one_bad_one():
    x = normal(2, 5000)
    x[:, 0] = 1e5, 0.123

    def difference(x):
        return (x[0] + x[1]) - x[0]

    assert "not rounding" in fails(difference, with_wrong_element(lambda x: x[1].copy(), 0.002), x)
    passes(difference, lambda x: x[1], x)


def test_large_noisy_rows_do_not_hide_a_bug_in_small_ones():
    def scaled(fn, factor):
        return lambda x: np.concatenate([fn(x) * 1e4, np.tanh(x[:8] - 3000) * factor * 1e3])

    fails(scaled(centred, 1), scaled(centred_otherwise, 1.1), FAR)


@pytest.mark.parametrize("scale", [1e-10, 1e-30])
def test_tiny_outputs(scale):
    fails(lambda x: np.tanh(x) * scale, lambda x: np.tanh(x) * scale * 1.01, X)
    fails(lambda x: np.tanh(x) * scale, np.zeros_like, X)


@pytest.mark.parametrize("size", [3e-4, 1e-2, 1])
def test_a_random_reference(size):
    rng = np.random.default_rng(0)

    def noisy(x):
        return x + size * rng.standard_normal(x.shape).astype(x.dtype)

    assert "another result" in fails(noisy, noisy, X)


def test_a_reference_that_is_seeded_but_draws_by_dtype():
    def noisy(seed):
        return lambda x: x + 0.05 * np.random.default_rng(seed).standard_normal(x.shape, x.dtype)

    assert "cannot be told" in fails(noisy(0), noisy(1), X)


def test_a_reference_with_state():
    calls = itertools.count()
    fails(lambda x: x + 3e-4 * min(next(calls), 1), lambda x: x + 3e-4, X[:4])


def test_a_reference_that_reads_raw_memory():
    def as_float32(x):
        floats = np.ctypeslib.as_array(x.ctypes.data_as(ctypes.POINTER(ctypes.c_float)), x.shape)
        return np.tanh(floats).astype(x.dtype)

    assert "differs from its own float64 run" in fails(as_float32, np.zeros_like, X)
    assert "max_error_ratio cannot be checked" in fails(as_float32, np.zeros_like, X, max_error_ratio=3)


@pytest.mark.parametrize("back", [np.float32, None])
def test_a_reference_that_casts_inside(back):
    def casting(x):
        return centred(x.astype(np.float32)).astype(back or x.dtype)

    passes(casting, centred_otherwise, FAR)  # Nudges show its noise, though float64 cannot.
    fails(casting, with_wrong_element(centred_otherwise, 0.1), FAR)
    message = fails(casting, centred_otherwise, FAR, max_error_ratio=3)
    assert ("still returns float32" if back else "the same bits in float64") in message
    passes(casting, centred_otherwise, FAR, truth=centred, max_error_ratio=3)


def chaos(x):
    x = np.abs(np.tanh(x))
    for _ in range(100):
        x = 3.9 * x * (1 - x)
    return x


def nearly_singular(x):
    matrix = np.outer(x[0, :8], x[1, :8]) + np.float32(1e-7) * x[:8, :8]
    return np.linalg.inv(matrix) @ x[2, :8]


@pytest.mark.parametrize(
    "unstable",
    [chaos, nearly_singular, lambda x: ((x + 1e4) ** 2).mean(1) - (x + 1e4).mean(1) ** 2, lambda x: np.sin(x * 1e7)],
)
@pytest.mark.parametrize("wrong", [np.zeros_like, lambda y: y * 0.5, lambda y: y[::-1]])
def test_a_reference_that_is_itself_unstable(unstable, wrong):
    message = fails(unstable, lambda x: wrong(unstable(x)), X)
    assert "it is unstable" in message and "not rounding" not in message


@pytest.mark.parametrize(
    ("reference", "candidate"),
    [(np.round, lambda x: np.floor(x + 0.5)), (lambda x: (x > 0.5) * x, lambda x: (x >= 0.5) * x)],
)
def test_a_bug_at_a_step(reference, candidate):
    fails(reference, candidate, np.full(50, 0.5, np.float32))


def test_an_output_that_cancels():
    def fused(a, b):
        return (a.astype(np.float64) * a - b * b).astype(np.float32)

    passes(lambda a, b: a * a - b * b, fused, X, X.copy())
    fails(lambda a, b: a * a - b * b, lambda a, b: fused(a, b) + 1e-5, X, X.copy())


def test_integers_beside_a_rescued_float_stay_exact():
    fails(lambda x: (centred(x), 1000), lambda x: (centred_otherwise(x), 1001), FAR)


def test_in_a_batch_the_loop_is_the_reference():
    def batched(x):
        return centred(x) if len(x) == 1 else centred_otherwise(x)

    assert "as much as the reference rounds" in batch_vs_loop(batched, FAR).notes[0]
    assert "not rounding" in batch_vs_loop(lambda x: np.tanh(x) * (1 + len(x) / 1000), X).message


def test_post_applies_to_the_truth_and_timing_follows():
    assert passes(centred, centred_otherwise, FAR, post=lambda y: {"y": y[:32]}, measure=True, budget=0.05).timing


def test_tune_takes_no_second_look(perfguard):
    result = perfguard.tune(lambda way: way, {"way": [centred, centred_otherwise]}, FAR, budget=0.05)
    assert result.best == {"way": centred}
    with pytest.raises(PerfguardError, match="has no reference"):
        perfguard.track(centred, FAR, max_error_ratio=3)


def times_as_wrong(factor):
    return lambda x: (centred(x.astype(float)) + factor * (centred(x) - centred(x.astype(float)))).astype(x.dtype)


def test_max_error_ratio():
    assert passes(centred, times_as_wrong(5), FAR, max_error_ratio=6).error_ratio == pytest.approx(5, rel=0.01)
    assert "max_error_ratio=4 allowed" in fails(centred, times_as_wrong(5), FAR, max_error_ratio=4)
    assert "error is 50 times the reference's" in fails(centred, times_as_wrong(50), FAR)
    fails(np.tanh, lambda x: np.tanh(x) * (1 + 1e-5), X, max_error_ratio=3)  # within the default tolerance


def test_an_exact_reference_still_allows_one_rounding():
    passes(np.negative, lambda x: np.nextafter(-x, np.inf), X, max_error_ratio=4)


def test_max_error_ratio_is_never_idle():
    with pytest.raises(PerfguardError, match="narrower than float64"):
        compare(np.sin, np.sin, X.astype(float), max_error_ratio=3)
    with pytest.raises(PerfguardError, match="takes the place of rtol and atol"):
        compare(np.sin, np.sin, X, max_error_ratio=3, atol=1)
    assert "more than rounding" in fails(np.sin, np.tanh, X, max_error_ratio=3, truth=np.cos)
    assert compare(np.sin, np.sin, X, max_error_ratio=3, truth=lambda x: 1 / 0).kind == "error"


@pytest.mark.full_install
class TestWithFrameworks:
    @staticmethod
    def attention(q, k, v, scale=8):
        return (q @ k.mT / scale).softmax(-1) @ v

    @pytest.fixture
    def torch(self):
        import torch

        torch.manual_seed(0)
        return torch

    @pytest.fixture
    def qkv(self, torch):
        return [torch.randn(2, 4, 128, 64).bfloat16() for _ in range(3)]

    def test_fused_attention_in_bfloat16(self, torch, qkv):
        for options in ({}, {"max_error_ratio": 3}):
            assert passes(self.attention, torch.nn.functional.scaled_dot_product_attention, *qkv, **options).error_ratio

    def test_float64_shows_what_16_bits_hide(self, qkv):
        message = fails(self.attention, lambda *x: self.attention(*x, scale=8.02), *qkv, max_error_ratio=3)
        assert "when both run in float64" in message

    def test_a_candidate_that_rounds_inside_is_no_false_alarm(self, qkv):
        def rounding(q, k, v):
            return (q @ k.mT / 8).softmax(-1).bfloat16().to(v.dtype) @ v

        passes(self.attention, rounding, *qkv, max_error_ratio=3)

    def test_a_module_is_left_as_it_was_also_inside_a_function(self, torch):
        module = torch.nn.Sequential(torch.nn.Linear(256, 8), torch.nn.BatchNorm1d(8), torch.nn.Tanh()).eval()
        for reference in (module, lambda x: module(x)):
            assert "not rounding" in fails(reference, lambda x: module(x).detach() * 1.01, torch.from_numpy(X))
        assert {each.dtype for each in module.parameters()} == {torch.get_default_dtype()} == {torch.float32}

    def test_jax(self):
        import jax

        passes(load("jax", centred), centred_otherwise, FAR)
        passes(jax.jit(centred), centred_otherwise, FAR)

        def gap(a, b):
            return a * a - b * b

        passes(gap, jax.jit(gap), X[0], X[0].copy())
        assert not jax.config.jax_enable_x64

    @pytest.mark.parametrize("kind", ["session", "onnxruntime", "numpy"])
    def test_an_onnx_reference_is_widened(self, kind):
        import onnxruntime

        nodes = [("Conv", ["x", "w"], ["c"]), ("Resize", ["c", "", "scales"], ["r"]), ("Tanh", ["r"], ["y"])]
        weights = {"w": normal(2, 2, 3, 3) / 4, "scales": np.float32([1, 1, 2, 2])}
        model, x = onnx_model(nodes, {"x": [1, 2, 8, 8]}, ["y"], weights), normal(1, 2, 8, 8)
        reference = onnxruntime.InferenceSession(model.SerializeToString()) if kind == "session" else load(kind, model)
        assert "against float64 the candidate's error" in fails(reference, lambda x: load("numpy", model)(x) * 1.01, x)
        assert math.isfinite(passes(reference, load("numpy", model), x, max_error_ratio=5).error_ratio)


def test_an_output_that_is_zero_for_any_input():
    def residual(x):
        return (x + x[::-1]) * x - x * x - x[::-1] * x

    passes(residual, lambda x: (x + x[::-1]) * x - (x * x + x[::-1] * x), X)
    fails(residual, lambda x: residual(x) + 1e-5, X)
    for vanishing in (0, 1e-300, 1e-20):
        fails(lambda x, factor=vanishing: x * (1 if x.dtype == np.float32 else factor), np.zeros_like, X)


@pytest.mark.full_install
def test_the_gradient_of_a_key_bias_is_all_rounding():
    import torch

    class Attention(torch.nn.Module):
        def __init__(self, fused):
            super().__init__()
            torch.manual_seed(0)
            self.key, self.value, self.fused = torch.nn.Linear(16, 16), torch.nn.Linear(16, 16), fused

        def forward(self, x):
            if self.fused:
                return torch.nn.functional.scaled_dot_product_attention(x, self.key(x), self.value(x))
            return (x @ self.key(x).mT / 4).softmax(-1, dtype=torch.float32).to(x.dtype) @ self.value(x)

    assert "grad of key.bias" in passes(Attention(False), Attention(True), normal(2, 2, 12, 16), grad=True).notes[0]


@pytest.mark.parametrize("wrong", [lambda a, b: a * 0, lambda a, b: a - b])
@pytest.mark.parametrize("options", [{}, {"max_error_ratio": 3}])
def test_a_small_difference_that_the_reference_gets_right_is_no_noise(wrong, options):
    times = np.float32(1.7e9 + np.arange(1000) * 1e3)
    fails(lambda a, b: b - a, wrong, times, times + 128, **options)


def test_a_reference_whose_small_values_underflow_is_not_called_unstable():
    def softmax(x):
        powers = np.exp(x - x.max(axis=1, keepdims=True))
        return powers / powers.sum(axis=1, keepdims=True)

    message = fails(softmax, lambda x: softmax(x / 2), 100 * normal(200, 10))
    assert "not rounding" in message and "unstable" not in message
    assert "atol=9.5e-07 (defaults" in message
