"""Outputs are judged in the width that the user meant, and at the scale of their own rows."""

import copy
import re

import jax.numpy as jnp
import numpy as np
import pytest
import torch
from helpers import compare, load, matmul_model, normal, passes
from torch import nn
from torch.nn import functional as F

from pytest_perfguard import diff

WIDE = normal(50, 8, dtype=np.float64)


def fails(*args, **options):
    outcome = compare(*args, diagnosis_budget=0, **options)
    assert outcome.kind == "mismatch"
    return outcome.message


class TestNarrowing:
    @pytest.mark.parametrize("candidate", [lambda x: np.sin(np.float32(x)), jnp.sin], ids=["cast", "jax"])
    @pytest.mark.parametrize("x", [WIDE, WIDE[0].tolist()], ids=["array", "list"])
    def test_it_fails_with_its_cause_and_the_advice_works(self, candidate, x):
        def narrowing(x):
            return candidate(np.asarray(x))

        message = fails(np.sin, narrowing, x)
        assert "cause     the candidate narrows its float64 inputs to float32" in message
        assert "give rtol=1e-4" in message
        assert not compare(np.sin, narrowing, x, rtol=1e-4).failed

    @pytest.mark.parametrize("given", [{}, {"atol": 1.0}, {"rtol": 1e-12}], ids=list)
    def test_an_hour_does_not_vanish_in_a_timestamp(self, given):
        message = fails(lambda t: t + 3600, np.float32, 1.7e9 + 10 * np.arange(500), **given)
        assert "give rtol" not in message

    def test_it_is_not_the_cause_of_a_bug_beside_it(self):
        assert "narrows" not in fails(np.sin, lambda x: np.cos(np.float32(x)), WIDE)

    def test_a_narrow_input_or_none_at_all_earns_the_wider_tolerance(self):
        passes(lambda x, y: x * y, lambda x, y: np.float32(x) * y, WIDE, np.float32(WIDE))
        passes(lambda n, scale: np.sqrt(n) * scale, lambda n, scale: np.float32(np.sqrt(n) * scale), np.arange(9), 0.3)

    def test_a_module_declares_its_width_by_its_weights(self):
        class Casting(nn.Linear):
            def forward(self, x):
                return super().forward(x.float())

        module = Casting(8, 4, bias=False)
        passes(lambda x: x @ module.weight.detach().numpy().T, module, WIDE)

    def test_a_graph_declares_it_too(self):
        from onnx import TensorProto, helper

        model = matmul_model(weights := normal(8, 4))
        model.graph.input[0].name, model.graph.input[0].type.tensor_type.elem_type = "wide", TensorProto.DOUBLE
        model.graph.node.insert(0, helper.make_node("Cast", ["wide"], ["x"], to=TensorProto.FLOAT))
        passes(lambda x: x @ weights, load("onnxruntime", model), WIDE)

    @pytest.mark.parametrize("dtype", [np.int64, np.uint64])
    def test_jax_keeps_integers_whose_products_need_64_bits(self, dtype):
        passes(lambda n: n**3, load("jax", lambda n: n**3), np.array([70_000, 2], dtype))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
class TestSixteenBits:
    @pytest.fixture
    def x(self, dtype):
        torch.manual_seed(0)
        return torch.randn(32, 64).to(dtype)

    def test_a_bug_below_the_rounding_fails_and_the_advice_works(self, x):
        sides = F.gelu, lambda x: F.gelu(x, approximate="tanh")
        message = fails(*sides, x)
        assert "when both run in float64" in message
        passes(*sides, x, rtol=float(message.rpartition("rtol=")[2]))

    @pytest.mark.parametrize("wrap", [lambda m: m, lambda m: lambda x: m(x)], ids=["module", "closure"])
    def test_equal_weights_are_compared_and_folded_ones_pass(self, x, wrap):
        model = nn.Sequential(nn.Linear(64, 16), nn.BatchNorm1d(16), nn.LayerNorm(16)).eval()
        model[1].running_var.uniform_(0.5, 2)
        model.to(x.dtype)
        wrong, folded = copy.deepcopy(model), nn.Sequential(nn.utils.fuse_linear_bn_eval(*model[:2]), model[2])
        wrong[2].eps = 5e-4
        assert "when both run in float64" in fails(wrap(model), wrap(wrong), x)
        passes(wrap(model), wrap(folded), x)
        passes(wrap(model), wrap(folded), x, max_error_ratio=3)

    def test_other_weights_do_not_excuse_a_common_factor(self, x):
        model = nn.Sequential(nn.Linear(64, 16), nn.LayerNorm(16)).to(x.dtype)
        wrong = copy.deepcopy(model)
        wrong[1].weight.data *= 1 + 3 * torch.finfo(x.dtype).eps
        message = fails(model, wrong, x)
        assert "the sides have other weights" in message and "not rounding" not in message

    def test_the_advice_covers_elements_that_noise_had_excused(self, x):
        def cancelling(x):
            return (x + 32) - 32

        message = fails(cancelling, lambda x: x * 1.002, x)
        rtol, atol = re.search(r"give rtol=(\S+), atol=(\S+)", message).groups()
        passes(cancelling, lambda x: x * 1.002, x, rtol=float(rtol), atol=float(atol))

    def test_weights_that_are_only_joined_are_the_same(self, x):
        one, other = torch.randn(2, 64, 16).to(x.dtype)
        joined = torch.cat([one, other], 1).T.contiguous()

        def apart(x):
            return torch.cat([x @ one, x @ other], 1)

        passes(apart, lambda x: F.linear(x, joined), x)
        fails(apart, lambda x: F.linear(x, joined) * 1.002, x)

    def test_an_input_that_was_computed_beforehand_is_no_bug(self, x):
        passes(lambda x, _: x * x.sigmoid(), lambda x, saved: x * saved, x, x.sigmoid())

    def test_a_side_that_rounds_inside_is_no_bug(self, x):
        passes(lambda y: y + y.tanh() / 8, lambda y: y + y.tanh().to(x.dtype) / 8, x)

    def test_a_model_of_ids_and_its_gradients(self, x):
        class Scaled(nn.Sequential):
            def forward(self, ids):
                return (y := super().forward(ids)) + (y - y.detach()) * 0.002

        model = nn.Sequential(nn.Embedding(20, 16), nn.Linear(16, 8)).to(x.dtype)
        passes(model, copy.deepcopy(model), torch.arange(20), grad=True)
        assert "grad of" in fails(model, Scaled(*model), torch.arange(20), grad=True)

    def test_each_side_is_called_once_more_and_only_for_the_example(self, x):
        seen = []
        passes(torch.tanh, lambda x: (seen.append(x.dtype), x.tanh())[1], x, vary=True)
        assert seen.count(torch.float64) == 1

    def test_weights_that_do_not_fit_are_noted(self, x, monkeypatch):
        monkeypatch.setattr("pytest_perfguard.arrays.weights._BYTES_IN_FLOAT64", 2**60)
        model = nn.Linear(64, 4).to(x.dtype)
        assert "not compared in float64" in passes(model, model, x).notes[0]


def test_weights_that_numpy_code_has_captured():
    x, first, second = (normal(32, 32, dtype=np.float16, seed=seed) for seed in range(3))
    folded = first @ second
    passes(lambda x: x @ first @ second, lambda x: x @ folded, x)
    fails(lambda x: x @ first @ second, lambda x: x @ first @ second * 1.002, x)


class TestSmallRows:
    @pytest.fixture(params=[(40, 16), (2, 20, 4)], ids=str)
    def rows(self, request):
        rows = normal(*request.param)
        rows[..., 5:7, :] *= np.float32(1e-5)
        return rows

    def test_they_are_checked_at_their_own_scale(self, rows):
        found = diff(rows, np.where(np.abs(rows) < 1e-4, 0, rows))
        assert not found.ok
        assert "by row" in str(found)

    def test_the_rounding_of_the_large_rows_may_reach_them(self, rows):
        assert diff(rows, rows + np.spacing(np.abs(rows).max()) * 4).ok

    def test_beside_a_small_column(self):
        table = normal(40, 16)
        table[:, 0] *= np.float32(2e-5)
        table[3] *= np.float32(1e-5)
        for place in (np.s_[3, 1:], np.s_[4:, 0]):
            wrong = table.copy()
            wrong[place] = 0
            assert not diff(table, wrong).ok
