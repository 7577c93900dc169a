"""A message claims no more than an experiment has shown."""

import io

import numpy as np
import onnx.parser
import pytest
import torch
from helpers import compare, load, normal
from torch import nn

from pytest_perfguard.timing.blocks import SystemClock

X = normal(30, 40)


def message(*args, **options):
    outcome = compare(*args, **options)
    assert outcome.kind == "mismatch"
    assert outcome.message.count("\n  cause ") <= 1
    return outcome.message


def test_not_rounding_takes_a_run_of_both_sides_in_float64():
    assert "not rounding" in message(np.tanh, lambda x: np.tanh(x) * np.float32(1.01), X)
    assert "not rounding" in message(np.tanh, lambda x: -x, X)
    assert "not rounding" not in message(np.tanh, lambda x: np.tanh(x) * np.float32(1.01), X, diagnosis_budget=0)


def test_the_runs_in_float64_end_with_the_budget(monkeypatch):
    wide_calls = []
    monkeypatch.setattr(SystemClock, "now", lambda _: 100.0 * len(wide_calls))

    def times(factor):
        def call(x):
            wide_calls.extend([factor] * (x.dtype == np.float64))
            return np.tanh(x) * np.float32(factor)

        return call

    assert "not rounding" not in message(times(1), times(1.01), X)
    assert wide_calls == [1, 1]  # The first is for the verdict, and the second uses up the budget.


@pytest.mark.parametrize("offset", [100, 10_000])
def test_a_candidate_that_loses_its_digits_is_not_called_a_bug(offset):
    def by_squares(x):
        return (x * x).mean(-1) - x.mean(-1) ** 2

    text = message(lambda x: x.var(-1), by_squares, X + np.float32(offset))
    assert "the sides agree in float64" in text
    assert "rounding" not in text
    inside = message(lambda x: x.var(-1), lambda x: by_squares(np.float32(x)).astype(x.dtype), X + np.float32(offset))
    assert "not rounding" not in inside


def test_only_a_small_difference_may_be_rounding():
    assert "cannot be told" in message(lambda x: X, lambda x: x * np.float32(1.001), X)
    assert "rounding" not in message(lambda x: X, lambda x: x * 2, X)


def test_a_cause_that_was_found_is_the_only_one():
    strided = np.asfortranarray(X)
    text = message(lambda x: x.reshape(-1), lambda x: x.ravel("K"), strided)
    assert "contiguous" in text
    assert "rounding" not in text


@pytest.mark.parametrize("offsets", [np.float32(-70), 100 * normal(30, 1)], ids=["one offset", "one for each row"])
def test_no_atol_is_advised_that_is_as_large_as_the_spread(offsets):
    logits = X + offsets
    assert "would pass" in message(lambda: logits, lambda: logits + np.float32(0.05))
    assert "would pass" not in message(lambda: logits, lambda: logits + np.float32(1))


@pytest.mark.filterwarnings("ignore")
def test_a_write_through_a_view_that_the_export_lost():
    class Boxes(nn.Module):
        def forward(self, x):
            y = x.tanh()
            y.narrow(-1, 0, 2).add_(5)
            return y

    model, x, file = nn.Sequential(nn.Linear(40, 6), Boxes()).eval(), torch.tensor(X), io.BytesIO()
    torch.onnx.export(model, (x,), file, dynamo=False)
    text = message(model, load("onnxruntime", file.getvalue()), x)
    assert "where     1 (Boxes" in text
    assert "builds up" not in text


def test_a_graph_that_both_sides_run_is_not_blamed():
    graph = "cube (int64[N] x, int64[N] n) => (int64[N] y) { y = Pow(x, n) }"
    model = onnx.parser.parse_model('<ir_version: 9, opset_import: ["": 18]>' + graph)
    text = message(load("onnxruntime", model), load("openvino", model), np.array([1001, 333]), np.array([3, 3]))
    assert "stage     the runtimes: both run the same ONNX model" in text


def test_a_gradient_that_jumps_at_a_kink_comes_with_a_rule_that_allows_it():
    x = torch.from_numpy(normal(200, 200)).abs() + 1
    x[0, 0] = 1e-9  # Adding 1 rounds this away.
    sides = torch.relu, lambda x: torch.relu(x + 1 - 1)
    assert 'per_output={"grad of *": {"min_snr": 30}}' in message(*sides, x, grad=True)
    assert not compare(*sides, x, grad=True, per_output={"grad of *": {"min_snr": 30}}).failed
