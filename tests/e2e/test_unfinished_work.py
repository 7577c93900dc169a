"""Work that is not done when a call returns is counted, and work that is done costs nothing more."""

import gc
import itertools
import math
import subprocess
import sys
import threading
import time
import weakref
from dataclasses import dataclass

import numpy as np
import pytest
from helpers import compare, normal, passes, soon, spin

from pytest_perfguard.running.lazy_arrays import defers_its_work
from pytest_perfguard.timing import blocks, leftovers, stopwatch
from pytest_perfguard.timing.blocks import Block
from pytest_perfguard.timing.leftovers import Leftovers
from pytest_perfguard.timing.workers import Reading, Worker, python_threads, read

X = normal(50_000, dtype=np.float64)
LOOSE = {"max_slowdown": 1000, "budget": 0.3}
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells what threads and children do")


class Lazy:
    def __init__(self, x, keeps):
        self._x, self._keeps, self._value = x, keeps, None

    def __array__(self, dtype=None, copy=None):
        if self._value is None or not self._keeps:
            self._value = np.sin(self._x)
        return self._value


@pytest.mark.parametrize("keeps", [False, True])
def test_a_lazy_array_pays_for_its_work(keeps):
    outcome = compare(np.sin, lambda x: Lazy(x, keeps), X, min_speedup=5)
    assert outcome.kind == "speed" and "returns a lazy array" in outcome.message


@pytest.mark.parametrize("keeps", [False, True])
def test_one_pause_does_not_hide_a_lazy_array(keeps):
    pauses = [0.2]

    def call():
        if pauses:
            time.sleep(pauses.pop())
        return Lazy(X, keeps)

    assert defers_its_work(lambda: call)


@pytest.mark.parametrize(("work", "is_lazy"), [(0, False), (500e-6, True)])
def test_dear_memory_does_not_hide_a_lazy_array(monkeypatch, work, is_lazy):
    """glibc can give new pages for every array. The clock charges what those cost on a virtual machine."""
    now = [0.0]

    def charged(fn, seconds):
        def call(*args):
            now[0] += seconds
            return fn(*args)

        return call

    class Output:
        def __array__(self, dtype=None, copy=None):
            now[0] += work
            return np.copy(X)

    with monkeypatch.context() as patch:
        patch.setattr(np, "copy", charged(np.copy, 380e-6))
        patch.setattr(np, "copyto", charged(np.copyto, 30e-6))
        patch.setattr(time, "perf_counter", lambda: now[0])
        assert defers_its_work(lambda: Output) == is_lazy


def test_an_eager_array_of_an_unknown_library_is_not_read():
    reads = []

    class Eager:
        def __init__(self, x):
            self.value = np.sin(x)

        def __array__(self, dtype=None, copy=None):
            reads.append(1)
            return self.value.copy()

    assert not passes(np.sin, Eager, X, **LOOSE).notes
    assert len(reads) <= 16  # one output, three trials of four reads, two outputs after timing, and the last round


@linux_only
@pytest.mark.full_install
def test_mlx():
    import mlx.core as mx

    x = normal(200_000)
    on_mlx = mx.array(x)
    outcome = compare(lambda: np.sin(x), lambda: mx.sin(on_mlx), min_speedup=20)
    assert outcome.kind == "speed" and "returns a lazy array" in outcome.message

    def finished():
        mx.eval(y := mx.sin(on_mlx))
        return y

    assert not passes(lambda: np.sin(x), finished, **LOOSE).notes


@pytest.mark.full_install
def test_images_and_arrow_arrays_pay_for_no_conversion():
    import pyarrow
    from PIL import Image

    pixels, words = np.zeros((1000, 1000, 3), np.uint8), np.array(["word"] * 50_000, object)
    for plain, eager in ((pixels, Image.fromarray(pixels)), (words, pyarrow.array(words))):
        assert not passes(plain.copy, lambda eager=eager: eager, min_speedup=5, post=np.asarray).notes


@dataclass
class Job:
    """What a simulated thread or child process is doing."""

    left: float = 0.0  # seconds of work
    cpu: float = 0.0
    needs_gil: bool = False
    ends_when_done: bool = False
    burst: float = 0.0  # It gives itself this much work at the start of each period.
    period: float = math.inf
    next_burst: float = math.inf


class Machine:
    """A fake clock, with threads and child processes that compute as it advances."""

    def __init__(self):
        self.now = self.own_cpu = self.threads_cpu = self.queued = 0.0
        self.sleeps = self.preemptions = 0
        self.jobs, self._ids = {}, itertools.count(1)

    def start(self, is_thread, **fields):
        job = self.jobs[Worker(next(self._ids), is_thread)] = Job(**fields)
        return job

    def _advance(self, seconds, gil_is_free):
        self.now += seconds
        for worker, job in list(self.jobs.items()):
            while job.next_burst <= self.now:
                job.left, job.next_burst = job.left + job.burst, job.next_burst + job.period
            done = min(job.left, seconds) if gil_is_free or not job.needs_gil else 0.0
            job.left, job.cpu = job.left - done, job.cpu + done
            self.threads_cpu += done if worker.is_thread else 0.0
            if job.ends_when_done and not job.left:
                del self.jobs[worker]

    def compute(self, seconds):
        self.own_cpu += seconds
        self._advance(seconds, gil_is_free=False)
        return 1

    def sleep(self, seconds):
        self.sleeps += 1
        self._advance(seconds, gil_is_free=True)
        return 1

    def lose_the_core(self, seconds):
        self.preemptions, self.queued = self.preemptions + 1, self.queued + seconds
        self._advance(seconds, gil_is_free=False)
        return 1

    def hand_over(self, job, seconds):
        job.left += seconds
        return self.compute(2e-5)

    def read(self, worker):
        job = self.jobs.get(worker)
        return job and Reading(job.left > 0, job.cpu)


@pytest.fixture
def machine(monkeypatch):
    """Stands in for all that the timing asks the system. The tests of real workers below hold it to the truth."""
    machine = Machine()
    for module, name, fake in [
        (time, "perf_counter", lambda: machine.now),
        (time, "thread_time", lambda: machine.own_cpu),
        (time, "process_time", lambda: machine.own_cpu + machine.threads_cpu),
        (time, "sleep", machine.sleep),
        (blocks, "cpu_tick", lambda: 0.0),
        (stopwatch, "cpu_tick", lambda: 0.0),
        (stopwatch, "_switches", lambda: (machine.sleeps, machine.preemptions)),
        (stopwatch, "_queued_seconds", lambda *_: machine.queued),
        (leftovers, "read", machine.read),
        (leftovers, "cpu_seconds", lambda worker: machine.jobs[worker].cpu if worker in machine.jobs else None),
        (leftovers, "python_threads", lambda: [each for each in machine.jobs if each.is_thread]),
        (leftovers, "descendants", lambda: [each for each in machine.jobs if not each.is_thread]),
    ]:
        monkeypatch.setattr(module, name, fake)
    monkeypatch.setenv("PERFGUARD_HAS_TURN", "1")  # Waiting for the real lock would advance the fake clock.
    return machine


def test_a_thread_that_goes_on_computing(machine):
    def candidate():
        return machine.hand_over(machine.start(is_thread=True, needs_gil=True, ends_when_done=True), 0.025)

    outcome = compare(lambda: machine.compute(0.025), candidate, min_speedup=2, budget=0.3)
    assert outcome.kind == "speed" and "leaves work to threads or processes" in outcome.message


@pytest.mark.parametrize("needs_gil", [True, False], ids=["holds the GIL", "releases it"])
def test_a_pool_that_is_not_waited_for(machine, needs_gil):
    pool = machine.start(is_thread=True, needs_gil=needs_gil)
    outcome = compare(lambda: machine.compute(0.003), lambda: machine.hand_over(pool, 0.003), min_speedup=4, budget=0.3)
    assert outcome.kind == "speed"


@pytest.mark.parametrize("is_thread", [True, False], ids=["a pool", "a child process"])
def test_work_that_is_waited_for(machine, is_thread):
    job = machine.start(is_thread)

    def candidate():
        machine.hand_over(job, 0.005)
        return machine.sleep(job.left)

    assert not passes(lambda: machine.compute(0.005), candidate, **LOOSE).notes


def test_a_thread_that_only_sleeps_is_not_waited_for(machine):
    def candidate():
        machine.start(is_thread=True)
        return machine.sleep(0.002)

    assert passes(lambda: machine.sleep(0.002), candidate, **LOOSE).timing.seconds[1] == pytest.approx(0.002)


@pytest.mark.parametrize("backlog", [0, 0.15], ids=["at rest", "still at work when the check begins"])
def test_a_child_process_that_goes_on_computing(machine, backlog):
    child = machine.start(is_thread=False, left=backlog)
    outcome = compare(lambda: machine.compute(0.025), lambda: machine.hand_over(child, 0.025), min_speedup=3, budget=1)
    assert outcome.kind == "speed" and "leaves work to threads or processes" in outcome.message, outcome.timing


def test_a_child_process_that_is_done_before_it_is_looked_at(machine, monkeypatch):
    child, looking = machine.start(is_thread=False), Leftovers._wait
    monkeypatch.setattr(Leftovers, "_wait", lambda self: machine.lose_the_core(0.02) and looking(self))
    outcome = compare(lambda: machine.compute(0.005), lambda: machine.hand_over(child, 0.005), **LOOSE)
    assert outcome.timing.seconds[1] == pytest.approx(0.005)
    assert "leaves work to threads or processes" in outcome.notes[0]


def test_a_child_process_that_takes_the_callers_core(machine):
    child = machine.start(is_thread=False)

    def candidate():  # The child runs the moment that it wakes, so the caller never sleeps.
        machine.hand_over(child, 0.005)
        return machine.lose_the_core(child.left)

    outcome = compare(lambda: machine.compute(0.005), candidate, **LOOSE)
    assert outcome.timing.seconds[1] == pytest.approx(0.005)
    assert outcome.timing.ratio == pytest.approx(1)
    assert "leaves work to threads or processes" in outcome.notes[0]


def test_a_child_that_was_busy_before_the_check_is_not_waited_for(machine):
    machine.start(is_thread=False, left=math.inf)
    assert not passes(lambda: machine.compute(0.003), lambda: machine.compute(0.003), **LOOSE).notes


@pytest.mark.parametrize("is_thread", [True, False], ids=["threads", "child processes"])
def test_bystanders_that_work_in_bursts_are_not_charged_to_a_side(machine, is_thread):
    for period in np.linspace(0.03, 0.06, 20):
        machine.start(is_thread, burst=0.006, period=period, next_burst=period - 0.029)
    outcome = compare(lambda: machine.compute(0.003), lambda: machine.compute(0.002), min_speedup=1.4)
    assert outcome.timing.verdict == "pass" and not outcome.notes
    np.testing.assert_allclose(np.max(outcome.timing.pairs, axis=0), (0.003, 0.002))


def test_a_child_with_a_little_work_of_its_own_is_no_bystander(machine):
    child = machine.start(is_thread=False, burst=0.002, period=0.1, next_burst=0.1)
    outcome = compare(lambda: machine.compute(0.025), lambda: machine.hand_over(child, 0.025), min_speedup=3)
    assert outcome.kind == "speed" and "leaves work to threads or processes" in outcome.message


@linux_only
def test_a_real_thread_is_seen_to_compute_to_rest_and_to_end():
    computed, may_end = threading.Event(), threading.Event()
    thread = threading.Thread(target=lambda: (spin(0.005), computed.set(), may_end.wait()), daemon=True)
    thread.start()
    worker = Worker(thread.native_id, is_thread=True)
    computed.wait()
    assert soon(lambda: not read(worker).is_runnable)
    assert worker in python_threads() and read(worker).cpu >= 0.005
    may_end.set()
    assert soon(lambda: read(worker) is None)


SERVER = """
import sys, time
print(flush=True)
for line in sys.stdin:
    end = time.thread_time() + float(line)
    while time.thread_time() < end:
        pass
"""


@linux_only
def test_the_work_of_a_real_child_process_is_waited_for_and_counted():
    """The child computes for a fixed CPU time, which a busy machine cannot shorten."""
    with subprocess.Popen([sys.executable, "-c", SERVER], stdin=-1, stdout=-1, text=True, bufsize=1) as child:
        child.stdout.readline()
        worker, left_behind = Worker(child.pid, is_thread=False), Leftovers()
        for _ in range(2):  # The first time may be chance, and does not count.
            assert soon(lambda: not read(worker).is_runnable)
            left_behind.before_calls()
            child.stdin.write("0.025\n")
            block = left_behind.after_calls(Block(calls=1, wall=1e-5))
    assert block.wall >= 0.025


class Cycle:
    def __init__(self):
        self.itself = self


@pytest.mark.parametrize("per_call", [1, 20_000])
def test_cyclic_garbage_does_not_pile_up(machine, per_call):
    alive, most = weakref.WeakSet(), [0]

    def littering():
        for _ in range(per_call):
            alive.add(Cycle())
            most[0] = max(most[0], len(alive))
        return machine.compute(1e-4 + 2e-6 * per_call)

    outcome = passes(littering, littering, measure=True, budget=0.3, on_inconclusive="warn")
    assert most[0] < 0.2 * per_call * len(outcome.timing.pairs) * sum(outcome.timing.calls)
    assert gc.isenabled()
