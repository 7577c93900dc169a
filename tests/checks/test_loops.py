"""The loop of batch_vs_loop watches its later items all at once, and must miss nothing for it."""

import jax
import numpy as np
import pytest
import torch
from helpers import batch_vs_loop, load, normal

from pytest_perfguard.arrays.cases import Case
from pytest_perfguard.running.batching import Batch, axes_for

ROWS = np.vstack([np.arange(4.0), normal(5, 4, dtype=np.float64)])  # No test's function changes the first row.
FORMS = pytest.mark.parametrize(
    "form", [lambda f: f, lambda f: load("numpy", f), lambda f: load("torch", f)], ids=["plain", "numpy", "torch"]
)


def clamp(x):
    x[x < 0] = 0
    return x


@FORMS
@pytest.mark.parametrize("returns", [lambda x: x, lambda x: x.sum(-1)], ids=["it", "something else"])
def test_later_items_that_work_in_place_equal_a_batch_that_does(form, returns):
    outcome = batch_vs_loop(form(lambda x: returns(clamp(x))), ROWS)
    assert not outcome.failed, outcome.message


def test_a_change_by_later_items_alone_is_seen():
    outcome = batch_vs_loop(lambda x: np.maximum(x, 0).sum(-1), ROWS, loop=lambda x: clamp(x).sum())
    assert "it leaves x alone, which the loop changes" in outcome.message


def test_items_that_share_an_output_buffer():
    out = np.empty(4)
    assert not batch_vs_loop(np.sin, ROWS, loop=lambda x: np.sin(x, out=out)).failed


def test_each_item_starts_from_a_modules_own_buffers():
    class Counting(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("calls", torch.zeros(()))

        def forward(self, x):
            return x + self.calls.add_(1)

    assert not batch_vs_loop(Counting(), ROWS).failed


def test_jax_is_not_asked_for_its_live_arrays_for_each_item(monkeypatch):
    asked, live_arrays = [], jax.live_arrays
    monkeypatch.setattr(jax, "live_arrays", lambda: asked.append(1) or live_arrays())
    for fn in (load("jax", lambda x: x * 2), lambda x: np.asarray(jax.numpy.asarray(x) * 2)):
        assert not batch_vs_loop(fn, normal(200, 4)).failed
    assert len(asked) < 20


@pytest.mark.parametrize("keeps_axis", [True, False])
@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy], ids=["numpy", "torch"])
def test_all_items_at_once_equal_each_one_taken(convert, keeps_axis):
    rows = convert(ROWS)
    case = Case(({"x": rows, "scale": 2}, rows.T, list("abcdef"), rows), {"mask": rows > 0, "sizes": [1, 2]})
    batch = Batch(case, axes_for((0, 1, 0, None), case.args))
    taken = [batch.take(case, slice(row, row + 1) if keeps_axis else row) for row in range(len(ROWS))]
    assert repr(list(batch.items(case, keeps_axis))) == repr(taken)
