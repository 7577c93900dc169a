"""Verdicts from calls that run at the same time, on a fake clock."""

import math
import random
from types import SimpleNamespace

import pytest
from scipy.special import stdtrit

from pytest_perfguard.timing.blocks import Block
from pytest_perfguard.timing.together import t_quantile, time_together


def touching(size):
    return {"forget_touched": lambda: None, "touched_bytes": lambda: size}


def timed(slowdown, noise=0.01, seed=0, change=lambda block: block, budget=10, touched=20e6):
    rng, now = random.Random(seed), [0.0]

    def side(seconds, change, touched):
        def end_block():
            cpu = seconds * math.exp(rng.gauss(0, noise))
            now[0] += cpu
            return change(Block(1, wall=2 * cpu, cpu=cpu, only_computed=True, preempted=True, queued=cpu))

        return SimpleNamespace(begin_block=lambda calls: None, end_block=end_block, **touching(touched))

    sides = side(0.4, lambda block: block, 20e6), side(0.4 * slowdown, change, touched)
    return time_together(sides, 0.4, 1 / 1.1, 0.001, budget, SimpleNamespace(now=lambda: now[0]), lambda *_: None)


@pytest.mark.parametrize(("slowdown", "verdict"), [(1.0, "pass"), (1.2, "fail")])
def test_a_clear_case_is_decided_within_the_budget(slowdown, verdict):
    timings = [timed(slowdown, seed=seed) for seed in range(200)]
    assert {timing.verdict for timing in timings} == {verdict}
    assert all(timing.ratio == pytest.approx(1 / slowdown, rel=0.04) for timing in timings)


def test_at_the_limit_a_verdict_is_as_rare_as_alpha_allows():
    timings = [timed(1.1, noise=0.03, seed=seed) for seed in range(1000)]
    assert sum(timing.verdict != "inconclusive" for timing in timings) <= 5
    assert all(timing.budget_needed > 10 for timing in timings if timing.verdict == "inconclusive")


@pytest.mark.parametrize(
    "changes",
    [{"only_computed": False, "wall": 0.9}, {"workers": 0.1}],
    ids=["a sleep", "threads"],
)
def test_cpu_time_cannot_tell(changes):
    assert timed(1, noise=0, change=lambda block: block._replace(**changes)) is None


@pytest.mark.parametrize(("touched", "can_tell"), [(22e6, True), (24e6, False), (16e6, False), (None, False)])
def test_sides_that_need_more_and_less_of_the_cache(touched, can_tell):
    assert (timed(1, touched=touched) is not None) == can_tell


def test_a_brief_wait_counts_and_does_not_end_it():
    timing = timed(1, noise=0, change=lambda block: block._replace(only_computed=False, wall=0.804))
    assert timing.ratio == pytest.approx(0.4 / 0.404)


@pytest.mark.parametrize(("seconds", "calls"), [(0.02, (3, 3)), (0.001, None)])
def test_calls_that_are_quicker_once_they_are_warm(seconds, calls):
    asked = []
    side = SimpleNamespace(
        begin_block=asked.append,
        **touching(1),
        end_block=lambda: Block(asked[-1], asked[-1] * seconds, asked[-1] * seconds, only_computed=True),
    )
    timing = time_together((side, side), 0.4, 1 / 1.1, 0.001, 10, SimpleNamespace(now=float), lambda *_: None)
    assert (timing and timing.calls) == calls


@pytest.mark.parametrize("freedom", [3, 4, 5, 10, 31, 200, 2000])
@pytest.mark.parametrize("tail", [0.25, 0.025, 5e-4, 1e-8, 1e-30])
def test_students_quantile_is_scipys(freedom, tail):
    assert t_quantile(tail, freedom) == pytest.approx(-stdtrit(freedom, tail), rel=1e-7)
