"""tune, mostly on a fake clock."""

import sys
import textwrap
from collections import Counter

import numpy as np
import pytest
from helpers import run

from pytest_perfguard import PerfguardError
from pytest_perfguard.checks.check import Assertion
from pytest_perfguard.options import Options
from pytest_perfguard.running.space import Space


def tune(build, space, chosen=None, **options):
    return run(Assertion("tune", {"build": build, "space": space, "chosen": chosen}, (), Options(**options)))


SPACE = {"cost": [8, 1.05, 1, 1.5]}


@pytest.mark.parametrize(("cost", "verdict"), [(1, "pass"), (1.05, "pass"), (1.5, "fail")])
def test_the_chosen_setting_against_the_best(pretend, cost, verdict):
    outcome = tune(lambda cost: pretend(cost / 1000), SPACE, {"cost": cost}, max_regret=1.1)
    assert (outcome.verdict, outcome.result().best) == (verdict, {"cost": 1})
    assert [row[1] for row in outcome.ranking] == ["cost=1", "cost=1.05", "cost=1.5", "cost=8"]
    assert ("cost=1 is 1.50x as fast as the chosen cost=1.5, max_regret=1.1 allowed" in outcome.message) == (
        cost == 1.5
    )


def test_clear_losers_get_few_calls_and_close_rivals_many(pretend):
    calls = Counter()
    tune(lambda cost: lambda: calls.update([cost]) or pretend(cost / 1000)(), {"cost": [1, 8, 1.05]})
    assert calls[8] <= 3
    assert calls[1.05] >= 20


def test_a_setting_that_raises_or_differs_is_listed_and_cannot_win(pretend):
    def build(kind):
        return {"right": pretend(1), "wrong": lambda: 2, "raises": lambda: 1 / 0, "no callable": 3}[kind]

    space = {"kind": ["raises", "right", "wrong", "missing", "no callable"]}
    outcome = tune(build, space)
    assert outcome.best == {"kind": "right"}
    for text in ("its outputs differ", "raised ZeroDivisionError", "raised KeyError", "not callable"):
        assert text in outcome.message
    for kind, error in (("raises", ZeroDivisionError), ("missing", KeyError)):
        assert isinstance(tune(build, space, {"kind": kind}, max_regret=2).error, error)
    with pytest.raises(PerfguardError, match="no setting could run"):
        tune(build, {"kind": ["raises"]})


def test_a_build_that_sets_threads_for_the_whole_process_is_refused():
    import torch

    before = torch.get_num_threads()
    with pytest.raises(PerfguardError, match="changed a setting of the whole process"):
        tune(lambda threads: torch.set_num_threads(threads) or int, {"threads": [before, before + 1]})
    assert torch.get_num_threads() == before


def test_arrays_as_settings():
    one, other = np.ones(2), np.zeros(2)
    assert tune(lambda weights: weights.sum, {"weights": [one, other]}, {"weights": other}).best["weights"] is other


def test_luck_in_the_search_cannot_fail_a_test(pretend):
    builds = Counter()

    def build(name):
        builds.update([name])
        return pretend(0.001 if (name, builds[name]) == ("lucky", 1) else 0.002)

    assert tune(build, {"name": ["shipped", "lucky"]}, {"name": "shipped"}, max_regret=1.1).verdict == "pass"


def test_a_large_space_is_searched_within_the_budget(pretend, monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", "a-secret-that-the-rows-are-searched-for")

    def build(a, b, kind):
        return pretend((1 + ((a - 20) ** 2 + (b - 7) ** 2) / 200 + (kind == "y")) / 1000)

    outcome = tune(build, {"a": range(30), "b": range(30), "kind": ["x", "y"]}, budget=1.5)
    best = outcome.best
    assert (best["kind"], abs(best["a"] - 20) <= 3, abs(best["b"] - 7) <= 3) == ("x", True, True)
    assert len(outcome.ranking) < 400
    assert outcome.found == f"tried {len(outcome.ranking)} of 1,800 settings, best {outcome.ranking[0].time}"


def test_a_large_space_that_fits_the_budget_is_tried_in_full_and_needs_optuna(pretend, monkeypatch):
    space = {"cost": range(40, 0, -1)}
    assert tune(lambda cost: pretend(cost / 1e4), space, budget=1e6).found == "tried 40 of 40 settings, best 100 us"
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(PerfguardError, match="pip install optuna"):
        tune(lambda cost: abs, space)


@pytest.mark.parametrize(
    ("space", "chosen", "message"),
    [
        ({}, None, "one or more names"),
        ({"cost": []}, None, "one or more values"),
        ({"cost": 3}, None, "one or more values"),
        (SPACE, {"cost": 2}, "cost=2, which is not in"),
        (SPACE, {"cots": 1}, "Did you mean 'cost'"),
        (SPACE, {}, "no value for 'cost'"),
        (SPACE, None, "max_regret needs chosen"),
    ],
)
def test_bad_input(space, chosen, message):
    with pytest.raises(PerfguardError, match=message):
        tune(abs, space, chosen, max_regret=2)


def test_functions_in_a_space_go_by_their_names_unless_those_are_alike():
    space = Space({"way": [sum, textwrap.dedent, lambda: 1, lambda: 2]})
    texts = [space.text((at,)) for at in range(4)]
    assert texts[:2] == ["way=sum", "way=dedent"]
    assert "<function" in texts[2]


def test_a_hiccup_of_the_best_setting_does_not_let_a_slower_one_pass(pretend):
    slow_calls = [0]

    def best():
        slow_calls[0] -= 1
        return pretend(0.01 if slow_calls[0] >= 0 else 0.001)()

    def build(cost):
        if cost == 2:
            slow_calls[0] = 2  # enough to lose one race
        return best if cost == 1 else pretend(cost / 1000)

    outcome = tune(build, {"cost": [1, 2, 1.5, 3]}, {"cost": 1.5}, max_regret=1.2)
    assert (outcome.verdict, outcome.best) == ("fail", {"cost": 1})
    assert [row[1] for row in outcome.ranking] == ["cost=1", "cost=1.5", "cost=2", "cost=3"]
