"""CPU time to write, replace and read the bundle of a value with many leaves, beside np.savez."""

import contextlib
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from common import print_table

from pytest_perfguard import PerfguardFailure, compare, load_bundle
from pytest_perfguard.bundle.file_names import Origin
from pytest_perfguard.bundle.run_room import RunRoom
from pytest_perfguard.bundle.writer import write_bundle
from pytest_perfguard.checks.catalog import CHECKS
from pytest_perfguard.checks.check import Assertion
from pytest_perfguard.options import Options
from pytest_perfguard.report.account import Account
from pytest_perfguard.running.runtime import Runtime

SIZES = (1_000, 10_000)
LEAVES: dict[str, Callable[[int], Any]] = {
    "small arrays": lambda number: np.full(4, number, np.float32),
    "Python floats": float,
}


def shifted(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value + 1000 for name, value in values.items()}


def cpu_time(run: Callable[[], object]) -> str:
    start = time.process_time()
    run()
    return f"{time.process_time() - start:.2f} s"


def our_times(values: dict[str, Any], folder: Path) -> list[str]:
    def whole_check() -> None:
        with contextlib.suppress(PerfguardFailure):
            compare(dict, shifted, values)

    case = Assertion("compare", {"reference": dict, "candidate": shifted}, (values,), Options())
    conclusion, origin = CHECKS["compare"].run(case, Runtime()), Origin("benchmark", 1, None)
    account = Account(conclusion)

    def write() -> None:
        assert not write_bundle(account, origin, folder, RunRoom(2**30)).manifest["not_captured"]

    def load() -> None:
        load_bundle(folder / "bundles" / origin.bundle_name)

    return [cpu_time(step) for step in (whole_check, write, write, load)]


def peer_times(values: dict[str, Any], folder: Path) -> list[str]:
    """For the input and each side's output. A bundle of arrays also holds their fewest failing rows."""
    paths = [folder / f"{name}.npz" for name in ("input", "reference", "candidate")]

    def save() -> None:
        for path in paths:
            np.savez(path, **values)

    def load() -> None:
        for path in paths:
            with np.load(path) as archive:
                dict(archive)

    return [cpu_time(save), cpu_time(load)]


def row(kind: str, size: int) -> list[str]:
    values, start = {f"leaf{number}": LEAVES[kind](number) for number in range(size)}, Path.cwd()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)  # compare() writes under the working directory
        try:
            return [kind, f"{size:,}", *our_times(values, Path(folder)), *peer_times(values, Path(folder))]
        finally:
            os.chdir(start)


def main() -> None:
    row("small arrays", 1)  # imports, and what is cached for a whole run
    header = ["Leaves", "Number", "Whole failing check", "Write", "Replace", "`load_bundle`", "`np.savez`", "`np.load`"]
    print_table("CPU time", header, [row(kind, size) for kind in LEAVES for size in SIZES])


if __name__ == "__main__":
    main()
