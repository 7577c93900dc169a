"""Both sides start each judged call from the same global random state."""

import copy
import functools
import random

import numpy as np
import pytest
import torch
from helpers import batch_vs_loop, compare, normal, passes
from torch import nn

X = normal(16, 8)
DRAWS = {"python": random.random, "numpy": np.random.rand, "torch": lambda: torch.rand(()).item()}


def seed():
    random.seed(1), np.random.seed(1), torch.manual_seed(1)


def with_dropout(rate):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 32), nn.Dropout(rate), nn.Linear(32, 2))


@pytest.mark.parametrize("options", [{}, {"max_slowdown": 1000, "budget": 0.1}, {"vary": True}], ids=list)
@pytest.mark.parametrize("library", DRAWS)
def test_the_sides_draw_alike_and_the_state_moves_on_by_one_call(library, options):
    draw = DRAWS[library]
    seed()
    second = [draw(), draw()][1]
    seed()
    assert not passes(lambda x: x + draw(), lambda x: (x + draw(), draw())[0], X, **options).notes
    assert draw() == second


def test_a_spare_normal_value_is_part_of_the_state():
    seed()
    third = np.random.randn(3)[2]
    seed()
    np.random.randn()
    passes(np.random.randn, np.random.randn)
    assert np.random.randn() == third


def test_numpy_may_have_another_global_generator(request):
    request.addfinalizer(functools.partial(np.random.set_bit_generator, np.random.get_bit_generator()))
    np.random.set_bit_generator(np.random.PCG64(0))
    passes(np.random.rand, np.random.rand)


def test_the_state_moves_on_alike_after_a_failure():
    seed()
    second = np.random.rand(2)[1]
    seed()
    assert compare(lambda x: x + np.random.rand(), lambda x: x - np.random.rand(), X).failed
    assert np.random.rand() == second


@pytest.mark.parametrize("grad", [False, True])
def test_dropout_equals_its_copy_and_another_rate_is_located(grad):
    model = with_dropout(0.1)
    passes(model, copy.deepcopy(model), X, grad=grad)
    outcome = compare(model, with_dropout(0.2), X, grad=grad)
    assert (outcome.kind, outcome.layer) == ("mismatch", "1")
    assert "another result" not in outcome.message


def test_a_function_that_draws_before_it_works_in_place():
    def noisy(x):
        return torch.rand_like(x) * x * 2

    passes(
        noisy,
        lambda x: torch.rand_like(x) * x.mul_(2),
        torch.tensor(X),
        grad=True,
        per_output={"change of x": {"check": False}},
    )


def test_a_loop_draws_on_from_item_to_item():
    assert not batch_vs_loop(lambda x: x + np.random.rand(*x.shape), X).failed


def test_sides_that_draw_differently_are_told_so():
    message = compare(lambda x: x + np.random.rand(), lambda x: x + np.random.rand(2)[1], X).message
    assert "the sides draw different random numbers" in message
    assert "call .eval()" in compare(with_dropout(0.1), with_dropout(0.1).eval(), X).message


@pytest.mark.parametrize("length", [lambda rng: 50, lambda rng: rng.integers(10, 10_000)], ids=["fixed", "random"])
def test_a_generator_of_its_own_is_named(length):
    rng = np.random.default_rng(0)
    message = compare(lambda: np.ones(50), lambda: rng.random(length(rng))).message
    assert "the candidate gives another result when run twice" in message


def test_other_draws_in_float64_are_no_rounding():
    x = torch.tensor(X)
    outcome = compare(lambda x: x + 3e-4 * torch.randn_like(x), lambda x: x + 1.5e-4 * torch.randn_like(x), x)
    assert outcome.kind == "mismatch"
    assert not outcome.excused
