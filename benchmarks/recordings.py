"""The size of recordings, and the memory and time that it takes to make and to read them.

Each row runs in a process of its own, beside golden files that a loop writes with ``np.savez``.
"""

import contextlib
import io
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pytest_perfguard import compare, recorded

ARRAYS_IN_A_CASE = 5  # In units of the input, these are itself, the output, its noise, and its truth twice over.


def cases(number: int, size: int) -> Iterator[NDArray[np.float32]]:
    return (np.random.default_rng(seed).standard_normal(size, np.float32) for seed in range(number))


def with_perfguard(folder: Path, number: int, size: int, records: int) -> None:
    os.environ["PERFGUARD_RECORD"] = str(records)
    with contextlib.redirect_stderr(io.StringIO()):
        compare(recorded(lambda: np.tanh, path=folder), np.tanh, cases=cases(number, size))


def with_golden_files(folder: Path, number: int, size: int, records: int) -> None:
    for position, x in enumerate(cases(number, size)):
        if records:
            np.savez(folder / f"{position}.npz", x=x, y=np.tanh(x))
        with np.load(folder / f"{position}.npz") as stored:
            np.testing.assert_array_equal(x, stored["x"])
            np.testing.assert_allclose(np.tanh(x), stored["y"], rtol=1e-4)


WAYS = {"perfguard": with_perfguard, "golden files": with_golden_files}


def in_this_process(way: str, folder: str, *numbers: str) -> None:
    start = time.perf_counter()
    WAYS[way](Path(folder), *map(int, numbers))
    print(f"{time.perf_counter() - start:.2f} s, {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MiB")


def main() -> None:
    for number, size in ((100, 4), (100, 1024), (10_000, 1024), (10, 2**20), (100, 2**20)):
        for way in WAYS:
            with tempfile.TemporaryDirectory() as folder:
                commands = ([sys.executable, __file__, way, folder, str(number), str(size), flag] for flag in "10")
                record, check = (subprocess.check_output(command, text=True).strip() for command in commands)
                on_disk = sum(file.stat().st_size for file in Path(folder).iterdir())
            arrays = number * size * 4 * (ARRAYS_IN_A_CASE if way == "perfguard" else 2)
            print(
                f"{number:>6,} cases of {4 * size:>9,} B, {way:>12}: record {record}; check {check}; "
                f"{on_disk:,} B on disk, which is the arrays and {(on_disk - arrays) / number:,.0f} B for each case"
            )


if __name__ == "__main__":
    in_this_process(*sys.argv[1:]) if sys.argv[1:] else main()
