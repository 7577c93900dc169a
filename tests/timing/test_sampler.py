"""The stopping rule, on an injected clock with seeded noise."""

import math
import random

import pytest

from pytest_perfguard.timing.blocks import Block
from pytest_perfguard.timing.sampler import Sampler
from pytest_perfguard.timing.series import wins_needed


class Machine:
    """A clock that moves only when a side runs. ``noise`` gives each block's slowdown."""

    def __init__(self, seed=0, noise=lambda machine: 1.0):
        self.rng, self.noise = random.Random(seed), noise
        self.time = self.state = self.spinning_until = 0.0
        self.blocks = self.rests = 0
        self.spinner, self.ever_rests = None, True

    def now(self):
        return self.time

    def rest(self):
        self.rests += 1
        self.time = max(self.time, self.spinning_until) + 0.01
        return self.ever_rests


class Work:
    led_in = 0

    def __init__(self, machine, seconds, stall=0.0, period=50, spins=0.0, slow_calls=0):
        self.machine, self.seconds, self.stall, self.period, self.spins = machine, seconds, stall, period, spins
        self.slow_calls, self.calls = slow_calls, machine.rng.randrange(period) if stall else 0

    def time_block(self, calls, lead_in=0):
        self.led_in += lead_in
        before = self.make_calls(lead_in).unqueued_seconds if lead_in else 0.0
        return self.make_calls(calls)._replace(lead_in_calls=lead_in, lead_in_seconds=before)

    def make_calls(self, calls):
        machine = self.machine
        stalls = (self.calls + calls) // self.period - self.calls // self.period
        slow = max(0, min(calls, self.slow_calls - self.calls))
        wall = (calls * self.seconds + stalls * self.stall + slow * 0.05) * machine.noise(machine)
        is_disturbed = machine.spinner is not self and machine.time < machine.spinning_until
        wall *= 3 if is_disturbed else 1
        self.calls, machine.blocks, machine.time = self.calls + calls, machine.blocks + 1, machine.time + wall
        if self.spins:
            machine.spinner, machine.spinning_until = self, machine.time + self.spins
        return Block(calls, wall, wall, wall if self.spins or is_disturbed or not machine.ever_rests else 0)


def sample(machine, first, second, limit, alpha=0.001, budget=10, early=False):
    sides = tuple(Work(machine, side) if isinstance(side, float) else side for side in (first, second))
    return Sampler(sides, machine, random.Random(machine.rng.random())).run(limit, alpha, budget, early)


def white(machine):
    return machine.rng.lognormvariate(0, 0.1)


def drift(machine):
    return (1 + 8 * machine.time) * white(machine)


def bursts(machine):
    if machine.rng.random() < 0.05:
        machine.state = 1 - machine.state
    return (1 + 1.5 * machine.state) * white(machine)


def autocorrelated(machine):
    machine.state = 0.9 * machine.state + machine.rng.gauss(0, 0.1)
    return math.exp(machine.state)


def position_bias(machine):
    return (1.15 if machine.blocks % 2 else 1) * machine.rng.lognormvariate(0, 0.03)


def spikes(machine):
    return white(machine) * (10 if machine.rng.random() < 0.02 else 1)


NOISES = [white, drift, bursts, autocorrelated, position_bias, spikes]


@pytest.mark.parametrize("noise", NOISES)
def test_at_the_limit_each_wrong_verdict_stays_under_alpha_and_the_interval_covers(noise):
    timings = [sample(Machine(seed, noise), 1.1e-3, 1e-3, 1.1, alpha=0.05, budget=0.3) for seed in range(300)]
    for verdict in ("pass", "fail"):
        assert sum(timing.verdict == verdict for timing in timings) <= 0.05 * len(timings)
    assert sum(timing.interval[0] <= 1.1 <= timing.interval[1] for timing in timings) >= 0.9 * len(timings)


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize(("limit", "expected"), [(1.0, "pass"), (1.44, "fail")])
def test_away_from_the_limit_it_decides_rightly(noise, limit, expected):
    assert {sample(Machine(seed, noise), 2.4e-4, 2e-4, limit).verdict for seed in range(60)} == {expected}


@pytest.mark.parametrize("seconds", [1e-7, 1e-5, 1e-3, 0.1])
@pytest.mark.parametrize("ratio", [1.05, 3.0, 1000.0])
def test_every_scale_and_ratio(seconds, ratio):
    timing = sample(Machine(), seconds * ratio, seconds, ratio / 1.04, budget=1e4)
    assert (timing.verdict, timing.ratio) == ("pass", pytest.approx(ratio))
    assert timing.seconds == pytest.approx((seconds * ratio, seconds))


def test_thirteen_pairs_are_the_fewest_at_the_default_alpha():
    assert wins_needed(12, 0.001) > 12
    assert len(sample(Machine(), 0.1, 0.05, 1.5).pairs) == 13


def test_a_pass_needs_100_calls_or_a_quarter_second_of_each_side():
    for seconds in (2e-4, 1e-3, 4e-3):
        machine = Machine()
        sides = Work(machine, 2 * seconds), Work(machine, seconds)
        timing = sample(machine, *sides, 1.5)
        for calls, side in zip(timing.calls, sides, strict=True):
            assert calls * len(timing.pairs) + side.led_in >= min(100, 0.2499 / side.seconds)


def test_blocks_have_a_similar_duration():
    timing = sample(Machine(), 0.01, 1e-5, 2)
    assert timing.calls == (1, 1000)


@pytest.mark.parametrize("period", [2, 7, 10, 25, 50])
@pytest.mark.parametrize("seconds", [1e-6, 2e-4, 2e-3])
def test_periodic_stalls_count(period, seconds):
    for seed in range(10):
        machine = Machine(seed, white)
        three_times_slower = Work(machine, seconds, stall=2 * period * seconds, period=period)
        timing = sample(machine, seconds, three_times_slower, 1 / 1.2)
        assert timing.verdict != "pass"
        assert timing.ratio == pytest.approx(1 / 3, rel=0.35)


def test_a_stall_in_the_reference_is_no_false_alarm():
    for seed in range(20):
        machine = Machine(seed, white)
        assert sample(machine, Work(machine, 2e-4, stall=0.02), 2e-4, 2).verdict == "pass"


def test_slow_first_calls_do_not_count():
    machine = Machine()
    timing = sample(machine, 2e-5, Work(machine, 1e-5, slow_calls=2), 1.9)
    assert (timing.verdict, timing.ratio) == ("pass", pytest.approx(2))
    assert timing.elapsed < 1


def test_spinning_pools_are_waited_for():
    machine = Machine()
    timing = sample(machine, Work(machine, 1.2e-3, spins=0.009), Work(machine, 1e-3, spins=0.11), 1.15)
    assert (timing.verdict, timing.ratio) == ("pass", pytest.approx(1.2))


def test_single_threaded_sides_never_wait():
    machine = Machine()
    sample(machine, 2e-4, 1e-4, 1.5)
    assert machine.rests == 0


def test_a_pool_left_spinning_by_the_test_is_waited_for_once():
    machine = Machine()
    machine.spinner, machine.spinning_until = object(), 0.1
    assert sample(machine, 2e-4, 1e-4, 1.5).ratio == pytest.approx(2)
    assert machine.rests == 2


def test_a_thread_that_never_rests_is_given_up_on():
    machine = Machine()
    machine.ever_rests = False
    timing = sample(machine, 2e-4, 1e-4, 1.5)
    assert (timing.verdict, timing.threads_rested, machine.rests) == ("pass", False, 1)


def test_time_lost_to_a_neighbour_is_left_out_only_if_both_sides_only_computed():
    class Preempted:
        def __init__(self, computes, share):
            self.computes, self.share = computes, share

        def time_block(self, calls, lead_in=0):
            machine.time += calls * 0.01
            return Block(calls, calls * 0.01, calls * 0.01 * self.share, 0, self.computes, preempted=True)

    machine = Machine()
    assert sample(machine, Preempted(True, 1), Preempted(True, 0.5), None).ratio == pytest.approx(2)
    assert sample(machine, Preempted(False, 1), Preempted(True, 0.5), None).ratio == pytest.approx(1)


def test_slow_calls_get_three_pairs_and_a_budget_that_settles_it():
    timing = sample(Machine(), 12.0, 10.0, 1.1)
    assert (timing.verdict, len(timing.pairs), timing.clears_widely) == ("inconclusive", 3, False)
    assert timing.interval == (0, math.inf)
    assert sample(Machine(), 12.0, 10.0, 1.1, budget=timing.budget_needed).verdict == "pass"


def test_a_near_miss_goes_on_to_three_times_the_budget_and_a_wide_miss_does_not():
    assert 30 <= sample(Machine(), 1.0, 1.0, 1.5, alpha=1e-6).elapsed <= 32
    assert sample(Machine(), 1.0, 1.0, 2.5, alpha=1e-6).elapsed <= 12


def test_with_no_limit_it_stops_on_precision():
    timing = sample(Machine(0, white), 2e-4, 1e-4, None)
    assert timing.interval[1] / timing.interval[0] <= 1.1
    assert timing.elapsed < 2


@pytest.mark.parametrize("seconds", [3e-3, 6e-3, 1e-2])
@pytest.mark.parametrize("budget", [3, 10])
def test_a_stall_on_every_50th_slow_call_is_found_from_the_budget_that_is_left(seconds, budget):
    for seed in range(50):
        machine = Machine(seed, lambda machine: machine.rng.lognormvariate(0, 0.02))
        timing = sample(machine, seconds, Work(machine, seconds, stall=100 * seconds), 1 / 1.3, budget=budget)
        assert timing.verdict != "pass" and timing.ratio < 1 / 1.3


@pytest.mark.parametrize("budget", [0.55, 0.7, 1, 10])
def test_looking_for_stalls_makes_no_pass_inconclusive(budget):
    for seed in range(20):
        assert sample(Machine(seed, white), 0.01, 0.01, 1 / 2, budget=budget).verdict == "pass"


def test_one_hiccup_while_looking_for_stalls_is_no_finding():
    for block in range(55, 80):
        machine = Machine(noise=lambda machine, block=block: 100 if machine.blocks == block else 1)
        assert sample(machine, 0.01, 0.01, 1 / 1.3).verdict == "pass"


class Queued(Work):
    """Under load, the first side waits for a core, and the second one sleeps in its stalls."""

    def make_calls(self, calls):
        before, block = self.calls, super().make_calls(calls)
        queued = self.machine.rng.choice([0, 0, 0.004, 0.012])
        self.machine.time += queued
        slept = bool(self.stall) and self.calls // self.period > before // self.period
        return Block(calls, block.wall + queued, calls * self.seconds, 0, not slept, bool(queued), queued)


def test_waiting_for_a_core_does_not_hide_a_sleeping_stall():
    for seed in range(40):
        machine = Machine(seed)
        timing = sample(machine, Queued(machine, 2e-4), Queued(machine, 2e-4, stall=0.02), 1 / 2, budget=0.5)
        assert timing.verdict != "pass" and timing.ratio < 1 / 2


class Slowing(Work):
    def make_calls(self, calls):
        self.seconds += calls * 2e-6
        return super().make_calls(calls)


def test_a_side_that_gets_slower_is_told_from_a_machine_that_does():
    machine = Machine(0, lambda machine: machine.rng.lognormvariate(0, 0.02))
    assert sample(machine, 1e-3, Slowing(machine, 2e-4), 1.2).slowing.side == 1
    for seed in range(100):
        for noise in (white, drift, bursts, autocorrelated):
            assert sample(Machine(seed, noise), 1e-3, 2e-4, 1.2).slowing is None


@pytest.mark.parametrize(("limit", "verdict", "pairs"), [(2, "pass", 3), (25, "fail", 4)])
def test_slow_calls_far_from_the_limit_stop_early(limit, verdict, pairs):
    timing = sample(Machine(), 1.0, 0.1, limit, early=True)
    assert (timing.verdict, len(timing.pairs), timing.stopped_early) == (verdict, pairs, True)


@pytest.mark.parametrize(("first", "second", "limit"), [(1.0, 0.1, 6), (0.2, 0.02, 2)])
def test_no_early_stop_near_the_limit_or_for_quicker_calls(first, second, limit):
    assert not sample(Machine(), first, second, limit, early=True).stopped_early


class Halved(Work):
    """A neighbour takes every other turn on the core, which stretches computing but not a sleeping stall."""

    def make_calls(self, calls):
        block, cpu = super().make_calls(calls), calls * self.seconds
        self.machine.time += 2 * cpu
        return Block(calls, block.wall + 2 * cpu, cpu, 0, block.wall < 1.01 * cpu, True, 2 * cpu)


def test_a_neighbour_does_not_dilute_a_sleeping_stall():
    machine = Machine()
    timing = sample(machine, Halved(machine, 0.002), Halved(machine, 0.002, stall=0.2), 1 / 2)
    assert timing.ratio == pytest.approx(1 / 3, rel=0.1)


class ColdAtFirst(Work):
    """A call costs 30% more if the other side has run since this side's last one."""

    def make_calls(self, calls):
        block, is_cold = super().make_calls(calls), getattr(self.machine, "last", None) is not self
        self.machine.last = self
        return block._replace(wall=block.wall + is_cold * 0.3 * self.seconds)


@pytest.mark.parametrize("ratio", [1.0, 1.2, 2.0, 5.0])
@pytest.mark.parametrize("seconds", [1e-4, 4e-4, 6.5e-4, 7e-4, 2e-3])
def test_a_dearer_first_call_does_not_bias_the_ratio(seconds, ratio):
    for seed in range(10):
        machine = Machine(seed, lambda machine: machine.rng.lognormvariate(0, 0.005))
        timing = sample(machine, ColdAtFirst(machine, ratio * seconds), ColdAtFirst(machine, seconds), None)
        assert timing.ratio == pytest.approx(ratio, rel=0.01)
