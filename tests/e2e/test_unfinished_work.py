"""Work that is not done when a call returns is counted, and work that is done costs nothing more."""

import functools
import gc
import os
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import compare, normal, passes, spin

from pytest_perfguard.running.lazy_arrays import defers_its_work
from pytest_perfguard.timing.affinity import choose_core, pinned, usable_cores
from pytest_perfguard.timing.leftovers import Leftovers
from pytest_perfguard.timing.workers import Worker, read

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


def work():
    return spin(0.003)


@linux_only
def test_a_thread_that_goes_on_computing():
    def long_work():  # starting a thread can itself take one turn of the GIL, which is 5 ms
        return spin(0.025)

    outcome = compare(long_work, lambda: threading.Thread(target=long_work).start() or 1, min_speedup=2, budget=0.3)
    assert outcome.kind == "speed" and "leaves work to threads or processes" in outcome.message


@linux_only
@pytest.mark.parametrize("task", [work, lambda: np.sin(X)], ids=["holds the GIL", "releases it"])
def test_a_pool_that_is_not_waited_for(task):
    with ThreadPoolExecutor(1) as pool:
        assert (
            compare(lambda: (task(), 1)[1], lambda: pool.submit(task) and 1, min_speedup=4, budget=0.3).kind == "speed"
        )


def test_a_pool_that_is_waited_for():
    with ThreadPoolExecutor(1) as pool:
        assert not passes(work, lambda: pool.submit(work).result(), **LOOSE).notes


def test_a_thread_that_only_sleeps_is_not_waited_for():
    done = threading.Event()
    try:
        candidate = lambda: threading.Thread(target=done.wait).start() or time.sleep(0.002) or 1  # noqa: E731
        assert passes(lambda: time.sleep(0.002) or 1, candidate, **LOOSE).timing.seconds[1] < 0.05
    finally:
        done.set()


SERVER = """
import sys, time
for line in sys.stdin:
    kind, seconds = line.split()
    end = time.thread_time() + float(seconds)
    while time.thread_time() < end:
        pass
    if kind == "answer":
        print(1, flush=True)
"""


@pytest.fixture
def ask_child():
    with subprocess.Popen([sys.executable, "-c", SERVER], stdin=-1, stdout=-1, text=True, bufsize=1) as child:

        def ask(waits, seconds=0.005):
            child.stdin.write(f"{'answer' if waits else 'later'} {seconds}\n")
            return int(child.stdout.readline()) if waits else 1

        ask(True)
        ask.pid = child.pid
        yield ask
        child.kill()


@linux_only
@pytest.mark.parametrize("backlog", [0, 6], ids=["at rest", "still at work when the check begins"])
def test_a_child_process_that_goes_on_computing(ask_child, backlog):
    # Longer than a turn on the core, so that it is still going when the call returns, whoever runs first.
    hand_over = functools.partial(ask_child, waits=False, seconds=0.025)
    for _ in range(backlog):
        hand_over()
    outcome = compare(lambda: spin(0.025), hand_over, min_speedup=3, budget=1, diagnosis_budget=0)
    assert outcome.kind == "speed" and "leaves work to threads or processes" in outcome.message, outcome.timing


@linux_only
def test_a_child_process_that_is_done_before_it_is_looked_at(ask_child, monkeypatch):
    looking = Leftovers._wait
    monkeypatch.setattr(Leftovers, "_wait", lambda self: time.sleep(0.02) or looking(self))  # as on a busy machine
    outcome = compare(lambda: spin(0.005), lambda: ask_child(waits=False), max_slowdown=1000, budget=0.3)
    assert outcome.timing.seconds[1] >= 0.005 and "leaves work to threads or processes" in outcome.notes[0]


@linux_only
def test_a_child_process_that_takes_the_callers_core(ask_child):
    core, child = choose_core(usable_cores()), Worker(ask_child.pid, is_thread=False)

    def candidate():
        ask_child(waits=False)
        while read(child).is_runnable:  # as when it runs the moment that it wakes: the caller never sleeps
            os.sched_yield()
        return 1

    os.sched_setaffinity(child.id, {core})
    with pinned(core):
        outcome = compare(lambda: spin(0.005), candidate, max_slowdown=1000, budget=0.3)
    assert outcome.timing.seconds[1] >= 0.005
    assert outcome.timing.ratio < 1.5


def test_a_child_process_that_has_finished_at_return(ask_child):
    assert not passes(lambda: spin(0.005), lambda: ask_child(waits=True), **LOOSE).notes


def test_a_child_that_was_busy_before_the_check_is_not_waited_for():
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as child:
        try:
            assert not passes(work, work, **LOOSE).notes
        finally:
            child.kill()


class Cycle:
    def __init__(self):
        self.itself = self


@pytest.mark.parametrize("per_call", [1, 20_000])
def test_cyclic_garbage_does_not_pile_up(per_call):
    alive, most = weakref.WeakSet(), [0]

    def littering():
        for _ in range(per_call):
            alive.add(Cycle())
            most[0] = max(most[0], len(alive))
        return spin(1e-4)

    outcome = passes(littering, littering, measure=True, budget=0.3, on_inconclusive="warn")
    assert most[0] < 0.2 * per_call * len(outcome.timing.pairs) * sum(outcome.timing.calls)
    assert gc.isenabled()
