"""Time and extra memory to compare two large arrays or frames, beside their libraries' own assertions."""

import contextlib
import json
import resource
import subprocess
import sys
import time

import numpy as np
from common import print_table
from frames import print_frames

SIZE = 25_000_000
METHODS = ("perfguard", "numpy", "torch")


def one_run(method: str, size: int, failing: bool) -> None:
    """In a process of its own, so that the peak is this comparison's."""
    import torch

    from pytest_perfguard import diff

    compare = {
        "perfguard": lambda one, other: str(diff(one, other)),
        "numpy": lambda one, other: np.testing.assert_allclose(other, one, rtol=1e-4, atol=1e-5),
        "torch": lambda one, other: torch.testing.assert_close(
            torch.from_numpy(other), torch.from_numpy(one), rtol=1e-4, atol=1e-5
        ),
    }[method]
    rng = np.random.default_rng(0)
    reference = rng.standard_normal((size // 1000, 1000), np.float32)
    candidate = rng.standard_normal(reference.shape, np.float32)
    candidate *= 1e-2 if failing else 3e-7
    candidate += reference

    def timed(rows: slice) -> float:
        start = time.perf_counter()
        with contextlib.suppress(AssertionError):
            compare(reference[rows], candidate[rows])
        return time.perf_counter() - start

    timed(slice(10))
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    seconds = min(timed(slice(None)) for _ in range(3))
    extra = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / (
        2**20 if sys.platform == "darwin" else 2**10
    )
    assert diff(reference, candidate).ok != failing
    print(json.dumps([seconds, extra]))


def cell(method: str, size: int, failing: bool) -> str:
    command = [sys.executable, __file__, method, str(size), str(int(failing))]
    seconds, extra = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    return f"{seconds:.3f} s, {extra:,.0f} MiB"


def main() -> None:
    rows = []
    for failing in (False, True):
        name = "nearly all differ" if failing else "rounding noise"
        rows.append([f"25M, {name}", *(cell(method, SIZE, failing) for method in METHODS)])
        rows.append([f"250M, {name}", cell("perfguard", 10 * SIZE, failing), "not run", "not run"])
    print_table("Best of 3, and extra memory", ["Elements", "`diff`", "`assert_allclose`", "`assert_close`"], rows)
    print_frames()


if __name__ == "__main__":
    one_run(sys.argv[1], int(sys.argv[2]), sys.argv[3] == "1") if sys.argv[1:] else main()
