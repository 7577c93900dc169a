"""A jitted model compiles again for every new shape or structure. Warm-up hides that from a benchmark."""

import numpy as np
import pytest

from pytest_perfguard import PerfguardFailure

LONGEST = 32
RNG = np.random.default_rng(0)
# Lengths vary, and every other request has no weights.
REQUESTS = [
    {"values": RNG.random(length, np.float32)} | ({"weights": RNG.random(length, np.float32)} if length % 2 else {})
    for length in (3, 8, 13, 20, 27, 32)
]
pytestmark = pytest.mark.perfguard(backends=["jax"])


def score(request):
    return (request["values"] * request.get("weights", 1)).sum()


def padded(request):
    filled = {"weights": np.ones_like(request["values"]), **request}
    return {name: np.pad(array, (0, LONGEST - len(array))) for name, array in filled.items()}


@pytest.fixture
def model(perfguard_backend):
    import jax

    return jax.jit(lambda request: score(request))  # a new function, so nothing is compiled for it yet


@pytest.mark.xfail(raises=PerfguardFailure, strict=True, reason="the slow version is caught")
def test_requests_as_they_come(perfguard, model):
    perfguard.cold_start(model, [(request,) for request in REQUESTS], max_compiles=1)


def test_padded_requests(perfguard, model):
    def serve(request):
        return model(padded(request))

    perfguard.cold_start(serve, [(request,) for request in REQUESTS], max_compiles=1)
    perfguard.compare(lambda: [score(each) for each in REQUESTS], lambda: [serve(each) for each in REQUESTS])
