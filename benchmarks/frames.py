"""Two frames of 5M rows and 10 mixed columns, beside pandas' and polars' assert_frame_equal. This needs Linux."""

import contextlib
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from common import print_table

ROWS = 5_000_000
PAIRS = ("pandas pandas", "polars polars", "pandas polars")
# Freed memory then leaves the process at once, so that the peak counts what a comparison takes.
ALLOCATORS = {
    "ARROW_DEFAULT_MEMORY_POOL": "system",
    "MALLOC_MMAP_THRESHOLD_": "1000000",
    "_RJEM_MALLOC_CONF": "dirty_decay_ms:0,muzzy_decay_ms:0",
}


def frame(library: str, error: float) -> Any:
    """Each is built anew, so that the two share no memory."""
    import pandas as pd
    import polars as pl

    rng, words = np.random.default_rng(0), np.array([f"customer {number}" for number in range(1000)], object)
    table = pd.DataFrame(
        {
            "id": np.arange(ROWS),
            "count": pd.arrays.IntegerArray(rng.integers(0, 99, ROWS), rng.random(ROWS) < 0.1),
            "price": rng.random(ROWS) * (1 + error),
            "weight": rng.random(ROWS, np.float32),
            "score": np.where(rng.random(ROWS) < 0.1, np.nan, rng.standard_normal(ROWS) * (1 + error)),
            "paid": rng.random(ROWS) < 0.5,
            "name": pd.array(words[rng.integers(0, 1000, ROWS)], "str"),
            "kind": pd.Categorical.from_codes(rng.integers(0, 20, ROWS), words[:20]),
            "day": pd.to_datetime(rng.integers(0, 10**9, ROWS), unit="s").as_unit("us"),
            "moment": pd.to_datetime(rng.integers(0, 10**9, ROWS), unit="s", utc=True).as_unit("us"),
        }
    )
    return table if library == "pandas" else pl.from_pandas(table)


def memory(field: str) -> float:
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 2**10


def one_run(method: str, pair: str, error: float) -> None:
    import pandas.testing
    import polars.testing

    from pytest_perfguard import diff

    def by_peer(one: Any, other: Any) -> None:
        if pair == "pandas pandas":
            return pandas.testing.assert_frame_equal(one, other)
        return polars.testing.assert_frame_equal(polars.from_pandas(one) if "pandas" in pair else one, other)

    compare = by_peer if method == "peer" else lambda one, other: str(diff(one, other))
    reference, candidate = map(frame, pair.split(), (0, error))

    def timed(one: Any, other: Any) -> float:
        start = time.perf_counter()
        with contextlib.suppress(AssertionError) if error > 1e-6 else contextlib.nullcontext():
            compare(one, other)
        return time.perf_counter() - start

    timed(reference.head(100), candidate.head(100))
    Path("/proc/self/clear_refs").write_text("5")  # This resets the peak.
    before = memory("VmRSS")
    seconds = timed(reference, candidate)
    extra = memory("VmHWM") - before
    seconds = min([seconds, *(timed(reference, candidate) for _ in range(2 * (seconds < 5)))])
    assert diff(reference, candidate).ok == (error < 1e-6)
    print(json.dumps([seconds, extra]))


def measured(method: str, pair: str, error: float, environment: dict[str, str]) -> list[float]:
    command = [sys.executable, __file__, method, pair, str(error)]
    return json.loads(subprocess.check_output(command, env={**os.environ, **environment}))


def cell(method: str, pair: str, error: float) -> str:
    return f"{measured(method, pair, error, {})[0]:.3f} s, {measured(method, pair, error, ALLOCATORS)[1]:,.0f} MiB"


def print_frames() -> None:
    rows = [
        [pair.replace(" ", " against "), name, *(cell(method, pair, error) for method in ("perfguard", "peer"))]
        for pair in PAIRS
        for name, error in (("rounding noise", 1e-14), ("two columns differ", 1e-2))
    ]
    title = f"Best of 3, and extra memory; a column of float64 has {8 * ROWS / 2**20:.0f} MiB"
    print_table(title, ["Frames", "Difference", "`diff`", "`assert_frame_equal`"], rows)


if __name__ == "__main__":
    one_run(sys.argv[1], sys.argv[2], float(sys.argv[3])) if sys.argv[1:] else print_frames()
