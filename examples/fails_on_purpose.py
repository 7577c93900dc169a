"""A port with a bug. pytest collects this file only when it is named:

pytest examples/fails_on_purpose.py
"""

import numpy as np
import pytest


def spread_in_numpy(x):
    return np.std(x, axis=1)


def spread_in_torch(x):
    return x.std(dim=1)  # The bug: torch divides by n - 1 unless given correction=0; numpy divides by n.


@pytest.mark.perfguard(backends=["torch"])
def test_spread(perfguard):
    x = np.random.default_rng(0).standard_normal((64, 100), np.float32)
    perfguard.compare(spread_in_numpy, perfguard.backend.load(spread_in_torch), x)
