"""What an untimed batch_vs_loop costs on many small items, beside a plain loop that checks the same."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import torch
from common import print_table

from pytest_perfguard import batch_vs_loop, get_backend

SIZES, REPEATS = (2_000, 20_000), 3


def product(a: Any, v: Any) -> Any:
    return (a @ v[..., None])[..., 0]


def plain_loop(fn: Callable[..., Any], a: Any, v: Any) -> None:
    looped = np.concatenate([np.asarray(fn(a[row : row + 1], v[row : row + 1])) for row in range(len(a))])
    np.testing.assert_allclose(np.asarray(fn(a, v)), looped, rtol=1e-5, atol=1e-5)


def seconds_of_each(fn: Callable[..., Any], convert: Callable[..., Any], size: int) -> list[float]:
    """The two take turns. The first turn compiles and imports, and does not count."""
    rng = np.random.default_rng(0)
    args = convert(rng.random((size, 4, 4), np.float32)), convert(rng.random((size, 4), np.float32))

    def timed(check: Callable[..., object]) -> float:
        start = time.perf_counter()
        check(fn, *args)
        return time.perf_counter() - start

    turns = [(timed(batch_vs_loop), timed(plain_loop)) for _ in range(1 + REPEATS)]
    return [statistics.median(each) for each in zip(*turns[1:], strict=True)]


def main() -> None:
    arrays = {"numpy": np.asarray, "torch": torch.from_numpy, "jax": jax.numpy.asarray}
    cases = {f"{name} arrays": (product, convert) for name, convert in arrays.items()}
    cases |= {f"loaded on {name}": (get_backend(name).load(product), np.asarray) for name in arrays}
    rows = []
    for name, case in cases.items():
        times = [seconds_of_each(*case, size) for size in SIZES]
        cells = [f"{1000 * ours:,.0f} ms, {ours / plain:.1f} times" for ours, plain in times]
        rows.append([name, *cells, f"{times[1][0] / times[0][0]:.1f} times"])
    print_table("Untimed, against a plain loop", ["Function", *(f"{size:,} items" for size in SIZES), "Growth"], rows)


if __name__ == "__main__":
    main()
