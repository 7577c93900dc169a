"""How pairs of processes vote."""

from types import SimpleNamespace

import pytest

from pytest_perfguard.checks.gate.rounds import Rounds
from pytest_perfguard.checks.gate.timing import Round


def vote(ratios, pinned=True, elapsed=0.1, max_regression=1.1):
    rounds, limit = Rounds(budget=10), 1 / max_regression
    for ratio in ratios:
        timing = SimpleNamespace(ratio=ratio, limit=limit, elapsed=elapsed)
        fault = "not measurable" if ratio is None else "speed" if ratio < limit else None
        paired = SimpleNamespace(timing=timing, is_measurable=ratio is not None)
        speedup = SimpleNamespace(paired=paired, fault=fault, is_decided=True)
        rounds.add(Round(speedup, pinned))
        if rounds.are_settled:
            return len(rounds), rounds.verdict.speedup.fault
    return None


@pytest.mark.parametrize(
    ("ratios", "expected"),
    [
        ([1.01], (1, None)),
        ([0.93, 1.0], (2, None)),
        ([1.5, 1.5], (2, None)),
        ([0.9, 0.9], (2, "speed")),
        ([0.9, 1.0, 1.0, 1.0], (4, None)),
        ([1.5, 0.9, 0.9, 0.9], (4, "speed")),
        ([0.93, 0.9, 0.9, 0.9], (4, "speed")),
        ([0.9, 1.0] * 4, (7, "speed")),
    ],
)
def test_one_pair_decides_only_if_it_shows_no_change(ratios, expected):
    assert vote(ratios) == expected


def test_under_a_limit_that_luck_can_span_one_pair_never_decides():
    assert vote([1.0, 1.0], max_regression=1.05) == (2, None)
    assert vote([1.0, 0.91, 0.91, 0.91], max_regression=1.05) == (4, "speed")


def test_on_different_cores_one_pair_never_decides():
    assert vote([1.0, 1.0], pinned=False) == (2, None)


def test_past_the_budget_a_majority_is_enough():
    assert vote([0.9, 1.0, 1.0, 1.0], elapsed=20) == (3, None)


def test_a_pair_that_was_not_measurable_has_no_vote():
    assert vote([None, None]) == (2, "not measurable")
    assert vote([None, 1.0]) == (2, None)
    assert vote([0.5, None, None, 0.5]) == (4, "speed")
    assert vote([0.5, None, None, None]) == (4, "not measurable")
