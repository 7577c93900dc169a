"""The few tests on the real clock. Their margins are wide."""

import asyncio
import cProfile
import gc
import itertools
import sys
import time

import numpy as np
import pytest
import threadpoolctl
from helpers import compare, spin

from pytest_perfguard import PerfguardError
from pytest_perfguard.timing.quiet import undisturbed


def slow():
    return spin(2e-3)


def fast():
    return spin(1e-4)


def test_a_speedup_passes_and_its_absence_fails():
    assert compare(slow, fast, min_speedup=2).verdict == "pass"
    outcome = compare(fast, slow, max_slowdown=2)
    assert outcome.verdict == "fail"
    assert "slower than the reference, max_slowdown=2 required" in outcome.message
    assert "99.8% interval" in outcome.message


def test_the_stricter_of_two_limits_counts():
    assert compare(slow, fast, min_speedup=1000, max_slowdown=2).failed


def test_nothing_is_timed_without_a_limit():
    calls = []
    assert compare(lambda: calls.append(1) or 1, lambda: 1).timing is None
    assert len(calls) == 1
    assert compare(slow, fast, measure=True, budget=0.1).timing.ratio > 2


@pytest.mark.parametrize("stall", [spin, time.sleep])
def test_a_stall_on_every_50th_call_fails(stall):
    calls = itertools.count()
    outcome = compare(fast, lambda: (next(calls) % 50 == 49 and stall(0.05), fast())[1], max_slowdown=2, budget=0.7)
    assert outcome.failed


@pytest.mark.parametrize("first_change", [0, 5])
def test_a_callable_that_changes_its_input_gets_a_fresh_one_for_each_call(first_change):
    seen = []

    def bump(x):
        seen.append(x[0])
        if len(seen) > first_change:
            x += 1
        return 1

    x = np.ones(4)
    compare(lambda x: 1, bump, x, measure=True, budget=0.05)
    assert set(seen[-20:]) == set(x) == {1}


def test_advancing_a_generator_is_no_change():
    seen = set()

    def draw(rng):
        seen.add(rng)
        return rng.random()

    assert not compare(draw, draw, np.random.default_rng(0), measure=True, budget=0.05).failed
    assert len(seen) == 6  # each side's first output, each side's timing, and the candidate's two calls after it


async def sleeps():
    await asyncio.sleep(0.005)
    return 1


def test_async_callables_are_awaited_also_inside_a_running_loop():
    async def inside():
        return compare(fast, sleeps, max_slowdown=2, budget=0.3)

    assert compare(fast, sleeps, max_slowdown=2, budget=0.3).kind == "speed"
    assert asyncio.run(inside()).kind == "speed"


@pytest.mark.parametrize("lazy", [lambda: (each for each in [1]), lambda: map(abs, [1]), lambda: {"a": iter([1])}])
@pytest.mark.parametrize("check", [True, False])
def test_a_lazy_result_is_an_error(lazy, check):
    with pytest.raises(PerfguardError, match="lazy"):
        compare(lambda: [1], lazy, min_speedup=2, check=check)


def test_threads_are_limited_and_restored():
    def counts():
        return [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]

    before = counts()
    assert not compare(counts, lambda: [1] * len(before), threads=1).failed
    assert counts() == before


def test_tracers_pause_and_older_objects_hide_and_both_come_back_after_ctrl_c():
    seen, before, older = [], sys.gettrace(), []

    def is_visible():
        return any(each is older for each in gc.get_objects())

    def tracer(*_):
        return None

    def interrupted():
        seen.append((sys.gettrace(), is_visible()))
        if len(seen) > 3:
            raise KeyboardInterrupt
        return 1

    sys.settrace(tracer)
    try:
        with pytest.raises(KeyboardInterrupt):
            compare(fast, interrupted, min_speedup=2)
        after = sys.gettrace(), is_visible()
    finally:
        sys.settrace(before)
    assert seen[0] == after == (tracer, True)
    assert seen[-1] == (None, False)


def test_the_collector_runs_inside_the_clock_for_the_side_that_allocates(pretend):
    call, collect = pretend(1e-3), pretend(1e-3)

    def on_collection(phase, info):
        collect()

    def allocating():
        return min(len([[at] for at in range(5_000)]), call())

    gc.callbacks.append(on_collection)
    try:
        outcome = compare(call, allocating, max_slowdown=2, diagnosis_budget=0)
    finally:
        gc.callbacks.remove(on_collection)
    assert outcome.failed
    assert outcome.result().seconds[0] == pytest.approx(1e-3)


def test_the_result_has_the_time_of_each_side(pretend):
    assert compare(pretend(3e-3), pretend(1e-3), measure=True).result().seconds == pytest.approx((3e-3, 1e-3))
    assert compare(slow, fast).result().seconds is None


def test_a_profiler_pauses_and_comes_back():
    with cProfile.Profile() as profile:
        undisturbed(slow)
        fast()
    names = {getattr(entry.code, "co_name", "") for entry in profile.getstats()}
    assert "fast" in names
    assert "slow" not in names


@pytest.mark.parametrize(
    ("policy", "limit", "fails", "warns"),
    [
        ("estimate", 9, False, True),
        ("estimate", 11, True, True),
        ("estimate", 5, False, False),
        ("fail", 9, True, True),
        ("warn", 11, False, True),
    ],
)
def test_policies_for_an_inconclusive_check(policy, limit, fails, warns, pretend):
    outcome = compare(pretend(100), pretend(10), min_speedup=limit, budget=0.001, on_inconclusive=policy)
    assert (outcome.verdict, outcome.failed) == ("inconclusive", fails)
    assert "should settle it" in outcome.message
    assert any("inconclusive" in warning for warning in outcome.warnings) == warns


def test_a_side_that_escapes_the_thread_limit_is_named(pretend):
    outcome = compare(pretend(1), pretend(1, cores=2), measure=True, threads=1)
    assert ["the candidate kept 2.0 cores busy despite threads=1" in each for each in outcome.warnings] == [True]


@pytest.mark.parametrize("options", [{}, {"alpha": 0.01}, {"on_inconclusive": "warn"}])
def test_only_the_default_statistics_stop_early(pretend, options):
    outcome = compare(pretend(1.0), pretend(0.1), min_speedup=2, **options)
    assert outcome.timing.stopped_early == ("alpha does not cover this" in outcome.message) == (not options)


def test_a_side_that_gets_slower_with_every_call_is_a_note(pretend):
    calls = itertools.count(20)
    outcome = compare(pretend(0.001), lambda: pretend(1e-5 * next(calls))(), max_slowdown=100)
    assert not outcome.failed and not outcome.warnings
    assert "the candidate gets slower with every call" in outcome.notes[0]
