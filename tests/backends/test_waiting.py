"""Two sides wait for their devices equally often. The device and the clock are simulated."""

from types import SimpleNamespace

import numpy as np
import pytest
from helpers import compare

from pytest_perfguard import Backend
from pytest_perfguard.running import waiting
from pytest_perfguard.timing import blocks, stopwatch

LAUNCH, KERNEL, WAIT = 5e-6, 6e-6, 5e-6


class OnDevice:
    def __init__(self, values):
        self.values = values


class Simulated(Backend):
    """A launch returns at once, and the device works through its queue."""

    name, xp = "simulated", np

    def __init__(self, pretend):
        self.pretend, self.idle_from = pretend, 0.0

    def launch(self, x):
        self.pretend(LAUNCH)()
        self.idle_from = max(self.idle_from, stopwatch.time.perf_counter()) + KERNEL
        return x

    def in_place(self, x):
        x.values[0] += 1
        return self.launch(x)

    def synchronize(self):
        if (left := self.idle_from - stopwatch.time.perf_counter()) > 0:
            self.pretend(left + WAIT)()

    def asarray(self, x):
        return OnDevice(x)

    def to_numpy(self, x):
        self.synchronize()
        return x.values if isinstance(x, OnDevice) else x


@pytest.fixture
def device(pretend):
    return Simulated(pretend)


def test_two_sides_that_queue_their_work_are_waited_for_once_a_block(device):
    timing = compare(device.load(device.launch), device.load(device.launch), np.ones(4), measure=True).timing
    assert timing.seconds == pytest.approx((KERNEL, KERNEL), rel=0.03)


@pytest.mark.parametrize("waiting_side", [0, 1])
def test_if_one_side_waits_after_each_call_both_do(device, waiting_side):
    sides = [device.load(device.launch)] * 2
    sides[waiting_side] = device.load(lambda x: device.to_numpy(device.launch(x)))
    outcome = compare(*sides, np.ones(4), min_speedup=1.5)
    assert outcome.kind == "speed"
    assert outcome.timing.seconds == pytest.approx([LAUNCH + KERNEL + WAIT] * 2, rel=0.01)


def test_a_plain_callable_whose_result_tells_nothing_waits_after_each_call_and_so_does_the_other(device, monkeypatch):
    monkeypatch.setattr(waiting, "waits_for", lambda *_: [device.synchronize])
    timing = compare(
        lambda x: device.launch(OnDevice(x)), device.load(device.launch), np.ones(4), measure=True, check=False
    ).timing
    assert timing.seconds == pytest.approx([LAUNCH + KERNEL + WAIT] * 2, rel=0.01)


@pytest.mark.parametrize("size", [10, 2**15, 2**19, 2**22])
def test_work_in_place_pays_for_no_more_waiting(device, size):
    sides = device.load(device.launch), device.load(device.in_place)
    outcome = compare(*sides, np.ones(size, np.float32), max_slowdown=1.2, check=False)
    assert outcome.timing.ratio == pytest.approx(1, rel=0.03)


@pytest.fixture
def windows_clock(monkeypatch):
    """Whoever runs at a tick is charged for all of it."""
    tick, state = 0.015625, SimpleNamespace(now=0.0037, spinning=0)

    def ticks():
        state.now += 1e-7
        return state.now // tick * tick

    def sleep(seconds):
        state.now += seconds

    fake = SimpleNamespace(
        perf_counter=lambda: state.now,
        sleep=sleep,
        thread_time=ticks,
        process_time=lambda: ticks() * (1 + state.spinning),
    )
    for module in (blocks, stopwatch):
        monkeypatch.setattr(module, "time", fake)
    blocks.cpu_tick.cache_clear()
    yield state, sleep
    blocks.cpu_tick.cache_clear()


def test_a_spinning_thread_shows_on_a_coarse_clock(windows_clock):
    state, sleep = windows_clock
    for state.spinning in (1, 0):
        for _ in range(50):
            sleep(0.0013)
            assert blocks.SystemClock().rest() == (not state.spinning)


def test_one_thread_is_not_taken_for_more_on_a_coarse_clock(windows_clock):
    _, sleep = windows_clock
    rng = np.random.default_rng(0)

    def work():
        sleep(rng.uniform(2e-4, 4e-4))
        return 1

    for _ in range(40):
        sleep(rng.random())
        assert compare(work, work, max_slowdown=2, threads=1).warnings == []


def test_more_cores_still_show_on_a_coarse_clock(windows_clock):
    state, sleep = windows_clock
    state.spinning = 3
    series = [stopwatch.time_work(lambda: sleep(0.021), 1, ()) for _ in range(13)]
    assert 3 < blocks.cores_kept_busy(series) <= 4
