"""Memory in children and in Arrow, and what a failure on memory says."""

import multiprocessing
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import torch
from helpers import compare, passes

from pytest_perfguard import PerfguardError

X = np.ones(1_000_000, np.float32)


def large_sum(n):
    return float(np.ones(n).sum())


def test_a_side_that_uses_a_child_is_refused():
    with multiprocessing.get_context("spawn").Pool(1) as pool, pytest.raises(PerfguardError, match="a child process"):
        compare(float, lambda n: pool.apply(np.float64, (n,)), 5, max_memory_ratio=1)
    with pytest.raises(PerfguardError, match="a child process"):
        compare(int, lambda: subprocess.run([sys.executable, "-c", ""], check=True).returncode, max_memory_ratio=1)


@pytest.mark.parametrize("code", ["while True: pass", "import time; time.sleep(99)"], ids=["busy", "idle"])
def test_a_child_that_works_for_neither_side_is_no_obstacle(code):
    with subprocess.Popen([sys.executable, "-c", f"print(flush=True)\n{code}"], stdout=subprocess.PIPE) as child:
        try:
            child.stdout.readline()
            passes(large_sum, large_sum, 10**6, max_memory_ratio=1.1)
        finally:
            child.kill()


def test_strings_in_arrow_count():
    words = pd.Series([f"word number {at}" for at in range(100_000)], dtype="string[pyarrow]")

    def upper(words):
        return words.str.upper()

    def wasteful(words):
        return [words.str.upper() for _ in range(5)][-1]

    passes(upper, upper, words, max_memory_ratio=1.1)
    outcome = compare(upper, wasteful, words, max_memory_ratio=2, diagnosis_budget=0)
    assert outcome.memory[0] > 1.5e6 and 3 < outcome.memory[1] / outcome.memory[0] < 6


@pytest.mark.parametrize("small_calls", [0, 2000])
def test_memory_that_arrow_takes_elsewhere_and_frees_again_is_refused(small_calls):
    table = pa.table({"id": np.arange(100_000)})

    def joined():
        for _ in range(small_calls):  # Their sum must not hide the join.
            pc.add(table["id"], 1)
        return table.join(table, "id").num_rows

    with pytest.raises(PerfguardError, match="Arrow allocates outside"):
        compare(lambda: len(np.ones(100_000)), joined, max_memory_ratio=1.5)


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy], ids=["numpy", "torch"])
def test_a_failure_names_the_excess_and_the_lines(convert):
    def wasteful(x):
        small = x + 1
        large = x[:, None] * convert(np.ones(8, np.float32))
        return small + 0 * large[:, 0]

    message = compare(lambda x: x + 1, wasteful, convert(X), max_memory_ratio=2).message
    assert 28 <= float(re.search(r"which is ([\d.]+) MiB over the limit", message)[1]) <= 40
    assert re.search(rf"allocated 30.\d MiB at test_memory.py:{wasteful.__code__.co_firstlineno + 2}\n", message)


def test_torchs_profiler_prints_nothing(capfd):
    tensor = torch.ones(1000)
    assert compare(torch.neg, lambda x: [-x for _ in range(50)][-1], tensor, min_speedup=1, threads=1).failed
    passes(torch.neg, torch.neg, tensor, max_memory_ratio=2)
    assert capfd.readouterr().err == ""
