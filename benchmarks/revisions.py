"""--perfguard-against on a busy machine, beside pytest-benchmark on the same tests."""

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


class Scenario(NamedTuple):
    title: str
    workloads: dict[str, str]
    limit: float
    percent: int  # of the regression
    rounds: int  # of the workload in one call of the old code
    runs: int  # Every run has new processes, and with them new luck.
    repeats: dict[str, int]  # in each run
    flags: tuple[str, ...] = ()


SHORT = {"python": "pure Python", "numpy": "numpy", "objects": "allocation-heavy"}
SCENARIOS = {
    "tight": Scenario("calls of 0.2 ms", SHORT, 1.05, 10, 10, 10, {"same": 5, "slower": 2}),
    "dicts": Scenario("calls of 0.4 ms", {"dicts": "dict-heavy"}, 1.1, 15, 20, 25, {"same": 4, "slower": 4}),
    "together": Scenario(
        "calls of 0.4 s, together",
        {"paced": "pure Python"},
        1.1,
        20,
        10,
        10,
        {"same": 10, "slower": 4},
        ("--perfguard-together",),
    ),
}
LIBRARY = """
import numpy as np

X = np.random.default_rng(0).random(2_000)
WORDS = [f"word{{index % 37}}" for index in range(200)]
KEYS = [[f"{{number}}key{{index % 21}}" for index in range(200)] for number in range(10)]

def python(number=0):
    counts = {{}}
    for word in WORDS:
        counts[word] = counts.get(word, 0) + len(word)

def numpy(number):
    np.sin(X)

def objects(number):
    [{{"id": index, "tags": [str(index)]}} for index in range(80)]

def dicts(number):
    # A small dict that is nearly full, so that the hash seed decides how often its keys collide.
    counts = {{}}
    for key in KEYS[number]:
        counts[key] = counts.get(key, 0) + 1

def paced(number):
    for _ in range({pace}):
        python()

def same(work, number):
    for _ in range({same}):
        work(number)

def slower(work, number):
    for _ in range({slower}):
        work(number)
"""
TESTS = """
import lib, pytest

@pytest.mark.parametrize("work", {workloads})
@pytest.mark.parametrize(("code", "number"), {cases})
def test(benchmark, code, number, work):
    benchmark(getattr(lib, code), getattr(lib, work), number)
"""
PACE = "import lib, timeit; print(round(0.04 / sorted(timeit.repeat(lib.python, number=100, repeat=99))[49] * 100))"


class Seen(NamedTuple):
    failed: bool
    seconds: float
    pairs_of_processes: int = 0
    is_decided: bool = True


Results = dict[tuple[str, str], list[Seen]]  # by workload and code


class Project:
    def __init__(self, folder: Path, scenario: Scenario) -> None:
        self._folder, self._scenario, self._pace = folder, scenario, 1
        self.write_library(is_slower=False)
        self._pace = int(subprocess.check_output([sys.executable, "-c", PACE], cwd=folder))
        self.write_library(is_slower=False)
        cases = [(code, number) for code, repeats in scenario.repeats.items() for number in range(repeats)]
        (folder / "test_it.py").write_text(TESTS.format(workloads=list(scenario.workloads), cases=cases))
        identity = ["-c", "user.name=benchmark", "-c", "user.email=benchmark@example.com"]
        for arguments in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Old"]):
            subprocess.run(["git", *arguments], cwd=folder, check=True)

    def write_library(self, is_slower: bool) -> None:
        same = self._scenario.rounds
        slower = same + is_slower * same * self._scenario.percent // 100
        (self._folder / "lib.py").write_text(LIBRARY.format(same=same, slower=slower, pace=self._pace))
        for stale in self._folder.glob("__pycache__/lib.*"):
            stale.unlink()

    def _pytest(self, *flags: str) -> None:
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
        command = [sys.executable, "-m", "pytest", "--disable-plugin-autoload", *flags]
        subprocess.run(command, cwd=self._folder, capture_output=True, env=environment)

    def gate(self, results: Results) -> None:
        self.write_library(is_slower=True)
        flags = ["--perfguard-against=HEAD", "--perfguard-benchmarks", *self._scenario.flags]
        options = [f"-operfguard_max_regression={self._scenario.limit}", "-operfguard_diagnosis_budget=0"]
        self._pytest("-ppytest_perfguard.plugin", *flags, *options, "--perfguard-json=run.json", "--junitxml=run.xml")
        checks = json.loads((self._folder / "run.json").read_text())["checks"]
        for check, test in zip(checks, ElementTree.parse(self._folder / "run.xml").iter("testcase"), strict=True):
            code, _, work = check["parameters"].split("-")
            pairs, is_decided = len(check["process_speedups"]), check["verdict"] != "inconclusive"
            results[work, code].append(Seen(check["kind"] != "pass", float(test.attrib["time"]), pairs, is_decided))

    def peer(self, results: Results) -> None:
        """One run for each revision, and the ratio of their minima."""
        minima = []
        for is_slower in (False, True):
            self.write_library(is_slower)
            self._pytest("-ppytest_benchmark.plugin", "-k-0-", "--benchmark-json=peer.json")
            saved = json.loads((self._folder / "peer.json").read_text())["benchmarks"]
            minima.append({each["param"]: each["stats"] for each in saved})
        for name, old in minima[0].items():
            (code, _, work), new = name.split("-"), minima[1][name]
            is_too_slow = new["min"] > self._scenario.limit * old["min"]
            results[work, code].append(Seen(is_too_slow, old["total"] + new["total"]))


def failed(seen: list[Seen]) -> str:
    return f"{sum(each.failed for each in seen)} of {len(seen)}"


def seconds(seen: list[Seen]) -> str:
    times = [each.seconds for each in seen]
    return f"{statistics.median(times):.2f} / {max(times):.1f}"


def measure(scenario: Scenario, runs: int, peer_runs: int, busy: int) -> None:
    ours: Results = defaultdict(list)
    theirs: Results = defaultdict(list)
    with tempfile.TemporaryDirectory() as name:
        project = Project(Path(name), scenario)
        with neighbours(busy):
            for run in range(runs):
                project.gate(ours)
                if run < peer_runs:
                    project.peer(theirs)
    rows = [
        [
            f"{label}, {'identical' if code == 'same' else f'{scenario.percent}% slower'}",
            failed(ours[work, code]),
            str(sum(not each.is_decided for each in ours[work, code])),
            seconds(ours[work, code]),
            f"{statistics.fmean(each.pairs_of_processes for each in ours[work, code]):.1f}",
            failed(theirs[work, code]),
        ]
        for code in scenario.repeats
        for work, label in scenario.workloads.items()
    ]
    header = ["Code", "Failed", "Undecided", "Seconds, median / most", "Pairs of processes", "Failed by the peer"]
    print_table(f"{scenario.title}, max_regression={scenario.limit}, beside {busy} busy neighbours", header, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenario", choices=SCENARIOS, action="append")
    parser.add_argument("--runs", type=int, help="in place of each scenario's own number")
    parser.add_argument("--peer-runs", type=int, default=3)
    parser.add_argument("--neighbours", type=int, default=3)
    options = parser.parse_args()
    for scenario in map(SCENARIOS.__getitem__, options.scenario or SCENARIOS):
        measure(scenario, options.runs or scenario.runs, options.peer_runs, options.neighbours)


if __name__ == "__main__":
    main()
