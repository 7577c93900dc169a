"""Threads that really wait for a core, and how far threads= reaches."""

import contextlib
import hashlib
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from helpers import command, compare, load, matmul_model, normal

from pytest_perfguard.timing import starving

SQUARE = normal(300, 300)


@pytest.fixture
def one_core(monkeypatch):
    """As under taskset, for two threads of torch."""
    if sys.platform != "linux":
        pytest.skip("only Linux tells how long a thread has waited")
    threads, cores = torch.get_num_threads(), os.sched_getaffinity(0)

    def pin(allowed):
        for thread in os.listdir("/proc/self/task"):  # noqa: PTH208
            with contextlib.suppress(ProcessLookupError):  # The thread may just have ended.
                os.sched_setaffinity(int(thread), allowed)

    monkeypatch.setattr(starving, "_has_all_cores", lambda: False)  # The machine may have only one.
    torch.set_num_threads(2)
    pin({min(cores)})
    yield
    pin(cores)
    torch.set_num_threads(threads)


def products(times):
    return lambda x: [torch.from_numpy(x) @ torch.from_numpy(x) for _ in range(times)][-1].numpy()


def test_equally_many_threads_are_timed_again_on_one(one_core):
    outcome = compare(products(4), products(1), SQUARE, min_speedup=2, budget=1)
    assert (outcome.failed, outcome.verdict) == (False, "inconclusive")
    assert 3 < outcome.result().speedup < 5
    assert "waited for cores" in outcome.warnings[0] and "threads=1" in outcome.warnings[0]
    assert torch.get_num_threads() == 2
    outcome = compare(products(1), products(4), SQUARE, max_slowdown=2, budget=1, diagnosis_budget=0)
    assert outcome.failed and "timed again on one thread" in outcome.message


def test_one_thread_decides_as_ever(one_core):
    assert compare(products(4), products(1), SQUARE, min_speedup=2, threads=1).verdict == "pass"


@pytest.mark.parametrize(("policy", "fails"), [(None, True), ("fail", True), ("warn", False)])
def test_parallel_against_serial_is_not_measurable(one_core, policy, fails):
    options = {"on_inconclusive": policy} if policy else {}
    outcome = compare(products(1), np.copy, SQUARE, max_slowdown=1.5, check=False, budget=1, **options)
    assert (outcome.failed, outcome.result().speedup) == (fails, None)
    said = outcome.message if fails else outcome.warnings[0]
    assert "not measurable" in said and "one thread would say nothing" in said


def test_threads_that_cannot_be_limited_are_not_measurable(one_core):
    with ThreadPoolExecutor(2) as pool:

        def digests(data):
            return list(pool.map(lambda part: hashlib.sha512(part).digest(), [data, data]))

        outcome = compare(digests, digests, bytes(10**7), max_slowdown=2, budget=1)
    assert outcome.failed and "cannot be limited" in outcome.message


def test_a_loaded_model_gets_a_session_with_one_thread(one_core):
    model = load("onnxruntime", matmul_model(SQUARE), session_options={"intra_op_num_threads": 2})
    outcome = compare(model, model, SQUARE, max_slowdown=2, budget=1)
    assert not outcome.failed and "timed again on one thread" in outcome.warnings[0]


def test_the_limit_reaches_what_a_side_imports_and_ends_with_the_check(monkeypatch):
    script = """if True:
        import threadpoolctl
        from pytest_perfguard import compare

        def counts():
            import numba, pyarrow, scipy.linalg
            pools = {pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"}
            return {numba.get_num_threads(), pyarrow.cpu_count(), *pools}

        seen = []
        compare(lambda: len([counts()]), lambda: len([seen.append(counts())]), threads=1)
        print(seen, counts())
    """
    for name in ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        monkeypatch.setenv(name, "2")
    done = command("-c", script)
    assert done.stdout.strip() == "[{1}] {2}", done.stderr


def test_the_report_states_the_count_that_held(pretend):
    outcome = compare(pretend(1e-2, cores=2), pretend(4e-2, cores=2), min_speedup=1, threads=1, diagnosis_budget=0)
    assert "cores busy, though threads=1" in outcome.message and "; 1 thread" not in outcome.message
