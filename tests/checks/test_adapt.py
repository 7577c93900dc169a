"""A side with conversions of its own."""

import copy

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pytest
import torch
from helpers import batch_vs_loop, command, compare, load, matmul_model, normal, passes
from torch import nn

from pytest_perfguard import PerfguardError, PerfguardFailure, adapt, case
from pytest_perfguard import compare as raising_compare
from pytest_perfguard.findings import Note

X = normal(5, 3)


def test_before_gives_one_argument_a_tuple_or_keywords():
    for before in (lambda x: (x, 0), lambda x: case(x, axis=0)):
        passes(lambda x: x.sum(0), adapt(np.sum, before), X)
    passes(lambda x: x.sum(), adapt(sum, before=lambda x: list(x.flat)), X)
    passes(np.sum, adapt(np.sum, lambda x, axis: (x.T, 1 - axis)), X, kwargs={"axis": 0})


def test_conversions_are_not_timed(pretend):
    slow, quick = pretend(1.0), pretend(0.001)
    side = adapt(lambda _: quick(), before=lambda: slow(), after=lambda y: y * slow())
    assert compare(pretend(0.002), side, min_speedup=1.5).result().speedup == pytest.approx(2)


def test_they_do_not_count_as_memory():
    side = adapt(np.negative, before=lambda x: np.tile(x, 50)[: len(x)], after=lambda y: np.tile(y, 50)[: len(y)])
    passes(np.negative, side, normal(100_000), max_memory_ratio=1.1)


def test_the_summary_says_so():
    found = compare(np.abs, adapt(np.abs, np.transpose, np.transpose), X).conclusion.findings
    assert Note("the candidate is adapted: its before= and after= ran outside the clock") in found


def test_after_cannot_do_the_work():
    lazy = adapt(lambda table: table.lazy().sum(), after=lambda table: table.collect())
    with pytest.raises(PerfguardError, match="lazy"):
        compare(lambda table: table.sum(), lazy, pl.DataFrame({"a": [1]}))


def test_a_side_that_is_given_float32_may_return_it():
    x = X.astype(np.float64) / 3
    passes(np.exp, adapt(np.exp, before=np.float32), x)
    assert compare(np.exp, adapt(np.exp, after=np.float32), x).kind == "mismatch"


def test_changes_to_what_before_made_are_its_own():
    def in_place(x):
        x *= 2
        return x

    passes(lambda x: 2 * x, adapt(in_place, np.transpose, np.transpose), X)
    passes(lambda x: (in_place(x), 1)[1], adapt(lambda x: 1, before=np.copy), X)


def test_timed_calls_get_fresh_inputs_if_they_change_what_before_made():
    seen = set()

    def in_place(x):
        seen.add(float(x[0]))
        x += 1
        return 1

    passes(lambda x: 1, adapt(in_place, before=np.copy), np.zeros(1), measure=True, budget=0.05)
    assert seen == {0}


def test_an_argument_that_before_passes_on_is_still_watched():
    def fills(value):
        return adapt(lambda out, x: out.fill(value), before=lambda x, out: (out, x.T))

    passes(lambda x, out: out.fill(1), fills(1), X, np.zeros(3))
    with pytest.raises(PerfguardFailure, match="change of out"):
        raising_compare(lambda x, out: out.fill(1), fills(2), X, np.zeros(3))


def test_a_before_that_writes_reaches_neither_the_user_nor_the_other_side():
    x, seen = np.ones(3_000_000), set()

    def halved(x):
        x /= 2
        return x

    passes(
        lambda x: seen.add(x[0]) or x[:2] / 2, adapt(lambda x: x[:2], halved), x, max_slowdown=1e3, max_memory_ratio=99
    )
    assert x[0] == 1 and 0.5 not in seen


WEIGHTS = normal(3, 2)


@pytest.mark.parametrize("backend", ["onnxruntime", "numpy", "torch", "a session", "inside load", "twice"])
def test_it_takes_any_side(backend):
    model, before, after = matmul_model(WEIGHTS), np.transpose, lambda y: y.T.copy()
    side = {
        "torch": lambda: adapt(load("torch", lambda x: x @ torch.from_numpy(WEIGHTS)), before, after),
        "a session": lambda: adapt(onnxruntime.InferenceSession(model.SerializeToString()), before, after),
        "inside load": lambda: load("onnxruntime", onnxruntime=adapt(lambda x: x @ WEIGHTS, before, after)),
        "twice": lambda: adapt(adapt(adapt(load("onnxruntime", model), before, after), np.negative), after=np.negative),
    }.get(backend, lambda: adapt(load(backend, model), before, after))()
    passes(lambda x: WEIGHTS.T @ x, side, X.T, vary=["shapes", "values"])
    assert compare(lambda x: 2 * WEIGHTS.T @ x, side, X.T).kind == "mismatch"


def test_it_can_be_called_and_looped_over():
    side = adapt(load("onnxruntime", matmul_model(WEIGHTS)), before=np.float32, after=np.float64)
    np.testing.assert_allclose(side(X.astype(np.float64)), X @ WEIGHTS, rtol=1e-5)
    assert batch_vs_loop(adapt(lambda t: t * 2, pl.from_pandas), pd.DataFrame({"a": [1.0, 2.0]})).kind == "pass"


def test_the_reference_has_a_truth_through_it():
    reference = adapt(lambda x: x.cumsum(1), np.transpose, np.transpose)
    assert compare(reference, lambda x: x.cumsum(0), normal(999, 3), max_error_ratio=2).result().error_ratio == 1


def test_gradients_go_through_after_and_not_through_before():
    x = torch.from_numpy(X)
    passes(torch.sin, adapt(lambda x: x.sin().T, after=lambda y: y.T), x, grad=True)
    assert compare(torch.sin, adapt(lambda x: x.sin().T.detach() + 0 * x.T, after=lambda y: y.T), x, grad=True).failed
    with pytest.raises(PerfguardError, match="grad=True cannot follow"):
        compare(torch.sin, adapt(torch.sin, before=torch.clone), x, grad=True)


def test_the_layer_search_sees_through_it():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 4, 1), nn.Tanh(), nn.Conv2d(4, 4, 1), nn.Tanh()).eval()
    wrong = copy.deepcopy(model)
    wrong[2].weight.data *= 1.1
    channels_last = adapt(model, lambda x: x.transpose(0, 3, 1, 2), lambda y: y.permute(0, 2, 3, 1))
    shipped = adapt(load("onnxruntime", wrong), lambda x: x.transpose(0, 3, 1, 2), lambda y: y.transpose(0, 2, 3, 1))
    assert compare(channels_last, shipped, normal(2, 5, 6, 3), diagnosis_budget=60).result().layer == "2"


def test_an_error_names_the_conversion():
    with pytest.raises(ZeroDivisionError) as raised:
        raising_compare(np.abs, adapt(np.abs, before=lambda x: 1 / 0), X)
    assert "perfguard: adapt()'s before= raised this" in raised.value.__notes__
    with pytest.raises(PerfguardError, match="before=3, but needs a function"):
        adapt(np.abs, 3)
    with pytest.raises(PerfguardError, match="For an ONNX model"):
        adapt("model.onnx", np.abs)


def test_a_bundle_replays_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rewrite = adapt(lambda table: table.with_columns(pl.col("a") + 1), pl.from_pandas, lambda table: table.sort("a"))
    with pytest.raises(PerfguardFailure) as raised:
        raising_compare(lambda table: table, rewrite, pd.DataFrame({"a": [1, 2]}))
    replay = command("-m", "pytest_perfguard", "replay", "--trust", raised.value.result.bundle)
    assert replay.returncode == 1 and "The failure reproduces" in replay.stdout
