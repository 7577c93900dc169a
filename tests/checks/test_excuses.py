"""An element is excused only for the reference's noise at that element. Each pass stands beside a bug that fails."""

import numpy as np
import pytest
from helpers import compare, load, normal, passes

from pytest_perfguard import PerfguardError
from pytest_perfguard.arrays.cases import Case
from pytest_perfguard.inputs.nudged import nudged, widened_case

f32 = np.float32
X = normal(8, 10)
QUICK = {"diagnosis_budget": 0}


def fails(*args, **options):
    outcome = compare(*args, **QUICK, **options)
    assert outcome.kind == "mismatch"
    return outcome.message


def only_vary_finds(reference, candidate, *args, vary=True, **options):
    passes(reference, candidate, *args, **options)
    return fails(reference, candidate, *args, vary=vary, **options)


def uniform(low, high, *shape):
    return np.random.default_rng(0).uniform(low, high, shape or (6, 10)).astype(f32)


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def versine(x):
    return (1 - np.cos(x)) / (x * x)


def accurate_versine(x):
    return 2 * (np.sin(x / 2) / x) ** 2


def test_noise_elsewhere_does_not_excuse_a_gross_error():
    x = normal(5001, seed=9)
    outcome = passes(versine, accurate_versine, x)
    assert 0 < outcome.excused < 500 and outcome.notes[0].startswith(f"{outcome.excused} elements missed")
    factors = np.r_[np.ones(5000, f32), f32(1.1)]
    message = fails(versine, lambda x: accurate_versine(x) * factors, x)
    assert "[5000]" in message and f"1 of 5,001 (and {outcome.excused} excused)" in message


def test_no_noise_loosens_a_tolerance_of_the_users():
    assert "excused" not in fails(versine, accurate_versine, normal(5001, seed=9), rtol=1e-4)


@pytest.mark.parametrize("seed", range(8))
def test_a_float32_solver_beside_one_that_works_in_float64(seed):
    linalg = pytest.importorskip("scipy.linalg")
    a, b = normal(200, 200, seed=seed), normal(200, 2, seed=100)
    passes(np.linalg.solve, lambda a, b: linalg.lu_solve(linalg.lu_factor(a), b), a, b)
    fails(np.linalg.solve, lambda a, b: np.linalg.solve(a + f32(3e-4) * np.eye(200, dtype=f32), b), a, b)


def test_a_float64_reference_has_noise_too():
    far = normal(64, 256, dtype=np.float64) + 1e9

    def centred(x, order=1):
        return x - x[:, ::order].cumsum(1)[:, -1:] / 256

    assert passes(centred, lambda x: centred(x, -1), far).excused
    fails(centred, lambda x: centred(x, -1) + 1e-3, far)


@pytest.mark.parametrize("threshold", [0, 0.5, 3, 0.1, 0.125, 1e-6])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_threshold_that_the_user_typed_is_not_nudged_away(threshold, dtype):
    x, limit = np.array([*normal(50), threshold], dtype), dtype(threshold)
    fails(lambda x: (x > limit).astype(int), lambda x: (x >= limit).astype(int), x)


def test_ties_are_not_nudged_apart():
    table = np.sort(normal(100))
    fails(np.searchsorted, lambda a, v: np.searchsorted(a, v, "right"), table, np.r_[normal(99, seed=1), table[7]])
    tied = np.r_[normal(99), normal(99).max()]
    fails(np.argmax, lambda x: len(x) - 1 - np.argmax(x[::-1]), tied)


TENTHS = f32(np.arange(200) % 10 / 10)


@pytest.mark.parametrize("vary", [False, True])
def test_another_branch_in_float64_is_no_noise(vary):
    fails(lambda x: np.where(x > 0.3, x, 0), lambda x: np.where(x >= 0.3, x, 0), TENTHS, vary=vary)
    fails(lambda x: np.where(x <= 0.3, x, 1 + x), lambda x: (x < 0.3) * x + (x > 0.3) * (1 + x), TENTHS, vary=vary)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_constant_that_depends_on_the_type_is_no_noise(dtype):
    def banned(number):
        return lambda x: np.where(np.arange(10) < number, np.finfo(x.dtype).min, x)

    def loss(p):
        return -np.log(np.clip(p, np.finfo(p.dtype).eps, 1))

    fails(banned(3), banned(2), X.astype(dtype))
    fails(loss, lambda p: -np.log(np.where(p > 0, p, 1)), TENTHS.astype(dtype))


@pytest.mark.parametrize("scalar", [float, np.float64])
def test_a_value_that_lies_on_a_step_is_judged_there(scalar):
    x = normal(300, dtype=np.float64)
    fails(lambda x, cut: np.where(x >= cut, x, 0), lambda x, cut: np.where(x > cut, x, 0), x, scalar(x[3]))
    fails(lambda x: np.round(x * 8) / 8, lambda x: np.floor(x * 8 + 0.5) / 8, scalar(10) + np.arange(640) / 64)


def test_large_columns_lend_no_noise_to_a_small_one():
    weights, counts = normal(64, 16) * f32([1e4] * 15 + [1e-3]), np.floor(uniform(0, 9, 40, 64))
    fails(lambda x: x @ weights, lambda x: x @ weights * f32([1] * 15 + [0]), counts)


def test_a_numpy_matrix_can_be_nudged_and_varied():
    with pytest.warns(PendingDeprecationWarning):
        x = np.matrix(uniform(0, 1, 5, 5))
    fails(lambda x: x * 2, lambda x: x * 2.002, x)
    assert passes(lambda x: x * 2, lambda x: x + x, x, vary=True).varied["tried"]["values"]


def test_a_reference_that_depends_on_the_layout_has_no_noise_from_it():
    def reference(x):
        return x if x.flags.c_contiguous else x * f32(1.01)

    for x in (X[::-1], X[:, ::2], X.T):
        fails(reference, lambda x: x, x)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.complex64])
def test_a_nudge_is_one_ulp_and_keeps_the_layout(dtype):
    x = normal(30, 40, dtype=np.float64).astype(dtype)[::-1, ::2]
    (up,), (down,) = (nudged(Case((x,), {}), ulps, seed=0).args for ulps in (1, -1))
    assert (up.dtype, up.strides) == (x.dtype, x.strides) and (up != x).mean() > 0.9
    assert np.array_equal((up - x).real[up != x].__abs__(), np.spacing(x.real[up != x]).__abs__())
    assert np.array_equal(up - x, x - down)
    (wide,) = widened_case(Case((x,), {})).args
    assert np.array_equal(wide, x) and wide.strides[0] < 0 and wide.strides[1] == 2 * wide.itemsize


def test_a_borderline_integer_does_not_drop_the_input():
    def nearest(x):
        return np.floor(x * 1000 + 0.5).astype(np.int32)

    x = uniform(0, 1, 3, 224, 224)
    assert "all values negative" in only_vary_finds(
        nearest, lambda x: (x * 1000 + 0.5).astype(np.int32), x, vary=["signs"]
    )

    def careful(x):
        return nearest(x.astype(float))

    assert "exact" in fails(nearest, careful, x)  # Only the user can say that their own integers may differ.
    assert passes(nearest, careful, np.where(nearest(x) == careful(x), x, f32(0.5)), vary=["values"]).varied["excused"]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_nan_hides_no_bug_beside_it():
    only_vary_finds(lambda x: (np.floor(x), np.log(x)), lambda x: (np.trunc(x), np.log(x)), uniform(0.5, 5))
    counts = np.random.default_rng(1).integers(0, 3, (6, 10))
    only_vary_finds(
        lambda k, p: np.where(k == 0, 0, k * np.log(p)), lambda k, p: k * np.log(p), counts, uniform(0.1, 0.9)
    )


@pytest.mark.parametrize("rule", [{}, {"atol": 1e-3}, {"min_cosine": 0.999}, {"min_top1": 0.9}, {"check": np.allclose}])
def test_where_the_reference_overflows_any_rule_leaves_it_out(rule):
    def naive(x):
        return np.exp(x) / np.exp(x).sum(-1, keepdims=True)

    passes(naive, softmax, X, vary=["scale"], **rule)


def test_a_varied_input_on_which_the_reference_is_all_noise_is_dropped():
    def careful(x):
        return (x.astype(float) - np.tanh(x.astype(float))).astype(x.dtype)

    passes(lambda x: x - np.tanh(x), careful, uniform(-9, 9, 20), vary=["scale"])
    outcome = passes(lambda x: np.sin(x * x), lambda x: np.sin(x.astype(float) ** 2), X * 4, vary=["scale"])
    assert outcome.varied["dropped"] == {"scale": 2}  # These are the two on which the square passes 1e7.


def test_a_truth_that_is_garbage_excuses_nothing_on_a_varied_input():
    def float32_only(x):
        return np.abs(x) if x.dtype == f32 else x * 1e3

    only_vary_finds(float32_only, lambda x: x, np.abs(X))


def test_an_atol_grows_only_for_the_outputs_that_grew():
    def capped(x):
        return np.minimum(x, 50)

    only_vary_finds(lambda x: (x * x, softmax(x)), lambda x: (x * x, softmax(capped(x))), X, atol=1e-5)
    only_vary_finds(lambda x: x, capped, X, atol=1e-3, post=softmax)


@pytest.mark.parametrize("container", ["list", "DataFrame", "dict"])
def test_an_atol_grows_in_every_container(container):
    wrap = {"list": np.ndarray.tolist, "DataFrame": pytest.importorskip("pandas").DataFrame, "dict": lambda x: {"y": x}}
    sides = wrap[container], lambda x: wrap[container](x * f32(1 + 2e-5))
    passes(lambda x: sides[0](x), sides[1], X, vary=["scale"], atol=1e-4, rtol=0)


def test_a_shorter_input_or_equal_rows_get_no_tighter_tolerance():
    x = f32([-20, *np.linspace(-3, 3, 19)])
    passes(lambda x: 1 / (1 + np.exp(-x)), lambda x: (1 + np.tanh(x / 2)) / 2, x, vary=["shapes"])
    row = f32([1e-4, *np.linspace(1, 3, 30)])
    passes(
        lambda ids: row + 0 * ids[:, None],
        lambda ids: row + f32(2e-5) + 0 * ids[:, None],
        np.ones(1, "i1"),
        vary=["shapes"],
    )


def test_new_values_are_judged_at_their_own_scale():
    def flushed(x):
        return np.where(np.prod(x) < 1e-20, f32(0), np.prod(x))

    assert "length" in only_vary_finds(np.prod, flushed, uniform(0.4, 0.8, 9), vary=["shapes"])


@pytest.mark.parametrize("padding", ["nan", "masked", "masked integers"])
def test_padding_does_not_count_towards_a_share(padding):
    values = np.arange(1, 1001) if padding == "masked integers" else uniform(1, 2, 1000)
    x = np.ma.masked_array(values, mask=np.arange(1000) > 9)
    x = x.filled(np.nan) if padding == "nan" else x
    one_wrong = np.where(np.arange(1000) == 0, 3, 2)
    assert "9 of 10 are within it" in fails(lambda x: x * 2, lambda x: x * one_wrong, x, min_close_share=0.99)
    passes(lambda x: x * 2, lambda x: x * one_wrong, x, min_close_share=0.9)
    with pytest.raises(PerfguardError, match="nothing to compare"):
        compare(lambda x: x[10:], lambda x: x[10:], x, min_close_share=0.9)


def test_rows_of_padding_do_not_count_towards_top1():
    x = np.r_[X, np.full((992, 10), np.nan, f32)]
    assert "top-1 agrees on 0 of 8 rows" in fails(lambda x: x, np.negative, x, min_top1=0.99)


@pytest.mark.full_install
class TestWithTorch:
    @pytest.fixture
    def torch(self):
        import torch

        torch.manual_seed(0)
        return torch

    def test_a_wrong_scale_within_the_noise_of_16_bits_shows_in_float64(self, torch):
        q, k, v = (torch.randn(3, 1, 2, 128, 64) * torch.tensor([3, 3, 1.0]).view(3, 1, 1, 1, 1)).bfloat16()
        fused = torch.nn.functional.scaled_dot_product_attention

        def attention(q, k, v):
            return (q @ k.mT / 8).softmax(-1) @ v

        assert passes(attention, fused, q, k, v).excused
        assert "when both run in float64" in fails(attention, lambda *qkv: fused(*qkv, scale=1 / 7.5), q, k, v)

    @pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
    def test_gradients_of_fused_attention_whose_noise_is_uneven(self, torch, dtype):
        qkv = (2 * torch.randn(3, 1, 4, 128, 64)).to(getattr(torch, dtype))
        fused = torch.nn.functional.scaled_dot_product_attention

        def attention(q, k, v):
            return (q @ k.mT / 8).softmax(-1) @ v

        def one_row_lost(q, k, v):
            return fused(torch.cat([q[:, :, :-1], q[:, :, -1:].detach()], 2), k, v)

        assert passes(attention, fused, *qkv, grad=True).excused
        assert "grad of q" in fails(attention, one_row_lost, *qkv, grad=True)

    def test_boxes_lend_no_noise_to_the_scores_beside_them(self, torch):
        features = torch.nn.Sequential(torch.nn.Embedding(50, 32), torch.nn.Linear(32, 5), torch.nn.Sigmoid())
        features.bfloat16()

        def detector(score):
            return lambda ids: features(ids) * torch.tensor([640, 640, 640, 640, score]).bfloat16()

        fails(detector(1), detector(0), torch.arange(40))

    @pytest.mark.filterwarnings("ignore:Sparse:UserWarning")
    @pytest.mark.parametrize("layout", ["sparse_coo", "sparse_csr"])
    def test_a_sparse_tensor_gets_other_lengths(self, torch, layout):
        x = torch.randn(4, 6).relu().to_sparse(layout=getattr(torch, layout))
        assert "length" in only_vary_finds(lambda x: x.to_dense(), lambda x: x.to_dense()[:4], x)

    def test_a_model_of_ids_has_a_truth_though_nothing_can_be_nudged(self, torch):
        table, weights = torch.randn(50, 256) + 3000, torch.randn(256, 256)

        def centred(ids, flip=False):
            rows = table[ids]
            return rows - (rows.flip(-1) if flip else rows).cumsum(-1)[:, -1:].float() / 256 + 0 * weights[0]

        def by_halves(ids):
            return table[ids] - table[ids].view(-1, 16, 16).mean(-1).mean(-1, keepdim=True)

        assert passes(centred, by_halves, torch.arange(50)).excused
        fails(centred, lambda ids: by_halves(ids) + 0.01, torch.arange(50))

    def test_top1_from_a_pattern_does_not_judge_gradients(self, torch):
        rules = {"*": {"min_top1": 0.9}}
        fails(lambda x: x * 2, lambda x: x * 3 - x.detach(), torch.from_numpy(X), grad=True, per_output=rules)

    def test_a_gradient_that_torch_does_not_store(self, torch):
        passes(torch.sgn, load("torch", torch.sgn), torch.randn(3), grad=True)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_residual_that_is_exactly_zero_in_float64_is_still_rounding(dtype):
    torch = pytest.importorskip("torch")
    a, b = torch.from_numpy(normal(2, 128, 128)).to(getattr(torch, dtype))
    assert passes(lambda a, b: a @ (b + a) - a @ b - a @ a, lambda a, b: a @ (b + a) - (a @ b + a @ a), a, b)
