"""What the benchmarks share: busy neighbours, a way to get the real fixtures, and printing."""

import contextlib
import os
import platform
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pytest

_LONGEST_LIFE = 3600


def _neighbour(seed: int, lease: Path, pause: float) -> None:
    """Burn memory bandwidth in bursts of about 0.4 s, for as long as the file is there."""
    rng, data, end = random.Random(seed), np.ones(8_000_000), time.monotonic() + _LONGEST_LIFE
    while lease.exists() and time.monotonic() < end:
        until = time.monotonic() + rng.expovariate(1 / 0.4)
        while time.monotonic() < until and lease.exists():
            data *= 1.0
        time.sleep(pause * rng.expovariate(1))


@contextlib.contextmanager
def neighbours(number: int, pause: float = 0.4) -> Iterator[None]:
    """Like other jobs on a shared machine, they are no children of this process. They ``pause`` between bursts."""
    with tempfile.NamedTemporaryFile() as lease:
        for seed in range(number):
            subprocess.run([sys.executable, __file__, str(seed), lease.name, str(pause)], check=True)
        yield


def run_as_tests(jobs: Sequence[Callable[[pytest.FixtureRequest], object]]) -> None:
    """Run each job inside a test of a real pytest session, where it can ask for any fixture."""

    class Jobs:
        def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
            metafunc.parametrize("job", jobs, ids=range(len(jobs)))

    with tempfile.TemporaryDirectory() as folder:
        test = Path(folder, f"test_{Path(folder).name}.py")
        test.write_text("def test(request, job):\n    job(request)\n")
        log = Path(folder, "log")
        with log.open("w") as file, contextlib.redirect_stdout(file):
            status = pytest.main([str(test), "-qx", f"--rootdir={folder}", "-pno:cacheprovider"], plugins=[Jobs()])
        if status:
            raise SystemExit(log.read_text())


def print_table(title: str, header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    print(f"\n{title} ({os.cpu_count()} cores, Python {platform.python_version()}, numpy {np.__version__})\n")
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)


if __name__ == "__main__" and os.fork() == 0:
    _neighbour(int(sys.argv[1]), Path(sys.argv[2]), float(sys.argv[3]))
