"""--perfguard-against at max_regression=1.05 on a busy machine, beside pytest-benchmark on the same tests."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from common import neighbours, print_table

LIMIT = 1.05
WORKLOADS = {"python": "pure Python", "numpy": "numpy", "objects": "allocation-heavy"}
REPEATS = {"same": 5, "slower": 2}  # in each run; every run has new processes, and with them new luck
LIBRARY = """
import numpy as np

X = np.random.default_rng(0).random(2_000)
WORDS = [f"word{{index % 37}}" for index in range(200)]

def python():
    counts = {{}}
    for word in WORDS:
        counts[word] = counts.get(word, 0) + len(word)

def numpy():
    np.sin(X)

def objects():
    [{{"id": index, "tags": [str(index)]}} for index in range(80)]

def same(work):
    for _ in range(10):
        work()

def slower(work):
    for _ in range({times}):
        work()
"""
TESTS = f"""
import lib, pytest

@pytest.mark.parametrize("work", {list(WORKLOADS)})
@pytest.mark.parametrize(("code", "number"), {[(code, n) for code, number in REPEATS.items() for n in range(number)]})
def test(benchmark, code, number, work):
    benchmark(getattr(lib, code), getattr(lib, work))
"""


class Seen(NamedTuple):
    failed: bool
    seconds: float
    pairs_of_processes: int = 0


Results = dict[tuple[str, str], list[Seen]]  # by workload and code


def pytest_in(folder: Path, *flags: str) -> None:
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    command = [sys.executable, "-m", "pytest", "--disable-plugin-autoload", *flags]
    subprocess.run(command, cwd=folder, capture_output=True, env=environment)


def write_library(folder: Path, times: int) -> None:
    (folder / "lib.py").write_text(LIBRARY.format(times=times))
    for stale in folder.glob("__pycache__/lib.*"):
        stale.unlink()


def gate(folder: Path, results: Results) -> None:
    flags = ["--perfguard-against=HEAD", "--perfguard-benchmarks", f"-operfguard_max_regression={LIMIT}"]
    pytest_in(folder, "-ppytest_perfguard.plugin", *flags, "--perfguard-json=run.json", "--junitxml=run.xml")
    checks, tests = json.loads((folder / "run.json").read_text())["checks"], ElementTree.parse(folder / "run.xml")
    for check, test in zip(checks, tests.iter("testcase"), strict=True):
        code, _, work = check["parameters"].split("-")
        results[work, code].append(
            Seen(check["kind"] != "pass", float(test.attrib["time"]), len(check["process_speedups"]))
        )


def peer(folder: Path, results: Results) -> None:
    """One run for each revision, and the ratio of their minima."""
    minima = []
    for times in (10, 11):
        write_library(folder, times)
        pytest_in(folder, "-ppytest_benchmark.plugin", "-k-0-", "--benchmark-json=peer.json")
        minima.append(
            {each["param"]: each["stats"] for each in json.loads((folder / "peer.json").read_text())["benchmarks"]}
        )
    for name, old in minima[0].items():
        (code, _, work), new = name.split("-"), minima[1][name]
        results[work, code].append(Seen(new["min"] > LIMIT * old["min"], old["total"] + new["total"]))


def failed(seen: list[Seen]) -> str:
    return f"{sum(each.failed for each in seen)} of {len(seen)}"


def seconds(seen: list[Seen]) -> str:
    times = [each.seconds for each in seen]
    return f"{statistics.median(times):.2f} / {max(times):.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--peer-runs", type=int, default=5)
    parser.add_argument("--neighbours", type=int, default=3)
    options = parser.parse_args()
    ours: Results = defaultdict(list)
    theirs: Results = defaultdict(list)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_library(folder, 10)
        (folder / "test_it.py").write_text(TESTS)
        identity = ["-c", "user.name=benchmark", "-c", "user.email=benchmark@example.com"]
        for arguments in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Old"]):
            subprocess.run(["git", *arguments], cwd=folder, check=True)
        write_library(folder, 11)
        with neighbours(options.neighbours):
            for run in range(options.runs):
                gate(folder, ours)
                if run < options.peer_runs:
                    peer(folder, theirs)
    rows = [
        [
            f"{label}, {'identical' if code == 'same' else '10% slower'}",
            failed(ours[work, code]),
            seconds(ours[work, code]),
            f"{statistics.fmean(each.pairs_of_processes for each in ours[work, code]):.1f}",
            failed(theirs[work, code]),
        ]
        for code in REPEATS
        for work, label in WORKLOADS.items()
    ]
    header = ["Code", "Failed", "Seconds, median / most", "Pairs of processes", "Failed by pytest-benchmark's minima"]
    print_table(f"max_regression={LIMIT}, beside {options.neighbours} busy neighbours", header, rows)


if __name__ == "__main__":
    main()
