"""Every cause against every kind of fault. Which cause belongs to which fault is model-labelled."""

import itertools

import numpy as np
import pytest
from helpers import batch_vs_loop, compare, normal

from pytest_perfguard.backends.runners import Runner

CAUSES = {"layout": "made contiguous", "mates": "batch-mates", "unstable": "run twice", "TF32": "TF32"}
LAYOUTS = {
    "C": np.ascontiguousarray,
    "Fortran": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "reversed": lambda x: x[::-1].copy()[::-1],
}
X = normal(12, 5)


def causes_in(outcome):
    assert outcome.failed
    return {name for name, words in CAUSES.items() if words in outcome.message}


def same(x):
    return x


def needs_contiguous(x):
    return x if x.flags.c_contiguous else np.roll(x, 1, 0)


def wrong_on_calls(is_wrong):
    calls = itertools.count()
    return lambda x: 2 * x if is_wrong(next(calls)) else x


FAULTS = {
    "a formula": (lambda: np.cos, set()),
    "a position": (lambda: lambda x: (x.T * np.arange(2, len(x) + 2)).T, set()),
    "a formula beside a layout bug": (lambda: lambda x: 2 * x.ravel("K").reshape(x.shape), set()),
    "a batch statistic": (lambda: lambda x: x - x.mean(0), {"mates"}),
    "a formula beside a faint batch statistic": (lambda: lambda x: 3 * x + 1e-3 * x.mean(0), set()),
    "the first call": (lambda: wrong_on_calls(lambda call: not call), {"unstable"}),
    "every other call": (lambda: wrong_on_calls(lambda call: call % 2 == 0), {"unstable"}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_gets_its_own_cause_and_no_other(fault, layout):
    make, due = FAULTS[fault]
    for seed, (shape, dtype, scale) in enumerate([((12, 5), "f4", 1), ((7, 7), "f8", 1e3), ((9, 3, 2), "f4", 1e-3)]):
        x = LAYOUTS[layout](scale * normal(*shape, dtype=dtype, seed=seed))
        assert causes_in(compare(same, make(), x)) == due


@pytest.mark.parametrize("layout", ["Fortran", "strided", "reversed"])
def test_a_layout_bug_is_named_with_its_side(layout):
    x = LAYOUTS[layout](X)
    outcome = compare(same, needs_contiguous, x)
    assert (causes_in(outcome), outcome.smallest) == ({"layout"}, None)
    assert "contiguous: in the candidate, the result depends" in outcome.message
    assert "in the reference," in compare(lambda d: needs_contiguous(d["x"]), lambda d: d["x"], {"x": x}).message
    assert causes_in(compare(same, needs_contiguous, kwargs={"x": x})) == {"layout"}


def test_a_layout_bug_in_a_batched_call():
    assert causes_in(batch_vs_loop(lambda x: x.ravel("K").reshape(x.shape), np.asfortranarray(X))) == {"layout"}


@pytest.mark.full_install
def test_a_layout_bug_with_tensors():
    import torch

    def packed(x):
        return x.as_strided(x.shape, (x.shape[1], 1))

    for x in (torch.from_numpy(X).T, torch.from_numpy(X)[:, :3]):
        assert causes_in(compare(same, packed, x)) == {"layout"}
        assert causes_in(compare(same, torch.cos, x)) == set()


@pytest.mark.full_install
def test_training_mode_is_named_only_if_evaluation_mode_cures_it():
    import torch
    from torch import nn

    class Apply(nn.Module):
        def __init__(self, fn):
            super().__init__()
            self.fn = fn

        def forward(self, x):
            return self.fn(x)

    noisy, centred = Apply(lambda x: x + torch.rand_like(x)), Apply(lambda x: x - x.mean(0))
    for module, cause, is_cured in [
        (nn.Dropout(), "unstable", True),
        (nn.Sequential(nn.BatchNorm1d(5), nn.Tanh().eval()), "mates", True),
        (noisy, "unstable", False),
        (centred, "mates", False),
        (nn.Sequential(nn.BatchNorm1d(5), noisy), "unstable", False),
        (nn.Sequential(nn.Dropout(0), centred), "mates", False),
    ]:
        modes = [part.training for part in module.modules()]
        outcome = compare(same, module, X)
        assert (causes_in(outcome), "training mode" in outcome.message) == ({cause}, is_cured)
        assert [part.training for part in module.modules()] == modes


def test_tf32_is_suspected_only_of_what_it_could_do(monkeypatch):
    monkeypatch.setattr(Runner, "precision_hint", lambda _: "TF32 is on")

    def ten_bits(x):
        return (x.view(np.uint32) & np.uint32(0xFFFFE000)).view(np.float32)

    def masked(x):
        return np.where(x > 1, np.float32(-1e9), x)

    outcomes = [
        compare(same, ten_bits, X),
        compare(same, lambda x: x.astype(np.float16), X),
        compare(masked, lambda x: masked(x) + 1, X),
        compare(same, lambda x: np.nextafter(x, 2 * x), X, rtol=0, atol=0),
        compare(same, lambda x: x + x.mean(0) / 100, X),
        compare(same, lambda x: x if x.flags.c_contiguous else ten_bits(x), np.asfortranarray(X)),
    ]
    assert list(map(causes_in, outcomes)) == [{"TF32"}, set(), set(), set(), {"mates"}, {"layout"}]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("other_failure", [lambda x: x * np.nan, lambda x: x + 2, lambda x: x * 1.001])
def test_shrinking_does_not_stray_to_another_failure(seed, other_failure):
    def candidate(x):
        return other_failure(x) if len(x) < 3 else x + (len(x) >= 8)

    assert len(compare(same, candidate, normal(12, 5, seed=seed)).smallest[0]) == 8


def test_shrinking_a_reduction_does_not_end_in_a_nan():
    def variance(x):
        with np.errstate(all="ignore"):
            return ((x - x.mean(0)) ** 2).sum(0) / (len(x) - 1)

    assert len(compare(lambda x: x.var(0), variance, X).smallest[0]) == 2


def test_shrinking_keeps_a_nan_and_follows_a_list_of_results():
    x = X.copy()
    x[7, 2] = 100
    assert compare(same, lambda x: np.where(x > 50, np.nan, x), x).smallest[0] == [7]
    rows = [row[: 3 + number % 2] for number, row in enumerate(x)]
    assert compare(same, lambda rows: [row.clip(max=50) for row in rows], rows).smallest[0] == [7]
